"""What a run shows and logs as it goes."""

import logging
import sys
from typing import Any

from lightning import Callback, Trainer
from tqdm import tqdm

from tiny_audio.training.module import Validation

# Below this many nats a token, the right audio is hardly more use to the decoder than the wrong one.
LISTENING_GAP = 0.1

logger = logging.getLogger(__name__)


def ignores_audio(validation: Validation) -> bool:
    return validation.audio_gap is not None and validation.audio_gap < LISTENING_GAP


class Progress(Callback):
    """A bar on standard error, and metrics at steps that count on from the earlier stages'."""

    def __init__(self, first_step: int, every_steps: int) -> None:
        self.first_step, self.every_steps = first_step, every_steps
        self.loss: Any = 0.0
        self.batches = 0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.bar = tqdm(
            desc=module.stage.name,
            total=module.stage.steps,
            initial=trainer.global_step,
            unit="step",
            mininterval=0.5 if sys.stderr.isatty() else 30,
            disable=not trainer.is_global_zero,
        )

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self.loss += outputs["loss"].detach()
        if (index + 1) % trainer.accumulate_grad_batches:
            return
        self.batches += 1
        if trainer.global_step % self.every_steps == 0 or trainer.global_step >= module.stage.steps:
            module.require_finite(weights=False)
            loss = float(trainer.strategy.reduce(self.loss)) / self.batches
            self.loss, self.batches = 0.0, 0
            metrics = {f"train/{module.stage.name}_loss": loss, "train/lr": trainer.optimizers[0].param_groups[0]["lr"]}
            self._log(trainer, metrics | {f"hours/{name}": hours for name, hours in batch.hours.items()})
            self.bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self.bar.update()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if (result := module.latest) is None or not trainer.is_global_zero:
            return
        metrics = {"val/wer": result.wer, "val/loss": result.loss}
        summary = f"{module.stage.name} step {result.step}: validation WER {result.wer:.2f}%, loss {result.loss:.3f}"
        if result.audio_gap is not None:
            metrics["val/audio_gap"] = result.audio_gap
            summary += f", {result.audio_gap:+.3f} with another clip's audio"
        self._log(trainer, metrics)
        lines = [summary, *(f"  said:  {said[:100]}\n  heard: {heard[:100]}" for said, heard in result.transcripts)]
        if ignores_audio(result):
            lines.append("  The model is ignoring its audio so far.")
        with tqdm.external_write_mode(sys.stderr):
            logger.info("\n".join(lines))
        for each in trainer.loggers:
            if hasattr(each, "log_text"):
                step = self.first_step + trainer.global_step
                each.log_text("val/transcripts", ["reference", "hypothesis"], result.transcripts, step=step)

    def _log(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        for each in trainer.loggers:
            each.log_metrics(metrics, self.first_step + trainer.global_step)
            each.save()

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
