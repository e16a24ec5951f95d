"""`report.html`: one file, with no scripts and nothing to fetch."""

import math
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from tiny_audio.scoring.tables import (
    Interval,
    Report,
    Table,
    baseline_difference,
    confusion_table,
    method,
    result_tables,
    verdict,
)


@dataclass(frozen=True)
class Plot:
    """Each row of a table as a point and its interval. The axis always includes zero."""

    title: str
    marks: list[tuple[str, float, Interval | None]]
    ticks: list[float]

    def x(self, value: float) -> str:
        return f"{100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"


def _ticks(values: list[float]) -> list[float]:
    low, high = min(0, *values), max(0, *values)
    span = high - low or 1
    step = next(s for factor in (1, 2, 5, 10) if (s := factor * 10 ** math.floor(math.log10(span / 6))) >= span / 6)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _plot(title: str, marks: list[tuple[str, float, Interval | None]]) -> Plot:
    ends = [end for _, value, interval in marks for end in (value, *(interval[:2] if interval else ()))]
    return Plot(title, marks, _ticks(ends))


def _plots(table: Table) -> list[Plot]:
    """One for each column of intervals, around the column before it."""
    return [
        _plot(
            table.columns[index - 1],
            [(row[0], row[index - 1], row[index]) for row in table.rows if row[index - 1] is not None],
        )
        for index, name in enumerate(table.columns)
        if name.endswith("interval")
    ]


def _sections(report: Report) -> list[tuple[Table, list[Plot]]]:
    sections = []
    for table in result_tables(report):
        plots = _plots(table)
        if table.key == "systems" and "delta" in report:
            value, interval, _ = baseline_difference(report).values()
            plots.append(_plot("Difference", [("Difference", value, interval)]))
        sections.append((table, plots))
    return sections


def render_page(report: Report) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        report=report,
        sections=_sections(report),
        confusions=confusion_table(report),
        verdict=verdict(report),
        method=method(report),
    )
