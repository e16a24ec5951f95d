"""Clips and hours, by language and source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tiny_audio.records import Utterance


@dataclass
class Total:
    language: str
    source: str
    clips: int
    seconds: float

    @classmethod
    def of(cls, utterance: Utterance) -> Total:
        return cls(utterance.language or "und", utterance.source or "unknown", 1, utterance.duration_s or 0.0)


def add_up(totals: Iterable[Total]) -> list[Total]:
    """One total for each language and source, sorted."""
    sums: dict[tuple[str, str], Total] = {}
    for total in totals:
        summed = sums.setdefault((total.language, total.source), Total(total.language, total.source, 0, 0.0))
        summed.clips += total.clips
        summed.seconds += total.seconds
    return [sums[key] for key in sorted(sums)]


def format_totals(totals: Sequence[Total]) -> str:
    whole = Total("all", "", sum(total.clips for total in totals), sum(total.seconds for total in totals))
    rows = [("language", "source", "clips", "hours")]
    rows += [(row.language, row.source, f"{row.clips:,}", f"{row.seconds / 3600:,.3f}") for row in [*totals, whole]]
    a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(f"{row[0]:<{a}}  {row[1]:<{b}}  {row[2]:>{c}}  {row[3]:>{d}}" for row in rows)
