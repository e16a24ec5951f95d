"""A stage's checkpoints: `last.ckpt` to resume from, and `best.ckpt` by validation WER."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from tiny_audio.errors import UserError
from tiny_audio.files import atomic
from tiny_audio.training.module import SpeechModule, Validation

LAST, BEST = "last.ckpt", "best.ckpt"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes a copy in memory, then a temporary file that may be on another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            with atomic(Path(path)) as scratch, scratch.open("wb") as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Cannot write {path} at step {checkpoint['global_step']}: {error.__context__ or error}. "
                "The earlier checkpoint is whole: make room, then run again with resume=true."
            ) from None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # torch reports a damaged file with many types.
            raise UserError(f"{path} is damaged or is not a checkpoint ({type(error).__name__}).") from None


class Keeper(Callback):
    """Writes the checkpoints, and ends the stage at its last step or when validation has stopped improving."""

    def __init__(self, folder: Path, every_steps: int) -> None:
        self.folder, self.every_steps = folder, every_steps
        self.best: Validation | None = None

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.best) if self.best else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = Validation(**state_dict)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if (index + 1) % trainer.accumulate_grad_batches:
            return
        step, stage = trainer.global_step, module.stage
        if step >= stage.steps:
            trainer.should_stop = True  # Lightning then validates once more.
        # Where a validation is due, the checkpoint follows it: a resumed run would skip it.
        elif step % self.every_steps == 0 and step % stage.validate_every:
            module.require_finite(weights=True)
            trainer.save_checkpoint(self.folder / LAST, weights_only=False)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        assert isinstance(module, SpeechModule)
        if (latest := module.latest) is None:
            return
        improved = self.best is None or (latest.wer, latest.loss) < (self.best.wer, self.best.loss)
        if trainer.strategy.broadcast(improved):
            self.best = latest
            trainer.save_checkpoint(self.folder / BEST, weights_only=True)
        assert self.best is not None
        stage = module.stage
        if stage.patience and latest.step - self.best.step >= stage.patience * stage.validate_every:
            trainer.should_stop = True
        if not trainer.should_stop:
            trainer.save_checkpoint(self.folder / LAST, weights_only=False)
