"""A report laid out as tables, which the terminal, the page and W&B all show."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tiny_audio.scoring.comparison import INTERVAL_KEYS, P_VALUE_KEYS

Report = dict[str, Any]
_VISIBLY_WIDENED_UNITS = 100


class Interval(NamedTuple):
    low: float
    high: float
    sign: str = ""

    def __str__(self) -> str:
        return f"[{self.low:{self.sign}.2f}, {self.high:{self.sign}.2f}]"


@dataclass(frozen=True)
class Table:
    """The first column names the row. Cells are numbers, text, an Interval or None."""

    key: str
    title: str
    columns: list[str]
    rows: list[list[Any]]

    def text_rows(self) -> list[list[str]]:
        return [[_cell(column, value) for column, value in zip(self.columns, row, strict=True)] for row in self.rows]


def _table(key: str, title: str, rows: list[dict[str, Any]]) -> Table:
    """Columns with nothing in them are left out."""
    columns = [name for name in (rows[0] if rows else ()) if any(row[name] is not None for row in rows)]
    return Table(key, title, columns, [[row[name] for name in columns] for row in rows])


def _cell(column: str, value: Any) -> str:
    if value is None:
        return "-"
    if column == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if isinstance(value, float):
        return f"{value:+.2f}" if column == "Difference" else f"{value:.2f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _rates(figures: Report, metric: str) -> dict[str, Any]:
    other, ci95 = "cer" if metric == "wer" else "wer", figures.get(INTERVAL_KEYS[metric])
    return {
        f"{metric.upper()} %": figures[metric],
        "95% interval": ci95 and Interval(*ci95),
        f"{other.upper()} %": figures[other],
    }


def _difference(value: float | None, ci95: list[float] | None, p_value: float | None) -> dict[str, Any]:
    return {"Difference": value, "Paired interval": Interval(ci95[0], ci95[1], "+") if ci95 else None, "p": p_value}


def _paired(delta: Report, metric: str) -> dict[str, Any]:
    return _difference(delta.get(metric), delta.get(INTERVAL_KEYS[metric]), delta.get(P_VALUE_KEYS[metric]))


def _corrected(run: Report) -> dict[str, Any]:
    apart = run["difference"] or {}
    return _difference(apart.get("value"), apart.get("ci95"), apart.get("p_value"))


def _systems_table(report: Report) -> Table:
    rows = [
        {
            "System": system["name"] + " (baseline)" * (system is not report),
            **_rates(system, report["lead"]),
            "Errors": system["errors"],
            "Sub": system["substitutions"],
            "Del": system["deletions"],
            "Ins": system["insertions"],
            "First word lost %": system["first_word_lost"],
            "RTFx": system["rtfx"],
        }
        for system in filter(None, (report, report.get("baseline")))
    ]
    return _table("systems", "Best run" if "runs" in report else "Result", rows)


def _ranking_table(report: Report) -> Table:
    rows = [
        {"Run": run["name"], **_rates(run, report["lead"]), **_corrected(run), "RTFx": run["rtfx"]}
        for run in report["runs"]
    ]
    apart = next(run["difference"] for run in report["runs"] if run["difference"])
    corrected = f", corrected for {apart['comparisons']} comparisons" if apart["comparisons"] > 1 else ""
    return _table("ranking", f"Ranking: differences from {apart['from']}{corrected}", rows)


def _seeds_table(report: Report) -> Table:
    rows = [
        {
            "Recipe": recipe["recipe"],
            f"Mean {report['lead'].upper()} %": recipe["mean"],
            "Std dev": recipe["sd"],
            "Min": recipe["min"],
            "Max": recipe["max"],
            "Seeds": ", ".join(recipe["seeds"]),
            "Best run": recipe["runs"][0],
        }
        for recipe in report["recipes"]
    ]
    return _table("seeds", "Spread over training seeds", rows)


def _breakdown_tables(name: str, groups: list[Report]) -> list[Table]:
    """Groups that lead with CER get a table of their own, so that a column never mixes two measures."""
    tables = []
    for metric in INTERVAL_KEYS:
        rows = [
            {name.capitalize(): group["name"], "Utterances": group["utterances"]}
            | _rates(group, metric)
            | _paired(group.get("delta", {}), metric)
            for group in groups
            if group["lead"] == metric
        ]
        tables.append(_table(f"{metric}_by_{name}", f"{metric.upper()} by {name}", rows))
    return tables


def result_tables(report: Report) -> list[Table]:
    tables = [_ranking_table(report), _seeds_table(report)] if "runs" in report else []
    tables.append(_systems_table(report))
    for name, groups in report["breakdowns"].items():
        tables += _breakdown_tables(name, groups)
    return [table for table in tables if table.rows]


def confusion_table(report: Report) -> Table:
    rows = [
        {
            "Said": confusion["reference"] or "(inserted)",
            "Heard": confusion["hypothesis"] or "(deleted)",
            "Count": confusion["count"],
            "Baseline": confusion.get("baseline_count"),
        }
        for confusion in report["confusions"]
    ]
    return _table("confusions", "Commonest confusions", rows)


def worst_table(report: Report) -> Table:
    def side(aligned: Report, index: int) -> str:
        return " ".join(span[index] for span in aligned["spans"] if span[index])

    rows = [
        {
            "Id": worst["id"],
            "Errors": worst["errors"],
            "Reference": side(worst, 1),
            "Hypothesis": side(worst, 2),
            "Baseline": side(worst["baseline"], 2) if "baseline" in worst else None,
        }
        for worst in report["worst"]
    ]
    return _table("worst", "Worst utterances", rows)


def baseline_difference(report: Report) -> dict[str, Any]:
    """Among several runs the best was picked by its result, so its difference is the corrected one."""
    if "runs" not in report:
        return _paired(report["delta"], report["lead"])
    return _corrected(next(run for run in report["runs"] if run["difference"]))


def verdict(report: Report) -> str | None:
    if "delta" not in report:
        return None
    value, interval, p_value = baseline_difference(report).values()
    start = f"Difference from the baseline: {value:+.2f} points of {report['lead'].upper()}"
    if interval is None:
        return f"{start}, with no interval."
    finding = "better" if interval.high < 0 else "worse" if interval.low > 0 else "no clear difference"
    shown = _cell("p", p_value)
    return f"{start}, paired 95% interval {interval}, p{'' if shown[0] == '<' else '='}{shown}: {finding}."


def method(report: Report) -> list[str]:
    normalizers = "; ".join(f"{used['name']} (version {used['version']})" for used in report["normalizers"])
    lines = [
        f"Utterances: {report['utterances']:,}. Reference words: {report['ref_words']:,}. Normaliser: {normalizers}."
    ]
    if report["ci95"]:
        lines.append(
            f"Intervals resample {report['units']:,} {report['unit']}s {report['resamples']:,} times "
            f"(seed {report['seed']})."
        )
        if report["units"] < _VISIBLY_WIDENED_UNITS:
            lines.append(f"Before widening for the small sample, they are: {_percentiles(report)}.")
    return lines


def _percentiles(report: Report) -> str:
    key = f"{INTERVAL_KEYS[report['lead']]}_percentile"
    parts = (("", report, ""), ("baseline ", report.get("baseline"), ""), ("difference ", report.get("delta"), "+"))
    return ", ".join(f"{name}{Interval(part[key][0], part[key][1], sign)}" for name, part, sign in parts if part)


def _format_table(table: Table) -> str:
    rows = [table.columns, *table.text_rows()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in rows]
    return "\n".join(lines if table.title == "Result" else [table.title, *lines])


def format_report(report: Report) -> str:
    """The report for a terminal."""
    footer = "\n".join([*method(report), *(f"Note: {note}" for note in report["notes"])])
    blocks = []
    for table in result_tables(report):
        blocks += [_format_table(table), verdict(report) if table.key == "systems" else None]
    return "\n\n".join(filter(None, [*blocks, footer]))
