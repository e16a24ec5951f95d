"""How loud a waveform is, frame by frame."""

import numpy as np


def frame_rms(samples: np.ndarray, frame_samples: int) -> np.ndarray:
    """The RMS of each whole, back-to-back frame: [N] -> [N // frame_samples]."""
    frames = samples[: len(samples) // frame_samples * frame_samples].reshape(-1, frame_samples)
    return np.sqrt(np.square(frames).mean(axis=1))


def amplitude(decibels: float) -> float:
    """The ratio of amplitudes that `decibels` stands for; for dBFS, the RMS itself."""
    return float(10 ** (decibels / 20))
