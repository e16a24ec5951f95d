"""Energy and pitch, one value for each of a front end's frames, as the ThinkSpark shards define them."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tiny_audio.records import Waveform


def stretch(values: np.ndarray, length: int) -> np.ndarray:
    """Linear interpolation to `length` values, with the end points kept in place."""
    return np.interp(np.linspace(0, len(values) - 1, length), np.arange(len(values)), values).astype(np.float32)


def log_energy(waveform: Waveform, hop: int, num_frames: int) -> np.ndarray:
    """Natural log of the RMS of each `hop` samples. The last window is short, not padded."""
    windows, inside = _windows(waveform.samples, hop, hop, num_frames)
    return np.log(np.sqrt(_mean(windows**2, inside) + 1e-9) + 1e-6).astype(np.float32)


def autocorrelation_pitch(waveform: Waveform, hop: int, num_frames: int) -> np.ndarray:
    """Hertz from 70 to 400, over 80 ms around each frame; 0 where unvoiced."""
    rate = waveform.sample_rate
    shortest, longest, width = rate // 400, rate // 70, round(0.08 * rate)
    windows, inside = _windows(waveform.samples, hop, width, num_frames)
    audible = np.sqrt(_mean(windows**2, inside) + 1e-9) >= 1e-3
    centred = (windows - _mean(windows, inside)[:, None]) * inside
    correlation = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * width)) ** 2)
    candidates = correlation[:, shortest:longest]
    voiced = audible & (inside.sum(1) >= longest) & (candidates.max(1) > 0.3 * correlation[:, 0])
    return np.where(voiced, rate / (shortest + candidates.argmax(1)), 0).astype(np.float32)


def nccf_pitch(waveform: Waveform, hop: int, num_frames: int) -> np.ndarray:
    """torchaudio's `detect_pitch_frequency` with its defaults, stretched over the frames. It is never 0."""
    rate, median_frames = waveform.sample_rate, 30
    scores = _cross_correlation(waveform.samples, math.ceil(rate / 100), math.ceil(rate / 85))
    if len(scores) <= median_frames // 2:
        # torchaudio raises on so short a clip, and ThinkSpark then falls back.
        return autocorrelation_pitch(waveform, hop, num_frames)
    skipped = math.ceil(rate / 3400)
    every, short = scores[:, skipped:], scores[:, skipped : scores.shape[1] // 2]
    lags = 1 + skipped + np.where(short.max(1) > 0.99 * every.max(1), short.argmax(1), every.argmax(1))
    middle = (median_frames - 1) // 2
    neighbours = sliding_window_view(np.pad(lags, (middle, 0), "edge"), median_frames)
    return stretch(rate / np.sort(neighbours)[:, middle], num_frames)


PITCH_METHODS = {"autocorrelation": autocorrelation_pitch, "nccf": nccf_pitch}


def _cross_correlation(samples: np.ndarray, width: int, num_lags: int) -> np.ndarray:
    """[ceil(n / width), num_lags]: each window against itself 1, 2, ... samples later.

    The divisor is both windows' energy, not its root, as in torchaudio. That magnifies an FFT's rounding wherever
    silence follows speech, so the sums are taken directly.
    """
    padded = np.pad(samples, (0, -len(samples) % width + num_lags))
    spans = sliding_window_view(sliding_window_view(padded, width + num_lags)[::width], width, axis=1)
    products = np.einsum("fn,fln->fl", spans[:, 0], spans[:, 1:])
    energy = (np.sqrt(np.correlate(padded**2, np.ones(width, np.float32))) + 1e-9) ** 2
    energy = sliding_window_view(energy, num_lags + 1)[::width]
    return products / energy[:, :1] / energy[:, 1:]


def _windows(samples: np.ndarray, hop: int, width: int, num_frames: int) -> tuple[np.ndarray, np.ndarray]:
    """[num_frames, width] samples centred on the frames, zero beyond the clip, and which of them lie inside it."""
    index = np.arange(num_frames)[:, None] * hop + np.arange(width) + (hop - width) // 2
    inside = (index >= 0) & (index < len(samples))
    return samples.take(index, mode="clip").astype(np.float64) * inside, inside


def _mean(windows: np.ndarray, inside: np.ndarray) -> np.ndarray:
    return windows.sum(1) / np.maximum(inside.sum(1), 1)
