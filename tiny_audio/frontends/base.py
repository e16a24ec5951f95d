"""A front end: one encoder, and the optional streams that any encoder can carry."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from tiny_audio.audio.decode import resample
from tiny_audio.audio.prosody import PITCH_METHODS, log_energy
from tiny_audio.errors import UserError
from tiny_audio.hardware import lanes
from tiny_audio.records import Frames, FrontendSpec, Waveform

# Shorter clips are padded with silence, so that every model's first window is full and yields a frame.
SHORTEST_S = 0.1
# A lane needs this many times the longest clip, or waiting for the last one would cost what lanes gain.
LANE_CLIPS = 3


class Encoder(ABC):
    """A frozen model. It hears one clip at a time, so a clip's frames cannot depend on its neighbours.

    A subclass's constructor takes the device, then the settings that it records in `spec`.
    """

    spec: FrontendSpec
    sample_rate = 16_000
    longest_s = 120
    """Attention's memory grows with the square of the length; recordings are cut into far shorter chunks."""

    def resample(self, waveform: Waveform) -> Waveform:
        return resample(waveform, self.sample_rate)

    @staticmethod
    def code_vectors(spec: FrontendSpec) -> np.ndarray | None:
        """[num_codebooks, codebook_size, d] float32, without loading the model. None where there are no codes."""
        return None

    @abstractmethod
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """[n] samples at `sample_rate` -> [T, num_codebooks] codes or [T, feature_dim] float16 features."""


class Frontend:
    def __init__(self, encoder: Encoder, energy: bool, pitch: str | None, speaker_model: str | None) -> None:
        if pitch is not None and pitch not in PITCH_METHODS:
            raise UserError(f"Unknown pitch method {pitch!r}. Use {', '.join(PITCH_METHODS)} or null.")
        self.encoder, self.speaker = encoder, None
        self.spec = replace(encoder.spec, energy=energy, pitch=pitch)
        if speaker_model is not None:
            from tiny_audio.frontends.speaker import CamPlusPlus

            self.speaker = CamPlusPlus(speaker_model)
            self.spec = replace(self.spec, speaker_model=model_name(speaker_model), speaker_dim=self.speaker.width)

    def encode(self, waveforms: Sequence[Waveform]) -> list[Frames]:
        """Clips at any sample rate."""
        durations_s = np.array([max(waveform.duration_s, SHORTEST_S) for waveform in waveforms])
        most = int(durations_s.sum() / durations_s.max(initial=SHORTEST_S) / LANE_CLIPS)
        if most < 2:
            return [self._encode(waveform) for waveform in waveforms]
        order = np.argsort(-durations_s)
        with lanes(most) as count, ThreadPoolExecutor(count) as threads:
            frames = list(threads.map(self._encode, [waveforms[index] for index in order]))
        return [frames[place] for place in np.argsort(order)]

    def _encode(self, waveform: Waveform) -> Frames:
        spec, encoder = self.spec, self.encoder
        if waveform.duration_s > encoder.longest_s:
            raise UserError(
                f"The {spec.kind} front end takes clips of up to {encoder.longest_s:g} s, "
                f"not {waveform.duration_s:.2f} s. Cut the clip."
            )
        missing = max(math.ceil(SHORTEST_S * waveform.sample_rate) - len(waveform.samples), 0)
        waveform = Waveform(np.pad(waveform.samples.astype(np.float32), (0, missing)), waveform.sample_rate)
        heard = encoder.resample(waveform)
        content = encoder(heard.samples)
        hop = round(encoder.sample_rate / spec.frame_rate_hz)
        return Frames(
            codes=content if spec.num_codebooks else None,
            features=None if spec.num_codebooks else content,
            energy=log_energy(heard, hop, len(content)) if spec.energy else None,
            f0=PITCH_METHODS[spec.pitch](heard, hop, len(content)) if spec.pitch else None,
            speaker_vector=self.speaker(waveform) if self.speaker else None,
        )


def model_name(model: str) -> str:
    """How a description names a model: a hub id as it is, a folder so that it is found from any directory."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model
