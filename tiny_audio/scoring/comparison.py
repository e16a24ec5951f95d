"""The figures of a report: systems counted against one set of references, with intervals over the same units."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiny_audio.errors import UserError
from tiny_audio.languages import canonical
from tiny_audio.scoring.bootstrap import Bootstrap
from tiny_audio.scoring.counts import Counts, References, percent
from tiny_audio.scoring.normalizers import choose_normalizer
from tiny_audio.scoring.transcripts import Row, Transcripts
from tiny_audio.scoring.units import UNITS, choose_units, unit_totals

ALL = slice(None)
Selection = slice | list[int]
INTERVAL_KEYS = {"wer": "ci95", "cer": "cer_ci95"}
P_VALUE_KEYS = {"wer": "p_value", "cer": "cer_p_value"}
_DURATION_EDGES_S = (2, 5, 10, 20, 60)
_DURATION_BANDS = ("under 2 s", "2-5 s", "5-10 s", "10-20 s", "20-60 s", "60 s or more")


@dataclass(frozen=True)
class ScoreOptions:
    normalizer: str = "auto"
    unit: str = "auto"
    resamples: int = 10_000
    seed: int = 0

    def __post_init__(self) -> None:
        choose_normalizer(self.normalizer, None, "")
        if self.unit not in UNITS:
            raise UserError(f"Unknown unit {self.unit!r}. Use {', '.join(UNITS)}.")
        if not isinstance(self.resamples, int) or not 100 <= self.resamples <= 1_000_000:
            raise UserError(f"resamples is {self.resamples!r}. Use a whole number from 100 to 1000000.")
        if not isinstance(self.seed, int) or self.seed < 0:
            raise UserError(f"seed is {self.seed!r}. Use a whole number from 0 up.")


@dataclass(frozen=True)
class System:
    transcripts: Transcripts
    counts: Counts


class Comparison:
    def __init__(self, references: Transcripts, systems: Sequence[Transcripts], options: ScoreOptions) -> None:
        for system in systems:
            references.require_same_rows(system)
        # Sorted, so that no figure depends on the order in which rows were written.
        self.ids = sorted(references.rows)
        self.rows = [references.rows[id] for id in self.ids]
        for system in systems:
            self.rows = [_described_by_both(row, system.rows[row.id]) for row in self.rows]
        languages = [row.language for row in self.rows]
        self.references = References(references.texts("reference", self.ids), languages, options.normalizer)
        if not self.references.words.any():
            raise UserError(f"The references in {references.name} hold no words, so there is no error rate to give.")
        self.systems = [System(s, self.references.count(s.texts("hypothesis", self.ids))) for s in systems]
        self.units = choose_units(self.rows, options.unit)
        self.bootstrap = Bootstrap(options.resamples, options.seed)

    def lead(self, rows: Selection = ALL) -> str:
        """`cer` where most of the text is written without spaces, else `wer`."""
        chars = self.references.chars[rows]
        return "cer" if 2 * chars[self.references.unspaced[rows]].sum() > chars.sum() else "wer"

    def totals(self, values: np.ndarray, rows: Selection = ALL) -> np.ndarray:
        return unit_totals(values[rows], self.units.index[rows])

    def rates(self, system: System, minus: System | None = None, rows: Selection = ALL) -> dict[str, Any]:
        """WER and CER, or their paired differences. CER has an interval only where it leads."""
        found: dict[str, Any] = {}
        for metric in INTERVAL_KEYS:
            errors = system.counts.errors(metric) - (minus.counts.errors(metric) if minus else 0)
            lengths = self.references.lengths(metric)
            found[metric] = percent(errors[rows], lengths[rows])
            if metric in ("wer", self.lead(rows)):
                estimate = self.bootstrap.ratio(self.totals(errors, rows), self.totals(lengths, rows))
                found[f"{INTERVAL_KEYS[metric]}_percentile"] = estimate.percentile
                if minus:
                    found |= {INTERVAL_KEYS[metric]: estimate.ci95, P_VALUE_KEYS[metric]: estimate.p_value}
                else:
                    found[INTERVAL_KEYS[metric]] = estimate.ci95 and [max(0.0, end) for end in estimate.ci95]
        return found

    def summary(self, system: System) -> dict[str, Any]:
        counts, words = system.counts, self.references.words
        rows = [system.transcripts.rows[id] for id in self.ids]
        timed = [(row.duration_s, row.decode_s) for row in rows if row.duration_s and row.decode_s and not row.error]
        return {
            "name": system.transcripts.name,
            **self.rates(system),
            "errors": int(counts.errors().sum()),
            "substitutions": int(counts.substitutions.sum()),
            "deletions": int(counts.deletions.sum()),
            "insertions": int(counts.insertions.sum()),
            "ref_words": int(words.sum()),
            "utterances": len(rows),
            "char_errors": int(counts.char_errors.sum()),
            "ref_chars": int(self.references.chars.sum()),
            "first_word_lost": percent(counts.first_word_lost, words > 0),
            "empty_references": int((words == 0).sum()),
            "failed_decodes": sum(bool(row.error) for row in rows),
            "runaways": int(sum(row.runaways or 0 for row in rows)),
            "rtfx": sum(audio_s for audio_s, _ in timed) / sum(spent_s for _, spent_s in timed) if timed else None,
            "run": system.transcripts.run,
        }

    def breakdowns(self, system: System, baseline: System | None) -> dict[str, list[dict[str, Any]]]:
        """Rates by language, source and duration, wherever the rows differ in them."""
        labels = {
            "language": [canonical(row.language) for row in self.rows],
            "source": [row.source for row in self.rows],
            "duration": [_duration_band(row.duration_s) for row in self.rows],
        }
        return {
            name: [self._group(label, rows, system, baseline) for label, rows in _grouped(values)]
            for name, values in labels.items()
            if len(set(values)) > 1
        }

    def _group(self, label: str, rows: list[int], system: System, baseline: System | None) -> dict[str, Any]:
        group = {
            "name": label,
            "utterances": len(rows),
            "ref_words": int(self.references.words[rows].sum()),
            "errors": int(system.counts.errors()[rows].sum()),
            "lead": self.lead(rows),
            **self.rates(system, rows=rows),
        }
        return group | ({"delta": self.rates(system, baseline, rows)} if baseline else {})


def _described_by_both(row: Row, other: Row) -> Row:
    """Plain references take their speakers, languages and durations from a run that has them."""
    keys = ("language", "speaker", "recording", "source", "duration_s")
    more = {key: getattr(other, key) for key in keys if getattr(other, key) is not None and getattr(row, key) is None}
    return replace(row, **more) if more else row


def _duration_band(duration_s: float | None) -> str | None:
    return None if duration_s is None else _DURATION_BANDS[bisect_right(_DURATION_EDGES_S, duration_s)]


def _grouped(labels: list[str | None]) -> list[tuple[str, list[int]]]:
    rows = defaultdict(list)
    for index, label in enumerate(labels):
        rows[label or "unknown"].append(index)
    place = {band: index for index, band in enumerate(_DURATION_BANDS)}
    return sorted(rows.items(), key=lambda group: (place.get(group[0], len(place)), group[0]))
