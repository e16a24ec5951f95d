"""An evaluation's folder while it runs: what lets it resume, and lets ranks share it without talking."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from tiny_audio.errors import UserError
from tiny_audio.files import atomic
from tiny_audio.scoring.transcripts import HYPOTHESES

Row = dict[str, Any]


class Journal:
    """Opens `folder` for a run with `settings`, which hold everything that decides a hypothesis."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.settings = folder, json.loads(json.dumps(settings))
        self.progress = folder / "progress"
        self.lock = FileLock(folder / ".lock")
        with self.lock:
            self.claim()
            self.was_finished, self.earlier_ids = self.finished, set(self.results())

    def claim(self) -> None:
        """Refuse a folder that holds any other run's work. Hold `lock`."""
        path = self.folder / "evaluation-settings.json"
        names = ("progress", HYPOTHESES, "report.json", "report.html")
        if not (held := [name for name in names if (self.folder / name).exists()]):
            write_rows(path, [self.settings])
            return
        if not path.exists():
            raise UserError(f"{self.folder} already holds {held[0]}. Choose another output_dir.")
        earlier = json.loads(path.read_bytes())
        changes = [
            f"{key} was {earlier.get(key)}, now {self.settings.get(key)}"
            for key in earlier | self.settings
            if earlier.get(key) != self.settings.get(key)
        ]
        if changes:
            raise UserError(f"{self.folder} holds another evaluation: {'; '.join(changes)}. Choose another output_dir.")

    @property
    def finished(self) -> bool:
        return (self.folder / "report.json").exists() and not self.progress.exists()

    def results(self) -> dict[str, Row]:
        """What every rank has decoded so far, by id. Hold `lock`."""
        files = sorted(self.progress.glob(f"{digest(self.settings)}-*.jsonl"))
        return {row["id"]: row for path in files for row in map(json.loads, path.read_bytes().splitlines())}

    def record(self, rows: Iterable[Row]) -> None:
        """A file for each group: a kill loses whole groups only, and no two ranks write to one file."""
        write_rows(self.progress / f"{digest(self.settings)}-{uuid.uuid4().hex}.jsonl", rows)

    def discard_results(self) -> None:
        # Renamed first, because half of the files would look like a run to resume.
        shutil.rmtree(self.progress.rename(self.folder / f".{uuid.uuid4().hex}"))


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
