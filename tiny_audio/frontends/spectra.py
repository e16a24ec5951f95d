"""The spectral features that the encoders were trained on, from 16 kHz samples."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from transformers.audio_utils import mel_filter_bank

RATE, WINDOW, HOP = 16_000, 400, 160


def whisper_log_mel(samples: np.ndarray, num_bins: int) -> Tensor:
    """[1, num_bins, n // 160]."""
    return _compress(_filters(WINDOW, num_bins, "slaney") @ _power(samples, WINDOW)[:, :-1])[None]


def _power(samples: np.ndarray, fft_size: int) -> Tensor:
    window = torch.hann_window(WINDOW)
    return torch.stft(torch.from_numpy(samples), fft_size, HOP, WINDOW, window, return_complex=True).abs() ** 2


def _compress(mel: Tensor) -> Tensor:
    """The top 80 dB, scaled to about [-1, 1]."""
    log = mel.clamp(min=1e-10).log10()
    return (torch.maximum(log, log.max() - 8) + 4) / 4


@cache
def _filters(fft_size: int, num_bins: int, scale: str) -> Tensor:
    norm = "slaney" if scale == "slaney" else None
    return torch.from_numpy(mel_filter_bank(fft_size // 2 + 1, num_bins, 0, RATE / 2, RATE, norm, scale)).float().T
