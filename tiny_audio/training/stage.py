"""A stage of training: which parts of the model learn, and how fast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from tiny_audio.errors import UserError
from tiny_audio.model.encoder import Noise
from tiny_audio.model.speech_lm import SpeechLM


@dataclass(frozen=True)
class Stage:
    """conf/train.yaml describes the fields."""

    name: str
    steps: int
    batch_s: float
    validate_every: int
    patience: int | None
    lr: Mapping[str, float]
    weight_decay: float
    ctc_weight: float
    noise: Noise

    def __post_init__(self) -> None:
        if not (self.batch_s and self.validate_every):
            raise UserError(f"stages.{self.name}.batch_s and validate_every must be above 0.")
        if not (self.runs_decoder or self.ctc_weight):
            raise UserError("stages.ctc.ctc_weight must be above 0. To skip the stage, set its steps to 0.")

    @property
    def runs_decoder(self) -> bool:
        return self.name != "ctc"


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float | None
    targets: str | Sequence[str]

    def attach(self, model: SpeechLM, stage: Stage) -> Any:
        """Give the decoder adapters if `stage` trains them. Returns peft's handle on them, or None."""
        if not stage.lr.get("lora"):
            return None
        from peft import LoraConfig, LoraModel

        config = LoraConfig(r=self.rank, lora_alpha=self.alpha or 2 * self.rank, target_modules=self.targets)
        return LoraModel(model.decoder.body, config, "default")


def unfreeze(model: SpeechLM, stage: Stage) -> dict[str, list[nn.Parameter]]:
    """Let only the parts that `stage` gives a rate learn. Returns their parameters."""
    encoder, decoder = model.projector.encoder, model.decoder
    parts: dict[str, list[nn.Parameter]] = {}
    text_layers = {*decoder.body.parameters(), *decoder.head.parameters()}
    for name, parameter in model.named_parameters():
        if name.startswith("decoder."):
            part = "lora" if ".lora_" in name else "decoder" if parameter in text_layers else "unused"
        elif name.startswith("projector.encoder.head."):
            part = "encoder" if stage.ctc_weight else "unused"
        else:
            # With no CTC stage to train it first, the encoder is simply the start of the projector.
            part = "encoder" if name.startswith("projector.encoder.") and encoder.head is not None else "projector"
        parameter.requires_grad_(bool(stage.lr.get(part)))
        if parameter.requires_grad:
            parts.setdefault(part, []).append(parameter)
    if not parts:
        raise UserError(f"Stage {stage.name} trains nothing. Set a rate in stages.{stage.name}.lr, or its steps to 0.")
    return parts
