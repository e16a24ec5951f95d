"""The test for speech: Silero's voice activity detector, made blind to level and to hum."""

from functools import cache
from importlib.metadata import distribution
from typing import Literal

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from tiny_audio.audio.decode import resample
from tiny_audio.audio.levels import amplitude, frame_rms
from tiny_audio.records import Waveform

Verdict = Literal["speech", "brief speech", "unsure", "no speech"]

SAMPLE_RATE = 16_000
HOP_SAMPLES, CONTEXT_SAMPLES, STATE_SHAPE = 512, 64, (1, 1, 128)
HOPS_PER_CALL = 32
LOUDEST_DBFS = -15.0
# Noise brought to that level scored at most 0.2, and 0.2 s of speech at least 0.68.
POSSIBLE, LIKELY = 0.3, 0.5
# The detector takes a hum's first half second for a voice, so less than this much speech must also vary like speech.
SURE_HOPS = 25
STEADY_DB = 3.5


def find_speech(waveform: Waveform) -> Verdict:
    """Whether anyone speaks in `waveform`; "brief" is under 0.8 s. Listens no further than it must."""
    samples = resample(waveform, SAMPLE_RATE).samples
    samples = np.pad(samples - samples.mean(), (CONTEXT_SAMPLES, -len(samples) % HOP_SAMPLES))
    loudest = frame_rms(samples, min(len(samples), SAMPLE_RATE // 10)).max()
    samples *= amplitude(LOUDEST_DBFS) / max(loudest, 1e-9)
    windows = sliding_window_view(samples, CONTEXT_SAMPLES + HOP_SAMPLES)[::HOP_SAMPLES]

    scores = np.zeros(len(windows), np.float32)
    hidden = cell = np.zeros(STATE_SHAPE, np.float32)
    for first in range(0, len(windows), HOPS_PER_CALL):
        block = slice(first, first + HOPS_PER_CALL)
        inputs = {"input": np.ascontiguousarray(windows[block]), "h": hidden, "c": cell}
        probabilities, hidden, cell = _detector().run(["speech_probs", "hn", "cn"], inputs)
        scores[block] = probabilities.ravel()
        if np.count_nonzero(scores >= LIKELY) >= SURE_HOPS:
            return "speech"
    if scores.max() < POSSIBLE or _swing_db(windows[scores >= POSSIBLE]) < STEADY_DB:
        return "no speech"
    return "brief speech" if scores.max() >= LIKELY else "unsure"


def _swing_db(windows: np.ndarray) -> float:
    """How much the liveliest of four bands under 4 kHz varies over `windows` [N, samples], clicks apart."""
    size = windows.shape[1]
    power = np.abs(np.fft.rfft(windows * np.hanning(size))[:, : size // 4]) ** 2
    bands = power.reshape(len(windows), 4, -1).sum(axis=2)
    low, high = np.percentile(bands + 1e-3 * bands.max() + 1e-12, [20, 80], axis=0)
    return float(10 * np.log10((high / low).max()))


@cache
def _detector() -> onnxruntime.InferenceSession:
    # Importing silero_vad would put torch on one thread for the whole process, so only its weights are used.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
