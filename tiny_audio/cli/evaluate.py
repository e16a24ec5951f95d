"""`tiny-audio evaluate`."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig

from tiny_audio.cli import config
from tiny_audio.cli.config import Config
from tiny_audio.errors import UserError
from tiny_audio.ranks import environment_rank
from tiny_audio.training.tracking import wandb_enabled

if TYPE_CHECKING:
    from tiny_audio.inference.evaluation import Evaluation

logger = logging.getLogger(__name__)


def main(arguments: list[str]) -> None:
    trials = _compose(arguments)
    if not trials:
        return
    if environment_rank()[1] > 1 and any(settings["output_dir"] is None for settings in trials.values()):
        raise UserError("Ranks meet in their output folder. Give them one that all can reach, with output_dir=DIR.")
    evaluations = {label: _plan(settings, label) for label, settings in trials.items()}

    from tiny_audio.inference.recognizers import load_recognizer
    from tiny_audio.scoring.report import format_report

    # Trials that differ only in their data share one model.
    load = lru_cache(1)(load_recognizer)
    root = lru_cache(lambda chosen: config.output_dir(chosen, "evaluate"))
    reports = {}
    for label, settings in trials.items():
        folder = root(settings["output_dir"]) / label
        if report := _run(evaluations[label], settings, folder, load):
            reports[label] = report
            print(f"== {label}\n{format_report(report)}\n" if label else format_report(report), flush=True)
    if len(reports) == len(trials) == len({str(settings["data"]) for settings in trials.values()}) > 1:
        print(_summary(reports))


def _compose(arguments: list[str]) -> dict[str, Config]:
    """Each trial's settings, under the name of its subfolder; one trial has the name ""."""
    trials: list[tuple[set[str], Config]] = []
    arguments = [re.sub(r"^data=\[(.*)\]$", r"data=\1", argument) for argument in arguments]
    if any(re.fullmatch(r"data=.*,.*", argument) for argument in arguments):
        arguments.insert(0, "--multirun")
    config.run("evaluate", lambda found: trials.append((set(HydraConfig.get().overrides.task), found)), arguments)
    labelled = {}
    for overrides, settings in trials:
        own = sorted(overrides - set.intersection(*(others for others, _ in trials)))
        labelled[re.sub(r"[^\w.-]+", "-", "_".join(own).replace("data=", ""))] = settings
    if len(labelled) < len(trials):
        raise UserError("Two of these runs would have the same name. Give each data set or value once.")
    return labelled


def _plan(settings: Config, label: str) -> Evaluation:
    """Check all that can be checked without a model, so that the last of several runs cannot fail hours later."""
    from tiny_audio.inference.chunking import ChunkOptions
    from tiny_audio.inference.evalset import open_evalset
    from tiny_audio.inference.evaluation import Evaluation
    from tiny_audio.scoring.comparison import ScoreOptions

    settings["wandb"] = wandb_enabled(settings["wandb"])
    settings["chunking"] = ChunkOptions(**{k: v for k, v in settings["chunking"].items() if v is not None})
    settings["model"] = _latest_export() if settings["model"] is None else str(settings["model"])
    baseline = None if settings["baseline"] is None else Path(str(settings["baseline"])).expanduser()
    if baseline and (baseline / label).is_dir():
        baseline /= label
    evalset = open_evalset(**{key: value for key, value in settings["data"].items() if key != "lead_in_s"})
    return Evaluation(evalset, baseline, ScoreOptions(**settings["scoring"]))


def _latest_export() -> str:
    from tiny_audio.model.export import DESCRIPTION

    exports = [path for path in config.OUTPUTS.rglob(DESCRIPTION) if not path.parent.name.startswith(".")]
    if not exports:
        raise UserError(f"There is no export under {config.OUTPUTS}/. Train one first, or name one with model=M.")
    latest = max(exports, key=lambda path: path.stat().st_mtime).parent
    logger.info("Using the latest export: %s", latest)
    return str(latest)


def _run(evaluation: Evaluation, settings: Config, folder: Path, load: Callable[..., Any]) -> dict[str, Any] | None:
    """The report, unless another rank gives it."""
    from tiny_audio.hardware import pick_device, pick_dtype
    from tiny_audio.inference.journal import Journal
    from tiny_audio.inference.recognizers import find_model, fingerprint
    from tiny_audio.inference.transcriber import Transcriber

    rank, world_size = environment_rank()
    device = pick_device(settings["device"])
    model, data = find_model(settings["model"]), settings["data"]
    groups = {"data": data, "decoding": settings["decoding"], "chunking": asdict(settings["chunking"])}
    decisive = {f"{group}.{key}": value for group, values in groups.items() for key, value in values.items()}
    decisive |= {"weights": fingerprint(model), "precision": str(pick_dtype(device, settings["precision"]))}
    journal = Journal(folder, decisive | {"clips": evaluation.evalset.fingerprint()})
    if journal.was_finished:
        return None if rank else evaluation.stored_report(folder)

    recognizer = load(model, settings["device"], settings["precision"], **settings["decoding"])
    transcriber = Transcriber(recognizer, settings["chunking"], data["lead_in_s"], settings["batch_s"])
    if not rank:
        resumed = f", after the {len(journal.earlier_ids)} clips already there" if journal.earlier_ids else ""
        logger.info("Writing to %s%s", folder, resumed)
    run = {"model": settings["model"], "data": data["path"], "settings": journal.settings}
    report = evaluation.run(transcriber, journal, run, rank, world_size)
    if report and settings["wandb"]:
        _log_to_wandb(report, folder)
    return report


def _log_to_wandb(report: dict[str, Any], folder: Path) -> None:
    import wandb

    from tiny_audio.scoring.report import log_to_wandb

    project = os.environ.get("WANDB_PROJECT", "tiny_audio")
    with wandb.init(project=project, dir=folder, name=folder.name, job_type="evaluate", config=report["run"]) as run:
        log_to_wandb(report, run)


def _summary(reports: dict[str, dict[str, Any]]) -> str:
    """The plain mean over sets is the Open ASR Leaderboard's headline."""
    rates = {label: report["wer"] for label, report in reports.items()}
    rates["mean"] = mean(rates.values())
    width = max(map(len, rates))
    return "\n".join([f"{'':<{width}}   WER %", *(f"{label:<{width}}  {wer:6.2f}" for label, wer in rates.items())])
