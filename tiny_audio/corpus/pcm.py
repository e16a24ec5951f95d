"""The packed layout: all clips' samples in pcm24k.i16, meta.jsonl, and perhaps S3 tokens and CAM++ vectors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tiny_audio.columns import Row, label, match_columns, read_utterance
from tiny_audio.corpus.clips import MIXED_LANGUAGE, Clip
from tiny_audio.corpus.tables import json_rows
from tiny_audio.errors import UserError
from tiny_audio.records import Frames, Utterance, Waveform

SAMPLES, META, TOKENS, TOKEN_INDEX, VECTORS = "pcm24k.i16", "meta.jsonl", "s3tok.i32", "s3tok.jsonl", "campplus.npy"
SAMPLE_RATE = 24000
BLOCK_SAMPLES = 30 * SAMPLE_RATE


def is_packed(folder: Path) -> bool:
    return (folder / META).is_file() and ((folder / SAMPLES).is_file() or has_tokens(folder))


def has_tokens(folder: Path) -> bool:
    return (folder / TOKENS).is_file() and (folder / TOKEN_INDEX).is_file()


def has_speaker_vectors(folder: Path) -> bool:
    return (folder / VECTORS).is_file()


def read_packed(folder: Path) -> Iterator[Clip]:
    index = json_rows(folder / TOKEN_INDEX) if has_tokens(folder) else ()
    spans = {label(row.get("id")): (row.get("toff"), row.get("ntok")) for _, row in index}
    vectors = _speaker_vectors(folder) if has_speaker_vectors(folder) else None
    for position, (number, row) in enumerate(json_rows(folder / META)):
        utterance = _utterance(row, f"{folder / META} line {number}")
        vector = None if vectors is None else vectors[position]
        tokens = partial(_frames, folder / TOKENS, spans.get(utterance.id), vector)
        yield Clip(utterance, partial(_stream, folder / SAMPLES, row.get("off24"), row.get("n24")), tokens)


def _utterance(row: Row, where: str) -> Utterance:
    utterance = read_utterance({role: row[name] for role, name in match_columns(row, {}).items()}, where)
    if isinstance(row.get("n24"), int):
        utterance = replace(utterance, duration_s=row["n24"] / SAMPLE_RATE)
    if utterance.source != "cs_pairs":
        return utterance
    # Here `cs` stands for code-switched, not Czech.
    return replace(utterance, language=MIXED_LANGUAGE, origins=tuple(map(str, row.get("src") or ())))


def _speaker_vectors(folder: Path) -> np.ndarray:
    try:
        vectors = np.load(folder / VECTORS, mmap_mode="r")
    except ValueError, EOFError:
        raise UserError(f"{folder / VECTORS} is not a whole NumPy array. Copy it again, or remove it.") from None
    clips = sum(1 for _ in json_rows(folder / META))
    if vectors.ndim != 2 or len(vectors) != clips:
        raise UserError(f"{folder / VECTORS} has shape {vectors.shape}, but needs a row for each of {clips} clips.")
    return vectors


def _stream(path: Path, offset: object, count: object) -> Iterator[Waveform]:
    start, stop = _span(path, offset, count, item_bytes=2)
    for at in range(start, max(stop, start + 1), BLOCK_SAMPLES):
        block = np.fromfile(path, "<i2", min(BLOCK_SAMPLES, stop - at), offset=2 * at)
        yield Waveform(block.astype(np.float32) / 32768, SAMPLE_RATE)


def _frames(path: Path, span: tuple[object, object] | None, vector: np.ndarray | None) -> Frames:
    if span is None:
        raise UserError(f"The clip is not in {TOKEN_INDEX}. Use reuse_tokens=false to tokenize the audio instead.")
    start, stop = _span(path, *span, item_bytes=4)
    codes = np.fromfile(path, "<i4", stop - start, offset=4 * start)[:, None]
    return Frames(codes=codes, speaker_vector=None if vector is None else np.array(vector, np.float32))


def _span(path: Path, offset: object, count: object, item_bytes: int) -> tuple[int, int]:
    size = path.stat().st_size // item_bytes if path.is_file() else 0
    if not (isinstance(offset, int) and isinstance(count, int) and 0 <= offset <= offset + count <= size):
        raise UserError(f"Offset {offset!r} and length {count!r} lie outside the {size} values of {path}.")
    return offset, offset + count
