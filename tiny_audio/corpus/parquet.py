"""Hugging Face data sets, streamed from the hub or from local Parquet files. Nothing is downloaded whole."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiny_audio import hub
from tiny_audio.columns import Columns, Row, read_utterance, require_columns
from tiny_audio.corpus.clips import Clip, broken_clip, file_clip
from tiny_audio.corpus.manifests import listed_clip
from tiny_audio.errors import UserError


def read_dataset(path: str, name: str | None, split: str | None, files: str | None, chosen: Columns) -> Iterator[Clip]:
    local = Path(path)
    if not local.exists():
        hub.reachable(path, "dataset")
    folder = local if local.is_dir() else local.parent
    matched = None
    try:
        dataset, split = _open(path, name, split, files)
        # Undecoded, the audio column gives its bytes and needs no torchcodec.
        for number, row in enumerate(dataset.decode(False) if dataset.features else dataset):
            matched = matched or require_columns(row, chosen, path)
            fields = {"split": split} | {role: row[key] for role, key in matched.items()}
            yield _clip(fields, folder, "-".join(filter(None, (local.stem, name, split, str(number)))))
    except UserError:
        raise
    except Exception as error:  # datasets passes on whatever its file systems and pyarrow raise.
        raise UserError(f"Cannot read the data set {path}: {' '.join(str(error).split())[:400]}") from None


def _open(path: str, name: str | None, split: str | None, files: str | None) -> tuple[Any, str | None]:
    from datasets import load_dataset

    local = Path(path)
    if files and (not local.exists() or any(local.glob(files))):
        return load_dataset(path, data_files=files, split="train", streaming=True), split
    card = local / "README.md"
    if local.exists() and not (card.is_file() and b"configs:" in card.read_bytes()):
        chosen, split = _local_files(local, name, split)
        data_files = [glob.escape(str(file.absolute())) for file in chosen]
        return load_dataset("parquet", data_files=data_files, split="train", streaming=True), split
    splits = load_dataset(path, name, streaming=True)
    split = _choose_split(split, list(splits), path)
    return splits[split], split


def _local_files(path: Path, name: str | None, split: str | None) -> tuple[list[Path], str | None]:
    """With no card to declare configs and splits, the names of folders and files do."""
    if path.is_file():
        return [path], _split_of(Path(path.name)) or split
    files = sorted(file.relative_to(path) for file in path.rglob("[!.]*.parquet"))
    configs = {part for file in files for part in file.parent.parts if part != "data" and not _split_of(Path(part))}
    if named := [file for file in files if name in file.parts]:
        files = named
    elif name and configs and name not in path.parts:
        raise UserError(f"{path} has no config {name!r}. Choose among {', '.join(sorted(configs))} with name=NAME.")
    splits = sorted({found for file in files if (found := _split_of(file))})
    if splits:
        split = _choose_split(split, splits, str(path))
    return [path / file for file in files if not splits or _split_of(file) == split], split


def _split_of(file: Path) -> str | None:
    """`test-00000-of-00002.parquet` and `test/0000.parquet` are both of the split `test`."""
    pattern = r"((?:train|validation|dev|test)(?:[._][a-z\d]+)*?)(?:-.*|_\d+|)"
    found = (re.fullmatch(pattern, part) for part in (file.stem, *reversed(file.parent.parts)))
    return next((match[1] for match in found if match), None)


def _choose_split(wanted: str | None, offered: list[str], where: str) -> str:
    if wanted in offered or (wanted is None and len(offered) == 1):
        return wanted or offered[0]
    raise UserError(f"{where} has the splits {', '.join(offered)}. Choose one of them with split=NAME.")


def _clip(fields: Row, folder: Path, row_name: str) -> Clip:
    audio = fields["audio"]
    if not isinstance(audio, dict):
        audio = {"bytes" if isinstance(audio, bytes) else "path": audio}
    file = Path(audio["path"]) if audio.get("path") else None
    utterance = read_utterance(fields, file.stem if file else row_name)
    if fields["text"] is None:
        return broken_clip(utterance, f"Row {row_name} has no transcript.")
    # A row that only names a file is a manifest's, and may give a span of it.
    return (
        file_clip(utterance, audio["bytes"]) if audio.get("bytes") else listed_clip(fields, folder, f"Row {row_name}")
    )
