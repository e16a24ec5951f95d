"""The shard format: its one writer and its one reader.

A shard is a Parquet file whose first fifteen columns are ThinkSpark Phase-1's, so either project reads the other's
Mimi shards. Ours add columns, and carry the format version and the front end's description as schema metadata.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiny_audio import hub
from tiny_audio.data.published import describe_published
from tiny_audio.errors import UserError
from tiny_audio.files import atomic
from tiny_audio.records import Frames, FrontendSpec, Utterance

FORMAT_VERSION = 1
METADATA_KEY = b"tiny_audio"
# `prepare` writes these beside its shards, when it starts and when it ends.
SETTINGS, SUMMARY = "prepare.json", "summary.json"
# A row group is the unit of reading, so its size bounds both memory and how finely shards can be shuffled.
ROW_GROUP_BYTES = 2 << 20

SCHEMA = pa.schema(
    {
        **dict.fromkeys(["scenario_id", "behaviour", "language", "domain", "agent_text", "user_text"], pa.string()),
        **dict.fromkeys(["num_frames", "audio_frames"], pa.int32()),
        "cb0": pa.list_(pa.int64()),
        **dict.fromkeys(["energy", "f0"], pa.list_(pa.float32())),
        **dict.fromkeys(["flags", "agent_state", "speaking_mask"], pa.list_(pa.int32())),
        "spoken_spans": pa.list_(pa.string()),
        **dict.fromkeys(["speaker", "recording", "gender", "split"], pa.string()),
        "duration_s": pa.float64(),
        "origins": pa.list_(pa.string()),
        "more_codes": pa.list_(pa.int32()),
        "speaker_vector": pa.list_(pa.float32()),
        **dict.fromkeys(["features", "audio"], pa.binary()),
    }
)
UTTERANCE_COLUMNS = {"id": "scenario_id", "text": "user_text", "source": "domain"} | {
    name: name for name in ("language", "speaker", "recording", "gender", "split", "duration_s", "origins")
}

Row = tuple[Utterance, Frames]


def shard_path(root: Path, language: str | None, number: int) -> Path:
    language = language or "und"
    return root / "data" / language / f"{language}-shard-{number:05d}.parquet"


def write_shard(path: Path, rows: Iterable[Row], spec: FrontendSpec) -> None:
    """Write `rows` a row group at a time. The file appears whole or not at all."""
    schema = SCHEMA.with_metadata({METADATA_KEY: json.dumps({"version": FORMAT_VERSION, "frontend": asdict(spec)})})
    codecs = {"compression": "none" if spec.feature_dim else "zstd"}  # zstd saves 8% on features and slows every epoch.
    with atomic(path) as scratch, pq.ParquetWriter(scratch, schema, write_statistics=False, **codecs) as writer:
        group: list[dict[str, Any]] = []
        size = 0
        for utterance, frames in rows:
            group.append(_record(utterance, frames, spec))
            size += sum(memoryview(stream).nbytes for stream in vars(frames).values() if stream is not None)
            if size >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_pylist(group, schema))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_pylist(group, schema))


def _record(utterance: Utterance, frames: Frames, spec: FrontendSpec) -> dict[str, Any]:
    count = len(frames) if frames.audio is None else math.ceil((utterance.duration_s or 0) * spec.frame_rate_hz)
    record = {column: getattr(utterance, name) for name, column in UTTERANCE_COLUMNS.items()}
    record |= {name: getattr(frames, name) for name in ("energy", "f0", "speaker_vector", "audio")}
    record |= {"num_frames": count, "audio_frames": count}
    if frames.features is not None:
        record["features"] = frames.features.astype("<f2").tobytes()
    if frames.codes is not None:
        zeros = np.zeros(count, np.int32)
        record |= {
            "cb0": frames.codes[:, 0].astype(np.int64),
            "more_codes": frames.codes[:, 1:].astype(np.int32).ravel(),
        }
        record |= {"flags": zeros, "agent_state": zeros, "speaking_mask": zeros + 1, "spoken_spans": []}
        record |= {"behaviour": "phase1_free_audio", "agent_text": ""}
    return record


def require_finished(folder: Path) -> None:
    """Part of a corpus must not pass for all of it."""
    for each in (folder, *folder.resolve().parents[:2]):
        if (each / SETTINGS).is_file() and not (each / SUMMARY).is_file():
            raise UserError(f"{each} is unfinished. Run the same `tiny-audio prepare` again to complete it.")


def find_shards(location: str | Path, unfinished: bool = False) -> list[Path]:
    """The shards in a file, under a folder, or in a hub data set."""
    if (file := Path(location).expanduser()).is_file():
        return [file]
    folder = hub.fetch(str(location), ["data/*/*.parquet"], "dataset")
    if not unfinished:
        require_finished(folder)
    files = sorted(file for file in folder.rglob("*.parquet") if not file.name.startswith("."))
    if not files:
        raise UserError(f"{location} holds no Parquet shards. Make them with `tiny-audio prepare`.")
    return files


@contextmanager
def open_shard(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        status = path.stat()
        with pq.ParquetFile(path, metadata=_footer(path, status.st_size, status.st_ctime_ns)) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{path} is truncated or is not a Parquet shard ({str(error).splitlines()[0]}). "
            "Copy it again, or make it with `tiny-audio prepare`."
        ) from None


@lru_cache(16)
def _footer(path: Path, *_version: int) -> pq.FileMetaData:
    """With hundreds of row groups, parsing it takes longer than reading one of them."""
    return pq.read_metadata(path)


def is_shard(path: Path) -> bool:
    with open_shard(path) as file:
        return {"scenario_id", "user_text", "num_frames", "cb0"} <= set(file.schema_arrow.names)


def read_spec(files: Sequence[Path]) -> FrontendSpec:
    """The front end behind `files`, with the optional streams that all of them hold. A mix is refused."""
    specs: dict[Path, FrontendSpec] = {}
    pitches: dict[Path, np.ndarray] = {}
    for path in files:
        if not is_shard(path):
            raise UserError(f"{path} is Parquet but not a shard. Make shards with `tiny-audio prepare source={path}`.")
        with open_shard(path) as file:
            if (stored := (file.schema_arrow.metadata or {}).get(METADATA_KEY)) is not None:
                specs[path] = _stored_spec(path, json.loads(stored))
            elif file.metadata.num_rows:
                head = next(file.iter_batches(64, columns=["f0"]))
                pitches[path] = head["f0"].flatten().to_numpy(zero_copy_only=False)
    if pitches:
        specs[next(iter(pitches))] = describe_published(list(pitches.values()))
    if not specs:
        raise UserError(f"{files[0]} has no rows.")
    first, common = next(iter(specs.items()))
    for spec in specs.values():
        common = replace(common, energy=common.energy and spec.energy)
        if spec.pitch != common.pitch:
            common = replace(common, pitch=None)
        if spec.speaker_model != common.speaker_model:
            common = replace(common, speaker_model=None, speaker_dim=0)
    for path, spec in specs.items():
        common.require_same(spec, f"Compared with {first}, {path}")
    return common


def _stored_spec(path: Path, metadata: dict[str, Any]) -> FrontendSpec:
    if metadata["version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has shard format {metadata['version']}, newer than this release's. Upgrade tiny_audio."
        )
    return FrontendSpec(**metadata["frontend"])


def read_columns(file: pq.ParquetFile, names: Iterable[str], group: int | None = None) -> pa.Table:
    """The columns `names` of one row group or of all; those that the file lacks are null."""
    names, held = list(names), file.schema_arrow.names
    present = [name for name in names if name in held]
    groups = range(file.num_row_groups) if group is None else [group]
    table = file.read_row_groups(groups, present, use_threads=False)
    return pa.table({n: table[n] if n in present else pa.nulls(len(table), SCHEMA.field(n).type) for n in names})


def read_utterances(path: Path) -> list[Utterance]:
    rate_hz = read_spec([path]).frame_rate_hz
    with open_shard(path) as file:
        table = read_columns(file, [*UTTERANCE_COLUMNS.values(), "num_frames"])
    return [_utterance(row, rate_hz) for row in table.to_pylist()]


def _utterance(row: dict[str, Any], frame_rate_hz: float) -> Utterance:
    fields = {name: row[column] for name, column in UTTERANCE_COLUMNS.items()}
    fields["text"], fields["origins"] = fields["text"] or "", tuple(fields["origins"] or ())
    fields["duration_s"] = fields["duration_s"] or (row["num_frames"] or 0) / frame_rate_hz
    return Utterance(**fields)


class RowGroup:
    """A row group's rows, with the streams that `spec` names. Each is built and checked only when it is asked for."""

    def __init__(self, path: Path, spec: FrontendSpec, number: int) -> None:
        self.path, self.spec, self.number = path, spec, number
        widths = {"cb0": min(spec.num_codebooks, 1), "more_codes": max(spec.num_codebooks - 1, 0)}
        widths |= {"energy": int(spec.energy), "f0": int(spec.pitch is not None), "features": spec.feature_dim}
        self.widths = {name: width for name, width in widths.items() if width}
        """Values that each stream holds for a frame."""
        self.streams = [*self.widths, *["speaker_vector"] * bool(spec.speaker_dim)]
        plain = [*UTTERANCE_COLUMNS.values(), "num_frames", "audio"]
        with open_shard(path) as file:
            table = read_columns(file, [*plain, *self.streams], number)
        self.columns = table.select(plain).to_pydict() | {name: _arrays(table[name]) for name in self.streams}

    def __len__(self) -> int:
        return len(self.columns["num_frames"])

    def __getitem__(self, place: int) -> Row:
        row, spec = {name: column[place] for name, column in self.columns.items()}, self.spec
        utterance, count, audio = _utterance(row, spec.frame_rate_hz), row["num_frames"] or 0, row["audio"]
        sizes = {name: count * self.widths[name] if name in self.widths else spec.speaker_dim for name in self.streams}
        values = {name: row[name] for name in self.streams}
        fault = None if audio else _fault(values, sizes, spec.codebook_size)
        if fault is None and utterance.id and count:
            return utterance, Frames(audio=audio) if audio else _frames(values, count)
        with open_shard(self.path) as file:
            place += sum(file.metadata.row_group(earlier).num_rows for earlier in range(self.number))
        raise BadRow(f"{self.path}, row {place} ({utterance.id}): {fault or 'it has no id or no frames'}")


class BadRow(UserError):
    def __str__(self) -> str:
        return f"{self.args[0]}. `tiny-audio inspect` lists every bad row."


def read_rows(path: Path, spec: FrontendSpec, on_bad: Callable[[str], None] | None = None) -> Iterator[Row]:
    """A shard's rows. A bad one raises, unless `on_bad` is given: that is told of it, and the row is left out."""
    with open_shard(path) as file:
        numbers = range(file.num_row_groups)
    for group in (RowGroup(path, spec, number) for number in numbers):
        for place in range(len(group)):
            try:
                yield group[place]
            except BadRow as error:
                if on_bad is None:
                    raise
                on_bad(error.args[0])


def _arrays(column: pa.ChunkedArray) -> list[np.ndarray]:
    if pa.types.is_binary(column.type):
        blobs = (blob or b"" for blob in column.to_pylist())
        return [np.frombuffer(blob, "<f2", len(blob) // 2) for blob in blobs]
    lists = column.combine_chunks()
    values, offsets = lists.values.to_numpy(zero_copy_only=False), lists.offsets.to_pylist()
    return [values[start:end] for start, end in pairwise(offsets)]


def _fault(values: dict[str, np.ndarray], sizes: dict[str, int], codebook_size: int) -> str | None:
    for name, stream in values.items():
        if len(stream) != sizes[name]:
            return f"{name} has {len(stream)} values where num_frames calls for {sizes[name]}"
        if name in ("cb0", "more_codes"):
            if len(stream) and not (stream.min() >= 0 and stream.max() < codebook_size):
                return f"{name} has an id outside the codebook's 0 to {codebook_size - 1}"
        # numpy has no fast float16 arithmetic, so look for the exponent that marks NaN and infinity.
        elif ((stream.view("<u2") & 0x7C00) == 0x7C00).any() if name == "features" else not np.isfinite(stream).all():
            return f"{name} has a value that is not finite"
    return None


def _frames(values: dict[str, np.ndarray], count: int) -> Frames:
    books = [values[name].reshape(count, -1) for name in ("cb0", "more_codes") if name in values]
    return Frames(
        codes=np.concatenate(books, axis=1, dtype=np.int32, casting="unsafe") if books else None,
        features=values["features"].reshape(count, -1) if "features" in values else None,
        **{name: values.get(name) for name in ("energy", "f0", "speaker_vector")},  # type: ignore[arg-type]
    )
