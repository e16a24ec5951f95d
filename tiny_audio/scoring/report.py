"""The one scorer behind `tiny-audio score` and evaluation: transcripts in, a report out."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tiny_audio.files import atomic
from tiny_audio.scoring.bootstrap import MIN_UNITS
from tiny_audio.scoring.comparison import Comparison, ScoreOptions
from tiny_audio.scoring.examples import commonest_confusions, worst_utterances
from tiny_audio.scoring.normalizers import normalizer_version
from tiny_audio.scoring.page import render_page
from tiny_audio.scoring.ranking import rank_runs, summarise_seeds
from tiny_audio.scoring.tables import Report, confusion_table, format_report, result_tables, worst_table
from tiny_audio.scoring.transcripts import HYPOTHESES, Transcripts, read_rows, read_transcripts

__all__ = ["build_report", "format_report", "log_to_wandb", "score_run", "write_report"]


def score_run(folder: Path, *, baseline: Path | None = None, run: dict[str, Any], **options: Any) -> Report:
    """Score an evaluation's `hypotheses.jsonl` and write the report beside it. `options` are ScoreOptions' fields."""
    ours = Transcripts(str(folder), read_rows(folder / HYPOTHESES), run)
    report = build_report(ours, [ours], read_transcripts(baseline) if baseline else None, ScoreOptions(**options))
    write_report(report, folder)
    return report


def build_report(
    references: Transcripts, runs: Sequence[Transcripts], baseline: Transcripts | None, options: ScoreOptions
) -> Report:
    """With several runs, the top level describes the best, and `runs` ranks them all."""
    comparison = Comparison(references, [*runs, baseline] if baseline else runs, options)
    lead = comparison.lead()
    ranked = sorted(comparison.systems[: len(runs)], key=lambda system: int(system.counts.errors(lead).sum()))
    best, other = ranked[0], comparison.systems[-1] if baseline else None
    report = comparison.summary(best)
    if other:
        report |= {"baseline": comparison.summary(other), "delta": comparison.rates(best, other)}
    if len(runs) > 1:
        report["runs"] = rank_runs(comparison, ranked, other)
        report["recipes"] = summarise_seeds(report["runs"], lead)
    used = Counter(comparison.references.normalizers).most_common()
    report |= {
        "lead": lead,
        "unit": comparison.units.kind,
        "units": len(comparison.units),
        "resamples": options.resamples,
        "seed": options.seed,
        "normalizers": [{"name": name, "version": normalizer_version(name), "utterances": n} for name, n in used],
        "breakdowns": comparison.breakdowns(best, other),
        "confusions": commonest_confusions(best, other),
        "worst": worst_utterances(comparison, best, other),
    }
    return report | {"notes": _method_notes(report, comparison) + _system_notes(report)}


def _method_notes(report: Report, comparison: Comparison) -> list[str]:
    unit = report["unit"]
    if report["ci95"] is None:
        notes = [f"No interval: that takes at least {MIN_UNITS} {unit}s with words in their references."]
    else:
        notes = list(comparison.units.notes)
        if report["ci95"][0] == report["ci95"][1]:
            notes.append(f"Every {unit} has the same rate, so the interval has no width. That is not certainty.")
    if report["empty_references"]:
        notes.append(f"Empty references: {report['empty_references']:,}. Words heard in them count as insertions.")
    if unspaced := int(comparison.references.unspaced.sum()):
        notes.append(f"Utterances written without spaces: {unspaced:,}. Read CER for those; WER means little.")
    return notes


def _system_notes(report: Report) -> list[str]:
    systems = report.get("runs") or list(filter(None, (report, report.get("baseline"))))
    holders: dict[str, list[str]] = {}
    for system in systems:
        notes = list(map(str, system["run"].get("notes") or []))
        if system["failed_decodes"]:
            notes.append(f"Failed decodes: {system['failed_decodes']:,}. All their words count as deletions.")
        if system["runaways"]:
            notes.append(f"Chunks stopped at the length bound, as repetition loops are: {system['runaways']:,}.")
        for note in notes:
            holders.setdefault(note, []).append(system["name"])
    return [note if len(names) == len(systems) else f"{', '.join(names)}: {note}" for note, names in holders.items()]


def write_report(report: Report, folder: Path) -> None:
    files = {
        "report.json": json.dumps(report, indent=1, ensure_ascii=False, default=str) + "\n",
        "report.html": render_page(report),
    }
    for name, text in files.items():
        with atomic(folder / name) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def log_to_wandb(report: Report, wandb_run: Any) -> None:
    """The report's figures, tables and page, under `eval/`."""
    import wandb

    logged: dict[str, Any] = {"report": wandb.Html(render_page(report), inject=False)}
    for part, figures in (("", report), ("baseline/", report.get("baseline", {})), ("delta/", report.get("delta", {}))):
        for key, value in figures.items():
            if isinstance(value, int | float):
                logged[part + key] = value
            elif key.endswith("ci95") and value:
                logged[f"{part}{key}_low"], logged[f"{part}{key}_high"] = value
    for table in (*result_tables(report), confusion_table(report), worst_table(report)):
        rows = [[str(cell) if isinstance(cell, tuple) else cell for cell in row] for row in table.rows]
        logged[f"tables/{table.key}"] = wandb.Table(columns=table.columns, data=rows, allow_mixed_types=True)
    wandb_run.log({f"eval/{key}": value for key, value in logged.items()})
