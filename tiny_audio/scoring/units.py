"""What the bootstrap resamples. One speaker's utterances succeed and fail together, so they are drawn together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiny_audio.scoring.bootstrap import MIN_UNITS
from tiny_audio.scoring.transcripts import Row

UNITS = ("auto", "utterance", "speaker", "recording")


@dataclass(frozen=True)
class Units:
    kind: str
    index: np.ndarray
    """Each utterance's unit, numbered from zero."""
    notes: list[str]

    def __len__(self) -> int:
        return int(self.index.max()) + 1


def choose_units(rows: Sequence[Row], kind: str) -> Units:
    named = {name: {getattr(row, name) for row in rows} - {None} for name in ("speaker", "recording")}
    notes = []
    if kind == "auto":
        kind = next((name for name, found in named.items() if len(found) >= MIN_UNITS), "utterance")
        if kind != "speaker" and named["speaker"]:
            notes.append(
                f"Speakers named: {len(named['speaker'])}, too few to resample. Intervals hold for these speakers only."
            )
        elif kind == "utterance":
            notes.append("No speakers are named. If utterances share speakers, the intervals are too narrow.")
    if kind == "utterance":
        return Units(kind, np.arange(len(rows)), notes)
    if kind == "speaker" and not named[kind]:
        labels = [row.id.partition("-" if "-" in row.id else "_")[0] for row in rows]
        notes.append(f"The speaker is the id's first field: {labels[0]!r} for {rows[0].id!r}.")
    else:
        labels = [getattr(row, kind) for row in rows]
        if unnamed := sum(label is None for label in labels):
            notes.append(f"Utterances that name no {kind}: {unnamed:,}. Each is resampled as a {kind} of its own.")
    numbers: dict[str | int, int] = {}
    return Units(
        kind, np.array([numbers.setdefault(label or i, len(numbers)) for i, label in enumerate(labels)]), notes
    )


def unit_totals(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Per-utterance counts summed within each unit that `index` mentions."""
    return np.bincount(np.unique(index, return_inverse=True)[1], weights=values).astype(np.int64)
