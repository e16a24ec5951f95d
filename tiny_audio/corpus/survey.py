"""What a set of shards holds, and what is wrong with it."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tiny_audio.audio.decode import read_audio
from tiny_audio.corpus.tally import Total, add_up, format_totals
from tiny_audio.data.shards import read_rows, read_spec
from tiny_audio.errors import UserError
from tiny_audio.records import FrontendSpec, Utterance

PERCENTILES = {"shortest": 0, "5%": 5, "25%": 25, "median": 50, "75%": 75, "95%": 95, "longest": 100}


@dataclass
class Survey:
    spec: FrontendSpec
    shards: int
    totals: list[Total] = field(default_factory=list)
    durations_s: array = field(default_factory=lambda: array("f"))
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)


def survey(files: Sequence[Path]) -> Survey:
    """Read every row. An unreadable file is a problem like a bad row, unless there is no other file."""
    problems: list[str] = []
    readable = []
    for path in files:
        try:
            read_spec([path])
            readable.append(path)
        except UserError as error:
            problems.append(str(error))
    found = Survey(read_spec(readable or files), len(files), problems=problems)
    ids: set[str] = set()
    for path in tqdm(readable, unit="shard", desc="inspect", disable=None, leave=False):
        utterances = list(_good_rows(path, found.spec, problems.append))
        found.totals = add_up([*found.totals, *map(Total.of, utterances)])
        for utterance in utterances:
            found.durations_s.append(utterance.duration_s or 0)
            found.counts[f"in the split {utterance.split}"] += utterance.split is not None
            found.counts["made from other clips"] += bool(utterance.origins)
            found.counts["with empty text"] += not utterance.text
            found.counts["with an id that an earlier row has"] += utterance.id in ids
            ids.add(utterance.id)
    return found


def format_survey(found: Survey, max_problems: int | None) -> str:
    lines = [f"Front end: {_describe(found.spec)}", f"Shards: {found.shards:,}", "", format_totals(found.totals), ""]
    if found.durations_s:
        spread = zip(PERCENTILES, np.percentile(found.durations_s, list(PERCENTILES.values())), strict=True)
        lines.append("Duration in seconds: " + ", ".join(f"{name} {value:.1f}" for name, value in spread))
    lines += [f"Clips {what}: {count:,}" for what, count in sorted(found.counts.items()) if count]
    lines += [f"Bad rows and files: {len(found.problems):,}", *(f"  {line}" for line in found.problems[:max_problems])]
    return "\n".join(lines)


def _good_rows(path: Path, spec: FrontendSpec, on_bad: Callable[[str], None]) -> Iterator[Utterance]:
    try:
        for utterance, frames in read_rows(path, spec, on_bad):
            try:
                if frames.audio:
                    read_audio(frames.audio)
            except UserError as error:
                on_bad(f"{path} ({utterance.id}): {error}")
            else:
                yield utterance
    except UserError as error:
        on_bad(str(error))


def _describe(spec: FrontendSpec) -> str:
    settings = ", ".join(f"{key}={value}" for key, value in spec.settings.items())
    codes = f"{spec.num_codebooks} x {spec.codebook_size} codes"
    streams = [f"{spec.feature_dim} features" if spec.feature_dim else codes, *["energy"] * spec.energy]
    streams += [f"f0 by {spec.pitch}"] * bool(spec.pitch) + [f"speaker by {spec.speaker_model}"] * bool(
        spec.speaker_dim
    )
    return f"{spec.kind} ({settings}) at {spec.frame_rate_hz:g} Hz: {', '.join(streams)}"
