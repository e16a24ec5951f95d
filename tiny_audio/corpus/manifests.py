"""Clips listed in a manifest, which is also how Common Voice is released."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tiny_audio.audio.find import first_file
from tiny_audio.columns import Columns, Row, label, match_columns, read_utterance, require_columns, seconds
from tiny_audio.corpus.clips import Clip, broken_clip, file_clip
from tiny_audio.corpus.tables import json_rows, table_rows
from tiny_audio.errors import UserError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
COMMON_VOICE_SPLITS = ("train", "dev", "test")


def read_manifest(path: Path, chosen: Columns) -> Iterator[Clip]:
    names: list[str] = []
    matched: dict[str, str] = {}
    for number, row in json_rows(path) if path.suffix.lower() in JSON_SUFFIXES else table_rows(path, chosen):
        where = f"{path} line {number}"
        if list(row) != names:
            matched = match_columns(row, chosen) if names else require_columns(row, chosen, where)
            names = list(row)
        yield listed_clip({role: row[name] for role, name in matched.items()}, path.parent, where)


def is_common_voice(folder: Path) -> bool:
    return bool(_common_voice_tables(folder))


def read_common_voice(path: Path, split: str | None, chosen: Columns) -> Iterator[Clip]:
    """One table of a language's folder: `path` itself, the one that `split` names, or the only one."""
    folder = path if path.is_dir() else path.parent
    tables = _common_voice_tables(folder)
    if path.is_dir():
        if split not in tables and (len(tables) > 1 or (split and tables.keys() & {*COMMON_VOICE_SPLITS})):
            raise UserError(f"{path} has the tables {', '.join(tables)}, which overlap. Choose one with split=NAME.")
        path = tables.get(split or "") or next(iter(tables.values()))
    name = path.stem.rpartition("-")[2]
    for clip in read_manifest(path, chosen):
        known = clip.utterance.split or (name if name in COMMON_VOICE_SPLITS else None)
        yield replace(clip, utterance=replace(clip.utterance, split=known, source="commonvoice"))


def _common_voice_tables(folder: Path) -> dict[str, Path]:
    """By split. The release of 2017 has cv-valid-train.csv where later ones have train.tsv and a clips folder."""
    patterns = ("{}.tsv", "cv-valid-{}.csv") if (folder / "clips").is_dir() else ("cv-valid-{}.csv",)
    splits = (*COMMON_VOICE_SPLITS, "validated", "other", "invalidated")
    return {split: table for split in splits for name in patterns if (table := folder / name.format(split)).is_file()}


def listed_clip(fields: Row, folder: Path, where: str) -> Clip:
    audio = fields.get("audio")
    written = label(audio.get("path") if isinstance(audio, dict) else audio)
    if written is None:
        return broken_clip(read_utterance(fields, where), f"{where} names no audio file.")
    relative = PurePosixPath(written.replace("\\", "/"))
    offset, end = label(fields.get("offset")), label(fields.get("end"))
    start_s = seconds(offset or 0)
    stem = str(relative).removesuffix(relative.suffix)
    utterance = read_utterance(fields, f"{stem}@{start_s}" if start_s else stem)
    if fields.get("text") is None:
        return broken_clip(utterance, f"{where} has no transcript.")
    if offset is None and end is None:
        return file_clip(utterance, _locate(folder, relative))
    span_s = utterance.duration_s if end is None else (seconds(end) or 0) - (start_s or 0)
    unreadable = span_s is None and label(fields.get("duration")) is not None
    if start_s is None or unreadable or (span_s is not None and span_s <= 0):
        span = ", ".join(f"{role} {fields[role]!r}" for role in ("offset", "end", "duration") if role in fields)
        return broken_clip(utterance, f"{where}: {span} is no span of time. Give seconds, such as 12.5.")
    utterance = replace(utterance, duration_s=span_s, recording=utterance.recording or stem)
    return file_clip(utterance, _locate(folder, relative), start_s, span_s)


def _locate(folder: Path, relative: PurePosixPath) -> Path:
    """Beside the manifest, or where Common Voice keeps its clips; its releases of 2019 leave out the `.mp3`."""
    clips = folder / "clips"
    return first_file(folder / relative, clips / relative, clips / f"{relative}.mp3", folder / "audios" / relative)
