"""What training keeps in memory about a corpus: a few numbers for each row."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tiny_audio.data import shards
from tiny_audio.data.split import assign_sides, split_keys
from tiny_audio.errors import UserError
from tiny_audio.fingerprints import UNKNOWN, Seen, text_fingerprints
from tiny_audio.languages import canonical


@dataclass(frozen=True)
class Group:
    """A row group: the unit that is read from disk."""

    path: Path
    number: int
    rows: slice
    """Its place in the index."""
    size_bytes: int
    """Roughly, once decoded."""


class ShardIndex:
    def __init__(self, locations: Sequence[str], validation_share: float) -> None:
        self.locations = list(locations)
        found = [(path, n) for n, location in enumerate(locations) for path in shards.find_shards(location)]
        files = dict({path.resolve(): (path, n) for path, n in found}.values())
        self.spec = shards.read_spec(list(files))
        self.groups: list[Group] = []
        self.own_ids = True
        self.languages: dict[str, int] = {}
        parts = [self._scan(path, shard_set) for path, shard_set in files.items()]
        if not self.groups:
            raise UserError(f"The shards in {', '.join(locations)} have no rows.")
        self.keys, frames, self.shard_set, self.language = (np.concatenate(part) for part in zip(*parts, strict=True))
        self.duration_s = frames / self.spec.frame_rate_hz
        self.group = np.repeat(np.arange(len(self.groups)), [g.rows.stop - g.rows.start for g in self.groups])
        self.side = assign_sides(self.keys, validation_share)

    def _scan(self, path: Path, shard_set: int) -> tuple[np.ndarray, ...]:
        key_columns = ["scenario_id", "speaker", "origins", "split"]
        with shards.open_shard(path) as file:
            table = shards.read_columns(file, [*key_columns, "language", "num_frames"])
            self.own_ids &= shards.METADATA_KEY in (file.schema_arrow.metadata or {})
            stored = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        frames = table["num_frames"].fill_null(0).to_numpy()
        start = first = self.groups[-1].rows.stop if self.groups else 0
        for number, group in enumerate(stored):
            decoded = 16 * int(frames[start - first :][: group.num_rows].sum()) + 1500 * group.num_rows
            if group.num_rows:
                size = max(group.total_byte_size, decoded)
                self.groups.append(Group(path, number, slice(start, start := start + group.num_rows), size))
        names = table["language"].to_pylist()
        language = [self.languages.setdefault(canonical(name) or "und", len(self.languages)) for name in names]
        keys = split_keys(*(table[name].to_pylist() for name in key_columns))
        return keys, frames, np.full(len(table), shard_set, np.int16), np.array(language, np.int16)

    def texts(self, rows: np.ndarray) -> Iterable[str]:
        """The transcripts of `rows`, which are in order, read a file at a time."""
        firsts = {group.path: group.rows.start for group in reversed(self.groups)}
        paths = sorted(firsts, key=firsts.__getitem__)
        for path, wanted in zip(
            paths, np.split(rows, np.searchsorted(rows, [firsts[p] for p in paths[1:]])), strict=True
        ):
            if len(wanted):
                with shards.open_shard(path) as file:
                    column = shards.read_columns(file, ["user_text"])["user_text"]
                yield from column.take(wanted - firsts[path]).fill_null("").to_pylist()

    def fingerprint(self) -> str:
        """Changes when a row is added, removed or moved."""
        return hashlib.sha256(self.keys.tobytes() + self.duration_s.tobytes()).hexdigest()[:16]

    def seen(self, rows: np.ndarray) -> Seen:
        keys = self.keys[rows]
        origins = keys["origins"][keys["origins"] != UNKNOWN]
        clips = np.concatenate([keys["id"], origins, np.full(int(not self.own_ids), UNKNOWN, np.uint64)])
        return Seen(np.unique(clips), np.unique(text_fingerprints(self.texts(rows))), np.unique(keys["speaker"]))

    def hours(self, rows: np.ndarray) -> dict[str, float]:
        """Hours in `rows` by language and, if there are several, by shard set."""
        hours: dict[str, float] = {}
        tables = [(self.language, list(self.languages))]
        if len(self.locations) > 1:
            tables.append((self.shard_set, [f"set{n}" for n in range(len(self.locations))]))
        for codes, names in tables:
            totals = np.bincount(codes[rows], self.duration_s[rows] / 3600, len(names))
            hours |= zip(names, totals.tolist(), strict=True)
        return hours
