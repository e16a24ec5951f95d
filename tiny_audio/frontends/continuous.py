"""What the encoders that yield features, not ids, have in common."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiny_audio.frontends.base import Encoder, model_name
from tiny_audio.frontends.pretrained import checkpoint
from tiny_audio.frozen import pack_layers
from tiny_audio.hardware import pick_device, pick_dtype
from tiny_audio.records import FrontendSpec


class ContinuousEncoder(Encoder):
    kind: str
    hop = 320
    """Samples to a frame."""

    def __init__(self, device: str, model: str, *, precision: str) -> None:
        self.device = pick_device(device)
        self.dtype = pick_dtype(self.device, precision)
        with checkpoint(model, self.kind) as folder:
            self.model = self.load(folder).to(self.device)
        pack_layers(self.model)
        rate_hz, width = self.sample_rate / self.hop, self.model.config.hidden_size
        self.spec = FrontendSpec(self.kind, {"model": model_name(model)}, rate_hz, feature_dim=width)

    @abstractmethod
    def load(self, folder: Path) -> Any:
        """The checkpoint's audio encoder alone, in `dtype`."""

    @abstractmethod
    def inputs(self, samples: np.ndarray) -> Tensor:
        """What the model takes, as a batch of one."""

    def run(self, inputs: Tensor) -> Tensor:
        """[1, T, feature_dim]."""
        return self.model(inputs).last_hidden_state

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        hidden = self.run(self.inputs(samples).to(self.device, self.dtype))
        # Frames past the clip's end come from silence that `inputs` added.
        return hidden[0, : -(-len(samples) // self.hop)].half().cpu().numpy()
