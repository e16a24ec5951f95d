"""The LightningModule: one stage's loss, optimiser and validation."""

import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.strategies import FSDPStrategy
from torch import Tensor

from tiny_audio.data.datamodule import Batch, Example
from tiny_audio.errors import UserError
from tiny_audio.inference.decoding import DecodeOptions, Decoder
from tiny_audio.model.ctc_loss import ctc_loss
from tiny_audio.model.encoder import Encoded
from tiny_audio.model.speech_lm import SpeechLM
from tiny_audio.model.spelling import spell
from tiny_audio.records import Frames, Waveform
from tiny_audio.scoring.counts import word_error_rate
from tiny_audio.training.optimiser import Optimiser
from tiny_audio.training.stage import Stage, unfreeze

CHECKPOINT_VERSION = 1

Listener = Callable[[Sequence[Waveform]], list[Frames]]


@dataclass(frozen=True)
class Validation:
    step: int
    wer: float
    loss: float
    audio_gap: float | None
    """How much worse the loss is with another clip's audio. Near zero, the decoder is not listening."""
    transcripts: list[list[str]]
    """A few references, each with its hypothesis."""


class SpeechModule(LightningModule):
    def __init__(
        self,
        model: SpeechLM,
        stage: Stage,
        optimiser: Optimiser,
        decoding: DecodeOptions,
        seed: Sequence[int],
        listen: Listener,
    ) -> None:
        super().__init__()
        self.model, self.stage, self.optimiser, self.decoding = model, stage, optimiser, decoding
        self.seed, self.listen = seed, listen
        self.parts = unfreeze(model, stage)
        self.learning = {name for name, parameter in self.named_parameters() if parameter.requires_grad}
        self.strict_loading = False
        # Noted now, because FSDP flattens every weight before the optimiser is built.
        self.matrices = {parameter for parameter in self.parameters() if parameter.ndim > 1}
        self.latest: Validation | None = None
        self.first_bad_step = torch.tensor(torch.inf)
        model.projector.encoder.noise = stage.noise
        model.train()

    def on_train_start(self) -> None:
        if self.trainer.world_size > 1:  # Lightning's handler broadcasts, which can hang amid another collective.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def configure_optimizers(self) -> Any:
        encoder = self.model.projector.encoder
        hidden = {*encoder.input.parameters(), *encoder.blocks.parameters()} if encoder.head else set()
        dtype = torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32
        return self.optimiser.build(self.parts, self.matrices, hidden, self.stage, dtype)

    def configure_gradient_clipping(self, optimizer: Any, *_: Any, **__: Any) -> None:
        if isinstance(self.trainer.strategy, FSDPStrategy):
            self.trainer.strategy.model.clip_grad_norm_(self.optimiser.clip_norm)  # type: ignore[union-attr,operator]
        else:
            parameters = [parameter for part in self.parts.values() for parameter in part]
            torch.nn.utils.clip_grad_norm_(parameters, self.optimiser.clip_norm, foreach=True)

    def training_step(self, batch: Batch | UserError, index: int) -> Tensor:
        if isinstance(batch, UserError):
            raise batch
        accumulate = self.trainer.accumulate_grad_batches
        # Seeded by the step, so a resumed run draws the same noise with no generator state to restore.
        place = [*self.seed, self.global_step, index % accumulate, self.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        model, examples = self.model, batch.examples
        encoded, loss = model.encode(self._frames(examples)), torch.zeros((), device=self.device)
        if "encoder" in self.parts and self.stage.ctc_weight:
            loss = loss + self.stage.ctc_weight * self._ctc_loss(encoded, examples) / batch.step_chars
        if self.stage.runs_decoder:
            loss = loss + model.loss(model.projector(encoded), [e.tokens for e in examples]) / batch.step_tokens
        bad_step = torch.where(loss.detach().isfinite(), torch.inf, self.global_step + 1)
        self.first_bad_step = torch.minimum(self.first_bad_step, bad_step)
        # Lightning averages over ranks and accumulation, and each share is already divided by the step's total.
        return loss * (accumulate * self.trainer.world_size)

    def require_finite(self, weights: bool) -> None:
        """Stop if a loss so far, or with `weights` a weight, is not finite. It waits for the GPU."""
        step = self.first_bad_step.item()
        if weights and not all(parameter.isfinite().all() for part in self.parts.values() for parameter in part):
            step = min(step, self.global_step)
        if step < np.inf:
            raise UserError(
                f"The loss or the weights stopped being finite at step {step:.0f} of stage {self.stage.name}. "
                f"Any checkpoint is from before that. Lower stages.{self.stage.name}.lr."
            )

    @torch.compiler.set_stance("force_eager")
    def validation_step(self, batch: Batch, index: int) -> None:
        self.require_finite(weights=True)
        examples = sorted(batch.examples, key=lambda example: example.utterance.duration_s or 0)
        clips, decoder = self._frames(examples), Decoder(self.model, self.decoding)
        references, texts = [e.text for e in examples], [hypothesis.text for hypothesis in decoder.decode(clips)]
        wer = word_error_rate(references, texts, [example.utterance.language for example in examples])
        loss, gap = self._mean_loss(clips, examples, decoder.mask_below), None
        if self.stage.runs_decoder and len(clips) > 1:
            gap = self._mean_loss(clips[1:] + clips[:1], examples, decoder.mask_below) - loss
        transcripts = [list(pair) for pair in zip(references, texts, strict=True)][:: len(texts) // 3 + 1]
        self.latest = Validation(self.global_step, wer, loss, gap, transcripts)

    def _mean_loss(self, clips: Sequence[Frames], examples: Sequence[Example], mask_below: float) -> float:
        """For each token, or in the CTC stage for each character."""
        model, total, seconds = self.model, 0.0, np.cumsum([len(clip) for clip in clips])
        batch_frames = (
            self.stage.batch_s / self.trainer.accumulate_grad_batches * model.blueprint.frontend.frame_rate_hz
        )
        cuts = np.flatnonzero(np.diff(seconds // batch_frames)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(clips)]):
            encoded, some = model.encode(clips[start:stop]), examples[start:stop]
            if self.stage.runs_decoder:
                total += model.loss(model.projector(encoded, mask_below), [e.tokens for e in some]).item()
            else:
                total += self._ctc_loss(encoded, some).item()
        return total / sum(len(e.tokens if self.stage.runs_decoder else e.text) + 1 for e in examples)

    def _ctc_loss(self, encoded: Encoded, examples: Sequence[Example]) -> Tensor:
        assert encoded.log_probs is not None
        spellings = [spell(self.model.blueprint.alphabet, example.text) for example in examples]
        return ctc_loss(encoded.log_probs, encoded.ctc_lengths, spellings)

    def _frames(self, examples: Sequence[Example]) -> list[Frames]:
        with torch.autocast(self.device.type, enabled=False):  # A front end chooses its own precision.
            return [e.clip if isinstance(e.clip, Frames) else self.listen([e.clip])[0] for e in examples]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["tiny_audio_version"] = CHECKPOINT_VERSION
        weights = checkpoint["state_dict"]
        checkpoint["state_dict"] = {name: weights[name] for name in weights if name in self.learning}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        _require_known_version(checkpoint)  # FSDP has by now taken the weights out.
        # Lightning counts batches, not steps, and the accumulation may have changed, as after running out of memory.
        for counts in (checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"][k] for k in ("total", "current")):
            shift = checkpoint["global_step"] * self.trainer.accumulate_grad_batches - counts["processed"]
            counts.update({name: count + shift for name, count in counts.items()})


def _require_known_version(checkpoint: Mapping[str, Any]) -> None:
    if (version := checkpoint["tiny_audio_version"]) > CHECKPOINT_VERSION:
        raise UserError(f"The checkpoint's format is version {version}, newer than this release's. Upgrade tiny_audio.")


def learned_weights(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """A checkpoint's weights, by their names in the SpeechLM."""
    _require_known_version(checkpoint)
    return {name.removeprefix("model."): weight for name, weight in checkpoint["state_dict"].items()}
