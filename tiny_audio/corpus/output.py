"""A folder of shards in the making: whose it is, which blocks of the corpus it has, and the closing summary."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tiny_audio.corpus.tally import Total, add_up
from tiny_audio.data.shards import SETTINGS, SUMMARY, shard_path
from tiny_audio.errors import UserError
from tiny_audio.files import atomic

REJECTS, PROGRESS = "rejects.jsonl", ".progress"


@dataclass(frozen=True)
class Receipt:
    """Written after a block's shards, so a block that has one is whole."""

    digest: str
    """Of the block's utterances, as the source listed them."""
    totals: list[Total]
    rejects: list[dict[str, Any]]
    """Each has the clip's `id`, the `reason`, and its `position` in the block."""


@dataclass(frozen=True)
class Summary:
    totals: list[Total]
    clips: int
    rejected: int
    first_rejects: list[dict[str, Any]]


class OutputFolder:
    """Shared by all ranks. Each writes only its own blocks' files, and the rest under a lock."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @contextmanager
    def claim(self, settings: dict[str, Any], rank: int) -> Iterator[None]:
        """Start an empty folder, or carry on in one that was started with the same settings."""
        visible = {entry.name for entry in self.root.glob("[!.]*")}
        if self.root.is_file() or (visible and not (self.root / SETTINGS).is_file()):
            raise UserError(f"{self.root} already holds other files. Choose a new or empty output_dir.")
        (self.root / PROGRESS).mkdir(parents=True, exist_ok=True)
        try:
            held = self._lock(f"rank-{rank}").acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another `prepare` of rank {rank} is writing to {self.root}. Let it finish.") from None
        with held:
            with self._lock("folder"):
                self._settle(json.loads(json.dumps(settings)), rank)
            yield

    def receipt(self, block: int) -> Receipt | None:
        if not self._receipt_path(block).is_file():
            return None
        stored = _read_json(self._receipt_path(block))
        return Receipt(stored["digest"], [Total(**total) for total in stored["totals"]], stored["rejects"])

    def has_shards(self, block: int, receipt: Receipt) -> bool:
        return all(shard_path(self.root, total.language, block).is_file() for total in receipt.totals)

    def begin(self, block: int) -> None:
        """Drop what an earlier try at `block` left, the receipt first."""
        for path in (self.root / SUMMARY, self._receipt_path(block)):
            path.unlink(missing_ok=True)
        for language in self.root.glob("data/*/"):
            shard_path(self.root, language.name, block).unlink(missing_ok=True)

    def commit(self, block: int, receipt: Receipt) -> None:
        _write_json(self._receipt_path(block), asdict(receipt))

    def finish(self, blocks: int) -> Summary | None:
        """Gather the receipts of a corpus of so many blocks. None while other ranks are still at work."""
        if any(int(path.stem) >= blocks for path in self._receipt_paths()):
            raise self.source_changed()
        with self._lock("folder"):
            if not all(self._receipt_path(block).is_file() for block in range(blocks)):
                return None
            totals: list[Total] = []
            first: list[dict[str, Any]] = []
            rejected = 0
            with atomic(self.root / REJECTS) as scratch, scratch.open("w", encoding="utf-8", errors="replace") as file:
                for receipt in filter(None, map(self.receipt, range(blocks))):
                    rejects = [{"id": reject["id"], "reason": reject["reason"]} for reject in receipt.rejects]
                    file.writelines(json.dumps(reject, ensure_ascii=False) + "\n" for reject in rejects)
                    totals, first = add_up(totals + receipt.totals), (first + rejects)[:3]
                    rejected += len(rejects)
            summary = Summary(totals, sum(total.clips for total in totals), rejected, first)
            _write_json(self.root / SUMMARY, asdict(summary))
        return summary

    def source_changed(self) -> UserError:
        return UserError(f"The source no longer lists the clips that {self.root} was made from. Use a new output_dir.")

    def _settle(self, settings: dict[str, Any], rank: int) -> None:
        if (self.root / SETTINGS).is_file():
            changes = "; ".join(_changes(_read_json(self.root / SETTINGS), settings, ""))
            if not changes:
                return
            # A lone run that failed before its first shard leaves nothing to mix with, and no hold on the folder.
            other_ranks = {path.stem for path in (self.root / PROGRESS).glob("rank-*.lock")} - {f"rank-{rank}"}
            if other_ranks or any(self.root.glob("data/*/*.parquet")):
                raise UserError(f"{self.root} has other settings: {changes}. Use those, or a new output_dir.")
        for receipt in self._receipt_paths():
            receipt.unlink()
        _write_json(self.root / SETTINGS, settings)

    def _receipt_paths(self) -> list[Path]:
        return list((self.root / PROGRESS).glob("[0-9]*.json"))

    def _receipt_path(self, block: int) -> Path:
        return self.root / PROGRESS / f"{block:05d}.json"

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.root / PROGRESS / f"{name}.lock")


def _changes(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changes(old.get(name, "unset"), new.get(name, "unset"), f"{key}.{name}" if key else name)
    elif old != new:
        yield f"{key} was {old}, not {new}"


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is not as `prepare` wrote it. Use a new output_dir.") from None


def _write_json(path: Path, value: object) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n")
