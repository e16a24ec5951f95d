"""`tiny-audio train`: conf/train.yaml to a training run."""

import logging
import os
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from tiny_audio import hub
from tiny_audio.cli import config as hydra_cli
from tiny_audio.cli.config import Config
from tiny_audio.errors import UserError
from tiny_audio.ranks import environment_rank, local_rank
from tiny_audio.training.folder import check_folder, claim_folder, recipe_hash
from tiny_audio.training.tracking import training_loggers, wandb_enabled

if TYPE_CHECKING:
    from tiny_audio.training.run import Run
    from tiny_audio.training.stage import Stage

logger = logging.getLogger(__name__)


def main(arguments: list[str]) -> None:
    hydra_cli.run("train", train, arguments)


def train(config: Config) -> None:
    first = environment_rank()[0] == 0 and local_rank() == 0 and os.environ.get("NODE_RANK", "0") == "0"
    folder, use_wandb = _folder(config), wandb_enabled(config["wandb"])
    if first:
        check_folder(folder, config)
    if config["resume"] and (folder / "model").is_dir():
        print(f"This run has finished.\nModel: {folder / 'model'}")
        return
    run = build_run(config, folder)
    with ExitStack() as stack:
        loggers = []
        if first:
            stack.enter_context(claim_folder(folder, config, run.corpus.index.fingerprint()))
            loggers = stack.enter_context(training_loggers(folder, config, use_wandb))
            hours = run.corpus.index.duration_s[run.corpus.training].sum() / 3600
            logger.info(
                "Training on %d clips (%.1f h), validating on %d; %s in %s; writing to %s",
                *(len(run.corpus.training), hours, len(run.corpus.validation)),
                *(run.machine.device, str(run.machine.dtype).removeprefix("torch."), folder),
            )
        description = {"recipe": recipe_hash(config), "init": config["init"]}
        run.fit(loggers)
        if first:
            best = run.export(description | {"data": config["data"]["path"]}, loggers)
            print(f"Validation WER: {best.wer:.2f}%\nModel: {folder / 'model'}")


def build_run(config: Config, folder: Path) -> Run:
    """Check the settings first, then fetch the decoder, then read the shards: the cheapest failure comes first."""
    from tiny_audio.audio.augment import Augmenter
    from tiny_audio.data.datamodule import Corpus
    from tiny_audio.frontends import restore_frontend
    from tiny_audio.hardware import keep_freed_memory, pick_device, pick_dtype
    from tiny_audio.inference.decoding import DecodeOptions
    from tiny_audio.training import origin
    from tiny_audio.training.optimiser import Optimiser
    from tiny_audio.training.run import Machine, Run
    from tiny_audio.training.stage import Lora

    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    keep_freed_memory()
    trainer, data = dict(config["trainer"]), dict(config["data"])
    device, stages = pick_device(trainer.pop("device")), _stages(config["stages"], trainer.pop("max_steps"))
    machine = Machine(device, pick_dtype(device, trainer.pop("precision")), **trainer)
    # A search writes only what the CTC head hears, and a tag makes no sound.
    decoding = DecodeOptions(**config["decoding"] | ({"mode": "greedy"} if data["tags"] else {}))
    decoder = None if config["init"] else str(config["decoder"]["name"])
    if decoder:
        hub.fetch_model(decoder)
    augment = data.pop("augment")
    corpus = Corpus(**data, augment=Augmenter(**augment) if augment is not None else None)
    frontend = cache(
        lambda: restore_frontend(corpus.index.spec, config["trainer"]["device"], config["trainer"]["precision"])
    )

    def listen(waveforms: Any) -> Any:
        return frontend().encode(waveforms)

    if decoder is None:
        start = origin.from_export(str(config["init"]), corpus)
    else:
        start = origin.new_model(decoder, config["projector"], config["prompt"], corpus, listen, config["seed"])
    if not (stages := [stage for stage in stages if stage.runs_decoder or start.has_ctc_head]):
        raise UserError("No stage has any steps for this model. Set stages.projector.steps, for one.")
    if decoder and start.has_ctc_head and not any(stage.lr.get("encoder") for stage in stages):
        raise UserError("No stage trains the CTC head, so it would stay random. Set stages.ctc.steps, or init=RUN.")
    optimiser, lora = Optimiser(**config["optim"]), Lora(**config["lora"])
    return Run(folder, start, corpus, listen, stages, optimiser, lora, decoding, machine, config["seed"])


def _stages(settings: Config, max_steps: int | None) -> list[Stage]:
    from tiny_audio.model.encoder import Noise
    from tiny_audio.training.stage import Stage

    if max_steps is not None and not (type(max_steps) is int and max_steps > 0):
        raise UserError(f"trainer.max_steps={max_steps} must be a whole number above 0, or null.")
    stages = []
    for name, stage in settings.items():
        steps = stage["steps"] if max_steps is None else min(stage["steps"], max_steps)
        stages.append(Stage(name, **stage | {"steps": steps, "noise": Noise(**stage["noise"])}))
    return [stage for stage in stages if stage.steps]


def _folder(config: Config) -> Path:
    """The run's folder. Each trial of a sweep gets its own, and all ranks of a run share one."""
    chosen, hydra = config["output_dir"], HydraConfig.get()
    parallel, multirun = config["trainer"]["strategy"] != "single", hydra.mode == RunMode.MULTIRUN
    if chosen is None and (config["resume"] or environment_rank()[1] > 1):
        raise UserError("Give output_dir=DIR: resuming needs the earlier run's folder, and ranks need one to share.")
    if parallel and multirun:
        raise UserError("--multirun trains on one device. For several, start each trial as its own command.")
    if not parallel and environment_rank()[1] > 1:
        raise UserError("This is one of several processes, which would each train alone. Add trainer=ddp.")
    folder = hydra_cli.output_dir(chosen, "train")
    if chosen is None:
        sys.argv.append(f"output_dir={folder}")
    elif multirun:
        folder /= str(hydra.job.num)
    if "WANDB_SWEEP_ID" in os.environ and "WANDB_RUN_ID" in os.environ and not config["resume"]:
        folder /= os.environ["WANDB_RUN_ID"]
    return folder
