"""Whisper's encoder and GLM-ASR's, which descends from it, run on the clip's own length rather than on 30 s."""

from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from tiny_audio.frontends.continuous import ContinuousEncoder
from tiny_audio.frontends.pretrained import load_config, load_weights
from tiny_audio.frontends.spectra import whisper_log_mel
from tiny_audio.hardware import fused_attention_pays
from tiny_audio.replay import Replays

# Each new length has its kernels compiled on a CPU, or recorded on a GPU.
ROUND_FRAMES = 32


class WhisperFamily(ContinuousEncoder):
    longest_s = 30

    def __init__(self, device: str, model: str, *, precision: str) -> None:
        super().__init__(device, model, precision=precision)
        self.replays = Replays()
        if not fused_attention_pays(self.device, self.dtype):
            self.model.set_attn_implementation("eager")

    def inputs(self, samples: np.ndarray) -> Tensor:
        # These models were trained on windows that end in silence, so a second of it follows the clip.
        length = len(samples) + self.sample_rate
        length = min(length + -length % (ROUND_FRAMES * self.hop), self.longest_s * self.sample_rate)
        return whisper_log_mel(np.pad(samples, (0, length - len(samples))), self.model.config.num_mel_bins)


class Whisper(WhisperFamily):
    kind = "whisper"

    def load(self, folder: Path) -> Any:
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        config, names = load_config(folder, "whisper"), {r"^(model\.)?encoder\.": ""}
        return load_weights(WhisperEncoder, folder, config, key_mapping=names, dtype=self.dtype)

    def run(self, inputs: Tensor) -> Tensor:
        return self.replays(self._layers, inputs)

    def _layers(self, inputs: Tensor) -> Tensor:
        """The model's own forward refuses anything but a full window."""
        model = self.model
        hidden = F.gelu(model.conv2(F.gelu(model.conv1(inputs)))).mT
        hidden = (hidden + model.embed_positions.weight[: hidden.shape[1]]).contiguous()
        for layer in model.layers:
            hidden = layer(hidden, None)
        return model.layer_norm(hidden)


class GlmAsr(WhisperFamily):
    kind = "glm_asr"

    def load(self, folder: Path) -> Any:
        from transformers import GlmAsrEncoder

        config, names = load_config(folder, "glmasr").audio_config, {r"^(model\.)?audio_tower\.": ""}
        return load_weights(GlmAsrEncoder, folder, config, key_mapping=names, dtype=self.dtype)
