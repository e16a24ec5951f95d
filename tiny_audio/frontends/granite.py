"""Granite Speech's conformers. Their feature extractors need torchaudio, so the features are computed here."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tiny_audio.frontends.continuous import ContinuousEncoder
from tiny_audio.frontends.pretrained import load_config, load_weights
from tiny_audio.frontends.spectra import HOP, granite_log_mel

NAMES = {r"^(model\.)?encoder\.": ""}


class Granite(ContinuousEncoder):
    """Version 3: pairs of mel frames in, 50 Hz out."""

    kind = "granite"

    def load(self, folder: Path) -> Any:
        from transformers import GraniteSpeechCTCEncoder

        config = load_config(folder, "granite_speech").encoder_config
        return load_weights(GraniteSpeechCTCEncoder, folder, config, key_mapping=NAMES, dtype=self.dtype)

    def inputs(self, samples: np.ndarray) -> Tensor:
        mel = granite_log_mel(samples, self.model.config.input_dim // 2, len(samples) // HOP + 1)
        return _pairs(mel)


class Granite5(ContinuousEncoder):
    """Version 5: pairs of mel frames with their deltas in, 12.5 Hz out."""

    kind = "granite5"

    def load(self, folder: Path) -> Any:
        from transformers import GraniteSpeech5Encoder

        config = load_config(folder, "granite_speech5_ctc").encoder_config
        self.hop = 2 * HOP * 2 ** len(config.subsample_layers)
        return load_weights(GraniteSpeech5Encoder, folder, config, key_mapping=NAMES, dtype=self.dtype)

    def inputs(self, samples: np.ndarray) -> Tensor:
        num_frames = len(samples) // HOP + len(samples) // HOP % 2
        samples = np.pad(samples, (0, max((num_frames - 1) * HOP + 1 - len(samples), 0)))
        mel = granite_log_mel(samples, self.model.config.num_mel_bins, num_frames)
        edged = F.pad(mel, (1, 1), "replicate")
        return _pairs(torch.cat([mel, (edged[:, 2:] - edged[:, :-2]) / 2]))


def _pairs(features: Tensor) -> Tensor:
    """[D, T] -> [1, T // 2, 2 * D]."""
    width, num_frames = features.shape
    return features.T[: num_frames // 2 * 2].reshape(1, -1, 2 * width)
