"""`tiny-audio score`: a report from text files. It loads no model."""

import argparse
import json
import logging
from pathlib import Path

from tiny_audio.errors import UserError
from tiny_audio.scoring.comparison import ScoreOptions
from tiny_audio.scoring.normalizers import NORMALIZERS
from tiny_audio.scoring.report import build_report, format_report, write_report
from tiny_audio.scoring.transcripts import HYPOTHESES, Transcripts, read_transcripts
from tiny_audio.scoring.units import UNITS

logger = logging.getLogger(__name__)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tiny-audio score",
        usage="%(prog)s [REF] HYP [HYP ...] [options]",
        description="Error rates with bootstrap intervals. Several HYPs are ranked. "
        "Evaluations carry their references, so they need no REF.",
    )
    add, defaults = parser.add_argument, ScoreOptions()
    add(
        "paths",
        nargs="+",
        type=Path,
        metavar="REF, HYP",
        help="JSON Lines, TSV, Kaldi text, trn or an evaluation folder",
    )
    add("--baseline", type=Path, metavar="HYP", help="give paired differences from this system")
    add("--normalizer", default=defaults.normalizer, choices=["auto", *NORMALIZERS], help="auto follows the language")
    add(
        "--unit",
        default=defaults.unit,
        choices=UNITS,
        help="what to resample; an unnamed speaker is the id's first field",
    )
    add("--resamples", type=int, default=defaults.resamples, metavar="N", help="default: %(default)s")
    add("--seed", type=int, default=defaults.seed, metavar="N", help="default: %(default)s")
    add("--json", action="store_true", help="print the report as JSON")
    add("--output-dir", type=Path, metavar="DIR", help="also write report.json and report.html there")
    return parser


def _references_and_runs(paths: list[Path]) -> tuple[Transcripts, list[Transcripts]]:
    """The first path is only REF, unless it is an evaluation: a folder, or a file when all carry references."""
    files = {path: read_transcripts(path) for path in dict.fromkeys(paths)}
    first, *rest = (files[path] for path in paths)
    if paths[0].is_dir() or (first.has("hypothesis") and all(file.has("reference") for file in files.values())):
        return first, list(files.values())
    if not rest:
        raise UserError(f"{first.name} does not hold both references and hypotheses. Use: tiny-audio score REF HYP")
    return first, [files[path] for path in dict.fromkeys(paths[1:])]


def _protect_evaluation(folder: Path, runs: list[Transcripts]) -> None:
    """An evaluation's report.json is the only record of its model and seed, so other runs must not replace it."""
    own = {folder.resolve(), (folder / HYPOTHESES).resolve()}
    if (folder / HYPOTHESES).exists() and any(Path(run.name).resolve() not in own for run in runs):
        raise UserError(f"--output-dir {folder} holds an evaluation, whose report would be lost. Name another folder.")


def main(arguments: list[str]) -> None:
    given = _parser().parse_intermixed_args(arguments)
    options = ScoreOptions(given.normalizer, given.unit, given.resamples, given.seed)
    references, runs = _references_and_runs(given.paths)
    baseline = read_transcripts(given.baseline) if given.baseline else None
    if baseline:  # A pattern such as outputs/* takes in the baseline too.
        runs = [run for run in runs if run.name != baseline.name] or runs
    if given.output_dir:
        _protect_evaluation(given.output_dir, runs)
    report = build_report(references, runs, baseline, options)
    if given.output_dir:
        report.get("run", {}).pop("scoring", None)  # The evaluation's own scoring settings no longer describe it.
        write_report(report, given.output_dir)
        logger.info("Wrote %s and report.json", given.output_dir / "report.html")
    print(json.dumps(report, indent=1) if given.json else format_report(report))
