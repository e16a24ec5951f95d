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


def granite_log_mel(samples: np.ndarray, num_bins: int, num_frames: int) -> Tensor:
    """[num_bins, num_frames]: torchaudio's default mel spectrogram, compressed as Whisper's is."""
    return _compress(_filters(512, num_bins, "htk") @ _power(samples, 512)[:, :num_frames])


def kaldi_fbank(samples: np.ndarray) -> Tensor:
    """[1 + (n - 400) // 160, 80]: Kaldi's defaults without dither, on samples in [-1, 1]."""
    frames = torch.from_numpy(samples).unfold(0, WINDOW, HOP)
    frames = frames - frames.mean(1, keepdim=True)
    frames = frames - 0.97 * torch.cat([frames[:, :1], frames[:, :-1]], 1)
    povey = torch.hann_window(WINDOW, periodic=False) ** 0.85
    power = torch.fft.rfft(frames * povey, 512).abs() ** 2
    return (power @ _filters(512, 80, "kaldi").T).clamp(min=torch.finfo(torch.float32).eps).log()


def _power(samples: np.ndarray, fft_size: int) -> Tensor:
    window = torch.hann_window(WINDOW)
    return torch.stft(torch.from_numpy(samples), fft_size, HOP, WINDOW, window, return_complex=True).abs() ** 2


def _compress(mel: Tensor) -> Tensor:
    """The top 80 dB, scaled to about [-1, 1]."""
    log = mel.clamp(min=1e-10).log10()
    return (torch.maximum(log, log.max() - 8) + 4) / 4


@cache
def _filters(fft_size: int, num_bins: int, scale: str) -> Tensor:
    """[num_bins, fft_size // 2 + 1]."""
    kaldi, norm = scale == "kaldi", "slaney" if scale == "slaney" else None
    filters = mel_filter_bank(fft_size // 2 + 1, num_bins, 20 if kaldi else 0, RATE / 2, RATE, norm, scale, kaldi)
    return torch.from_numpy(filters).float().T
