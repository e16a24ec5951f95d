"""Whisper's encoder, run on the clip's own length rather than on a 30 s window."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from tiny_audio import hub
from tiny_audio.frontends.base import Encoder, model_name
from tiny_audio.frontends.pretrained import load_weights, reading
from tiny_audio.frontends.spectra import whisper_log_mel
from tiny_audio.hardware import pick_device, pick_dtype
from tiny_audio.records import FrontendSpec

HOP = 320
# Whisper was trained on windows that end in silence, so each clip is followed by a second of it.
SILENT_FRAMES = 50


class Whisper(Encoder):
    def __init__(self, device: str, model: str) -> None:
        target, folder = pick_device(device), hub.fetch_model(model)
        with reading(folder, "Whisper"):
            names = {r"^(model\.)?encoder\.": ""}
            self.model = load_weights(WhisperEncoder, folder, key_mapping=names, dtype=pick_dtype(target)).to(target)
        rate_hz, config = self.sample_rate / HOP, self.model.config
        self.longest_s = config.max_source_positions / rate_hz
        self.spec = FrontendSpec("whisper", {"model": model_name(model)}, rate_hz, feature_dim=config.d_model)

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        model, num_frames = self.model, math.ceil(len(samples) / HOP)
        positions = model.embed_positions.weight[: num_frames + SILENT_FRAMES]
        mel = whisper_log_mel(np.pad(samples, (0, len(positions) * HOP - len(samples))), model.num_mel_bins)
        hidden = F.gelu(model.conv2(F.gelu(model.conv1(mel.to(positions)))))
        hidden = (hidden.mT + positions).contiguous()
        for layer in model.layers:
            hidden = layer(hidden, None)
        return model.layer_norm(hidden)[0, :num_frames].float().cpu().numpy()
