"""What an evaluation runs on: a source of audio, or shards."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from tiny_audio import hub
from tiny_audio.audio.decode import stream_audio
from tiny_audio.corpus.sources import Source, open_source, seeded_key, within_split
from tiny_audio.data import shards, split
from tiny_audio.errors import UserError
from tiny_audio.inference.chunking import Recording
from tiny_audio.inference.journal import digest
from tiny_audio.languages import canonical
from tiny_audio.records import Frames, FrontendSpec, Utterance

Example = tuple[Utterance, Recording | Frames]


@dataclass(frozen=True)
class EvalSet:
    examples: Callable[[], Iterable[Example]]
    """In a fixed order, the same on every rank."""
    utterances: list[Utterance] | None
    """None where listing them would take as long as reading them."""
    limit: int | None
    frontend: FrontendSpec | None = None
    """Set for shards."""
    notes: tuple[str, ...] = ()

    def fingerprint(self) -> str | None:
        """Tells a manifest from one that was later edited."""
        return None if self.utterances is None else digest([(u.id, u.text) for u in self.utterances])


def open_evalset(held_out: bool = False, **source_settings: Any) -> EvalSet:
    """`source_settings` are `open_source`'s. `held_out` keeps the rows of shards that training validates on."""
    source = open_source(**source_settings)
    if held_out or _holds_shards(source):
        return _from_shards(source, held_out)
    if source.streamed:
        for path in source.paths:  # Before a model is loaded.
            if not Path(path).exists():
                hub.reachable(path, "dataset")
        return EvalSet(lambda: ((clip.utterance, clip.stream) for clip in source), None, source.limit)
    clips = list(source)
    examples: list[Example] = [(clip.utterance, clip.stream) for clip in clips]
    return EvalSet(lambda: examples, [clip.utterance for clip in clips], source.limit)


def _holds_shards(source: Source) -> bool:
    path = Path(source.paths[0])
    return path.exists() and source.streamed and shards.is_shard(shards.find_shards(path)[0])


def _from_shards(source: Source, held_out: bool) -> EvalSet:
    files = [file for path in source.paths for file in shards.find_shards(path)]
    spec = shards.read_spec(files)
    rows = [(file, utterance) for file in files for utterance in shards.read_utterances(file)]
    if held_out and rows:
        rows = list(compress(rows, split.held_out([utterance for _, utterance in rows])))
    if source.language:
        rows = [row for row in rows if canonical(row[1].language) == canonical(source.language)]
    if source.split:
        rows = [row for row in rows if within_split(row[1].split or "", source.split)]
    if not rows:
        raise UserError(f"No rows of {source.paths[0]} have language={source.language} and split={source.split}.")

    first = {utterance.id: (file, utterance) for file, utterance in reversed(rows)}
    notes = [f"{len(rows) - len(first)} rows repeat an earlier id and are left out."] * (len(first) < len(rows))
    if held_out:
        notes.append("These are the rows that training validates on, so they may have chosen the checkpoint.")
    sample = set(heapq.nsmallest(source.limit or len(first), first, key=partial(seeded_key, source.seed)))
    chosen = [row for row in rows if row[1].id in sample and first[row[1].id][1] is row[1]]
    return EvalSet(partial(_read_shards, chosen, spec), [u for _, u in chosen], source.limit, spec, tuple(notes))


def _read_shards(chosen: list[tuple[Path, Utterance]], spec: FrontendSpec) -> Iterator[Example]:
    wanted: dict[Path, set[Utterance]] = {}
    for file, utterance in chosen:
        wanted.setdefault(file, set()).add(utterance)
    for file, utterances in wanted.items():
        for utterance, frames in shards.read_rows(file, spec):
            if utterance in utterances:
                utterances.remove(utterance)
                yield utterance, partial(stream_audio, frames.audio) if frames.audio else frames
