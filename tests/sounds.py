"""Sounds for tests of the chunked path. The speech is the bundled demo's."""

import json
from functools import cache

import numpy as np

from tiny_audio.audio.decode import read_audio, resample
from tiny_audio.cli.config import PACKAGE
from tiny_audio.records import Hypothesis, Waveform, Word

RATE = 16_000
DEMO = PACKAGE / "demo"


def demo_rows():
    rows = map(json.loads, (DEMO / "eval.jsonl").read_text().splitlines())
    return [row | {"audio_filepath": str(DEMO / row["audio_filepath"])} for row in rows]


@cache
def speech(number=0):
    return resample(read_audio(DEMO / demo_rows()[number]["audio_filepath"]), RATE).samples


def noise(duration_s, rms, seed=0):
    return np.random.default_rng(seed).normal(0, rms, round(duration_s * RATE)).astype(np.float32)


def hum(duration_s, pitch_hz, harmonics):
    phase = 2 * np.pi * pitch_hz * np.arange(round(duration_s * RATE)) / RATE
    return sum(0.1 * np.sin(k * phase) / k for k in range(1, harmonics + 1)).astype(np.float32)


def recording(*parts):
    return Waveform(np.concatenate(parts), RATE)


class Listener:
    """A recogniser that keeps what it is given, and answers with each clip's length as one word that spans it."""

    export = None

    def __init__(self):
        self.batches = []

    def recognize(self, clips, languages, word_times):
        self.batches.append(list(clips))
        words = [Word(f"n{len(clip.samples)}", 0.0, clip.duration_s) for clip in clips]
        return [Hypothesis(word.text, (word,) if word_times else None) for word in words]
