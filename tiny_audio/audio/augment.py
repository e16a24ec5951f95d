"""Seeded changes to a waveform that leave its transcript true: speed, a room, noise and gain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tiny_audio.audio.decode import declared_duration_s, read_audio, resample
from tiny_audio.audio.find import is_audio, walk
from tiny_audio.audio.levels import amplitude, frame_rms
from tiny_audio.errors import UserError
from tiny_audio.records import Waveform

MAX_REVERB_S = 2.0
NOISE_ONLY_S = (1.0, 10.0)
NOISE_ONLY_DBFS = (-60.0, -20.0)


@dataclass
class Augmenter:
    """Holds no random state, so threads and worker processes can share one."""

    speeds: Sequence[float] = (0.9, 1.0, 1.1)
    gain_db: Sequence[float] = (-10.0, 6.0)
    noise_dir: str | None = None
    snr_db: Sequence[float] = (5.0, 25.0)
    noise_share: float = 0.7
    reverb_dir: str | None = None
    """A folder of impulse responses."""
    reverb_share: float = 0.3
    max_duration_s: float = 30.0
    """No clip is slowed down past this."""
    noises: list[Path] = field(init=False, repr=False)
    rooms: list[Path] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not (_numbers(self.speeds) and all(0.5 <= speed <= 2 for speed in self.speeds)):
            raise UserError(f"speeds={self.speeds} must list factors from 0.5 to 2, such as [0.9,1.0,1.1].")
        for name, span in (("gain_db", self.gain_db), ("snr_db", self.snr_db)):
            if not (_numbers(span) and len(span) == 2 and span[0] <= span[1]):
                raise UserError(f"{name}={span} must be [lowest,highest], in decibels.")
        for name, share in (("noise_share", self.noise_share), ("reverb_share", self.reverb_share)):
            if not (_numbers([share]) and 0 <= share <= 1):
                raise UserError(f"{name}={share} must be a share of the clips, from 0 to 1.")
        self.noises, self.rooms = _audio_files(self.noise_dir), _audio_files(self.reverb_dir)

    def __call__(self, waveform: Waveform, seed: int | Sequence[int]) -> Waveform:
        """The same waveform and seed, such as `(run_seed, epoch, row)`, give the same result at the same rate."""
        random, rate = np.random.default_rng(seed), waveform.sample_rate
        speeds = [speed for speed in self.speeds if waveform.duration_s / speed <= self.max_duration_s] or [1.0]
        samples = resample(Waveform(waveform.samples, round(rate * random.choice(speeds))), rate).samples
        if not len(samples):
            return waveform
        if self.rooms and random.random() < self.reverb_share:
            room = read_audio(self.rooms[random.integers(len(self.rooms))], duration_s=MAX_REVERB_S)
            samples = _reverberate(samples, resample(room, rate).samples)
        if self.noises and random.random() < self.noise_share:
            level = _rms(samples) / amplitude(random.uniform(self.snr_db[0], self.snr_db[1]))
            samples = samples + _at_level(self._noise(len(samples), rate, random), level)
        return _unclipped(samples * amplitude(random.uniform(self.gain_db[0], self.gain_db[1])), rate)

    def noise_only(self, seed: int | Sequence[int], rate: int = 16000) -> Waveform:
        """A few seconds of a noise file or, with no `noise_dir`, of noise between white and brown."""
        random = np.random.default_rng(seed)
        count = round(min(random.uniform(*NOISE_ONLY_S), self.max_duration_s) * rate)
        if self.noises:
            samples = self._noise(count, rate, random)
        else:
            spectrum = np.fft.rfft(random.standard_normal(count))
            hertz = np.maximum(np.fft.rfftfreq(count, 1 / rate), 20)
            samples = np.fft.irfft(spectrum / hertz ** random.random(), count)
        return _unclipped(_at_level(samples, amplitude(random.uniform(*NOISE_ONLY_DBFS))), rate)

    def _noise(self, count: int, rate: int, random: np.random.Generator) -> np.ndarray:
        """Only the span that is needed is decoded. A short file is looped."""
        path = self.noises[random.integers(len(self.noises))]
        start_s = random.uniform(0, max(declared_duration_s(path) - count / rate, 0))
        return np.resize(resample(read_audio(path, start_s, count / rate), rate).samples, count)


def _audio_files(folder: str | None) -> list[Path]:
    if folder is None:
        return []
    files = [parent / name for parent, names in walk(Path(folder).expanduser()) for name in names if is_audio(name)]
    if not files:
        raise UserError(f"{folder} is not a folder with audio files in it. Name one that is, or use null.")
    return files


def _reverberate(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """The speech stays where it was, at its own level."""
    if not response.any():
        return samples
    size = 1 << math.ceil(math.log2(len(samples) + len(response)))
    wet = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size), size)
    direct = int(np.abs(response).argmax())
    return _at_level(wet[direct : direct + len(samples)], _rms(samples))


def _rms(samples: np.ndarray) -> float:
    return float(frame_rms(samples, len(samples))[0])


def _at_level(samples: np.ndarray, rms: float) -> np.ndarray:
    return samples * (rms / (_rms(samples) or 1))


def _unclipped(samples: np.ndarray, rate: int) -> Waveform:
    return Waveform((samples / max(np.abs(samples).max(), 1)).astype(np.float32), rate)


def _numbers(values: object) -> bool:
    return isinstance(values, Sequence) and len(values) > 0 and all(isinstance(value, int | float) for value in values)
