"""A training run: its stages in order, then the export.

Each stage is one `Trainer.fit` on a model built afresh from the origin and the earlier stages' best weights. A resumed
run therefore starts every stage from exactly what an uninterrupted one does.
"""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import environments
from lightning.pytorch.strategies import DDPStrategy, FSDPStrategy, Strategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.distributed.fsdp import MixedPrecision

from tiny_audio.data.datamodule import Corpus, ShardDataModule
from tiny_audio.errors import UserError
from tiny_audio.files import atomic
from tiny_audio.frozen import pack_layers
from tiny_audio.hardware import has_compiler, has_varlen_attention
from tiny_audio.inference.decoding import DecodeOptions
from tiny_audio.model.export import Export, save_export
from tiny_audio.model.speech_lm import SpeechLM
from tiny_audio.model.spelling import token_ids
from tiny_audio.model.stepper import recordable
from tiny_audio.model.training_pass import TrainingPass
from tiny_audio.ranks import environment_rank
from tiny_audio.training.checkpoints import BEST, LAST, AtomicCheckpointIO, Keeper
from tiny_audio.training.module import Listener, SpeechModule, Validation, learned_weights
from tiny_audio.training.optimiser import Optimiser
from tiny_audio.training.origin import Origin
from tiny_audio.training.progress import Progress, ignores_audio
from tiny_audio.training.stage import Lora, Stage

RESULT = "result.json"
# Fewer steps would not win back the time that compiling takes.
COMPILE_FROM_STEPS = 1000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Machine:
    """conf/trainer describes the fields."""

    device: torch.device
    dtype: torch.dtype
    strategy: str
    compile: bool | str
    devices: int | str
    num_nodes: int
    accumulate: int
    checkpoint_every: int
    log_every: int
    graphs: bool = False

    def __post_init__(self) -> None:
        if self.strategy not in ("single", "ddp", "fsdp"):
            raise UserError(f"trainer.strategy={self.strategy} is not one of single, ddp and fsdp.")
        if self.compile not in ("auto", True, False):
            raise UserError(f"trainer.compile={self.compile} is not one of auto, true and false.")
        if self.strategy == "fsdp" and self.device.type != "cuda":
            raise UserError("trainer=fsdp needs GPUs. Use trainer=ddp for several CPU processes.")
        if self.strategy == "single" and (self.devices, self.num_nodes) != (1, 1):
            raise UserError("Several devices or nodes need trainer=ddp or trainer=fsdp.")
        most = torch.cuda.device_count() if self.device.type == "cuda" else 1024
        if self.devices != "auto" and self.devices not in range(1, most + 1):
            raise UserError(f"trainer.devices={self.devices} must be auto, or a number from 1 to {most}.")
        for name in ("num_nodes", "accumulate", "checkpoint_every", "log_every"):
            if not getattr(self, name):
                raise UserError(f"trainer.{name} must be above 0.")

    def speed_up(self, model: SpeechLM, stage: Stage) -> None:
        if self.device.type == "cpu":
            pack_layers(model.decoder)
        if has_varlen_attention(self.device) and self.dtype == torch.bfloat16 and self.strategy != "fsdp":
            pays = stage.steps >= COMPILE_FROM_STEPS and recordable(model.decoder) and has_compiler()
            if pays if self.compile == "auto" else self.compile:
                model.decoder.compile_layers()
            if self.graphs and recordable(model.decoder):
                model.training_pass = TrainingPass(model.decoder)

    def lightning_strategy(self, model: SpeechLM) -> Strategy | str:
        if self.strategy == "ddp":
            return DDPStrategy(broadcast_buffers=False, gradient_as_bucket_view=True)
        if self.strategy == "fsdp":
            # Lightning's default would round the buffers too, among them the rotary frequencies.
            types = MixedPrecision(param_dtype=self.dtype, reduce_dtype=torch.float32)
            return FSDPStrategy(auto_wrap_policy=model.decoder.layer_classes(), mixed_precision=types)
        return "auto"


def _cluster() -> environments.ClusterEnvironment:
    """Lightning would take any batch job for an `srun`, and its requeueing knows nothing of stages."""
    if environments.TorchElasticEnvironment.detect():
        return environments.TorchElasticEnvironment()
    if "SLURM_PROCID" in os.environ and environment_rank()[1] > 1:
        return environments.SLURMEnvironment(auto_requeue=False)
    return environments.LightningEnvironment()


@dataclass(frozen=True)
class Run:
    folder: Path
    origin: Origin
    corpus: Corpus
    listen: Listener
    stages: Sequence[Stage]
    optimiser: Optimiser
    lora: Lora
    decoding: DecodeOptions
    machine: Machine
    seed: int

    def __post_init__(self) -> None:
        """Refuse now what would otherwise fail only once an earlier stage had been trained."""
        if self.decoding.mode == "ctc" and not self.origin.has_ctc_head:
            raise UserError("decoding.mode=ctc needs a CTC head. Add projector.ctc_head=true.")
        named = [] if self.lora.targets == "all-linear" else self.lora.targets
        if not self.lora.rank or isinstance(named, str) or not set(named) <= self.origin.layer_names:
            raise UserError(
                f"lora.rank={self.lora.rank} must be above 0, and lora.targets={self.lora.targets} must be all-linear "
                f"or a list of this decoder's layers: {', '.join(sorted(self.origin.layer_names))}."
            )

    def fit(self, loggers: Sequence[Logger]) -> None:
        """Train the stages that have not finished."""
        for number, stage in enumerate(self.stages):
            if not (self._checkpoints(stage) / RESULT).exists():
                self._fit(number, stage, loggers)

    def _checkpoints(self, stage: Stage) -> Path:
        return self.folder / "checkpoints" / stage.name

    def _model_after(self, stages: Sequence[Stage]) -> SpeechLM:
        model = self.origin.build()
        for stage in stages:
            weights = learned_weights(AtomicCheckpointIO().load_checkpoint(self._checkpoints(stage) / BEST))
            adapters = self.lora.attach(model, stage)
            if strays := model.load_state_dict(weights, strict=False).unexpected_keys:
                raise UserError(f"{self._checkpoints(stage) / BEST} is of another model: it has {strays[0]}.")
            if adapters is not None:
                adapters.merge_and_unload()
        return model

    def _fit(self, number: int, stage: Stage, loggers: Sequence[Logger]) -> None:
        machine, folder, seed = self.machine, self._checkpoints(stage), (self.seed, number)
        model, keeper = self._model_after(self.stages[:number]), Keeper(folder, machine.checkpoint_every)
        torch.manual_seed(self.seed)
        self.lora.attach(model, stage)
        module = SpeechModule(model, stage, self.optimiser, self._decoding(stage), seed, self.listen)
        if machine.strategy != "fsdp":  # It flattens a layer's weights into one tensor of one type.
            for weight in model.decoder.parameters():
                weight.data = weight.data if weight.requires_grad else weight.data.to(machine.dtype)
        machine.speed_up(model, stage)
        one_gpu = machine.strategy == "single" and machine.device.index is not None
        trainer = Trainer(
            accelerator=machine.device.type,
            devices=[machine.device.index] if one_gpu else machine.devices,
            num_nodes=machine.num_nodes,
            strategy=machine.lightning_strategy(model),
            precision="bf16-mixed" if machine.dtype == torch.bfloat16 else "32-true",
            accumulate_grad_batches=machine.accumulate,
            max_steps=stage.steps,
            val_check_interval=stage.validate_every * machine.accumulate,
            check_val_every_n_epoch=None,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
            logger=list(loggers) or False,
            callbacks=[Progress(sum(earlier.steps for earlier in self.stages[:number]), machine.log_every), keeper],
            plugins=[AtomicCheckpointIO(), _cluster()],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            inference_mode=False,
            default_root_dir=self.folder,
        )
        data = ShardDataModule(self.corpus, partial(token_ids, model.decoder.tokenizer), stage.batch_s, seed)
        try:
            trainer.fit(module, datamodule=data, ckpt_path=folder / LAST if (folder / LAST).exists() else None)
        except SIGTERMException:  # Left alone, it exits as if the run had succeeded.
            raise UserError(f"Stopped by SIGTERM. Continue with resume=true output_dir={self.folder}") from None
        finally:
            model.training_pass = None  # Its memory would wait for the garbage collector.
        if trainer.is_global_zero:
            with atomic(folder / RESULT) as scratch:
                scratch.write_text(json.dumps(keeper.state_dict()))
        trainer.strategy.barrier()

    def _decoding(self, stage: Stage) -> DecodeOptions:
        return self.decoding if stage.runs_decoder else replace(self.decoding, mode="ctc")

    def export(self, description: dict[str, Any], loggers: Sequence[Logger]) -> Validation:
        """The best checkpoint by WER among the stages that ran the decoder, if any did."""
        results = [Validation(**json.loads((self._checkpoints(s) / RESULT).read_bytes())) for s in self.stages]
        ranks = [(not s.runs_decoder, r.wer, r.loss) for s, r in zip(self.stages, results, strict=True)]
        number = ranks.index(min(ranks))
        stage, best, index = self.stages[number], results[number], self.corpus.index
        seen = index.seen(self.corpus.training)
        training = description | {
            "seed": self.seed,
            "decoder": self.origin.decoder_name,
            "hours": round(float(index.duration_s[self.corpus.training].sum()) / 3600, 3),
            "languages": sorted(set(index.languages) - {"und"}),
            "validation": {"stage": stage.name} | {k: v for k, v in asdict(best).items() if k != "transcripts"},
            "ignores_audio": ignores_audio(best),
        }
        model, decoding = self._model_after(self.stages[: number + 1]), asdict(self._decoding(stage))
        save_export(Export(model, decoding, training, seen | (self.origin.seen or seen)), self.folder / "model")
        for each in loggers:  # A sweep ranks trials by the last value.
            each.log_metrics({"val/wer": best.wer}, sum(stage.steps for stage in self.stages) + 1)
            each.save()
        if ignores_audio(best):
            logger.warning("This model ignores its audio. It needs more speech or more steps, or projector=ctc.")
        return best
