"""What passes between layers."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tiny_audio.errors import UserError


@dataclass(frozen=True)
class Waveform:
    """Mono float32 samples in [-1, 1]."""

    samples: np.ndarray
    sample_rate: int

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.sample_rate


@dataclass(frozen=True)
class Utterance:
    """What is known about a clip, apart from its sound."""

    id: str
    text: str
    language: str | None = None
    speaker: str | None = None
    source: str | None = None
    """The corpus that the clip comes from."""
    recording: str | None = None
    gender: str | None = None
    split: str | None = None
    duration_s: float | None = None
    origins: tuple[str, ...] = ()
    """Ids of the clips that this one was made from: one for an augmented copy, two for a pair."""


@dataclass(frozen=True)
class Frames:
    """One clip as a front end heard it. Exactly one of `codes`, `features` and `audio` is set."""

    codes: np.ndarray | None = None
    """[T, num_codebooks] integers."""
    features: np.ndarray | None = None
    """[T, feature_dim] float16."""
    energy: np.ndarray | None = None
    """[T] float32, log RMS."""
    f0: np.ndarray | None = None
    """[T] float32, in hertz."""
    speaker_vector: np.ndarray | None = None
    """[speaker_dim] float32."""
    audio: bytes | None = None
    """Compressed audio, in shards whose front end runs during training."""

    def __len__(self) -> int:
        content = self.codes if self.codes is not None else self.features
        return 0 if content is None else len(content)


@dataclass(frozen=True)
class FrontendSpec:
    """A front end's description: enough to build it again, and to size a projector for it."""

    kind: str
    settings: dict[str, Any] = field(default_factory=dict)
    """Everything that decides the values of the codes or features, as JSON. Never the device."""
    frame_rate_hz: float = 0.0
    num_codebooks: int = 0
    codebook_size: int = 0
    feature_dim: int = 0
    energy: bool = False
    pitch: str | None = None
    """The method behind `f0`; None when there is no f0 that we can reproduce."""
    speaker_model: str | None = None
    speaker_dim: int = 0

    def require_same(self, other: FrontendSpec, where: str) -> None:
        """Refuse frames from `where`, described by `other`, unless they hold every stream of this one, made alike."""
        wanted, found = asdict(self), asdict(other)
        for described in (wanted, found):
            described.update(described.pop("settings"))
        optional = ("energy", "pitch", "speaker_model", "speaker_dim")
        gaps = [
            f"{key} is {found.get(key)!r}, not {wanted.get(key)!r}"
            for key in {**wanted, **found}
            if wanted.get(key) != found.get(key) and (key not in optional or wanted[key])
        ]
        if gaps:
            raise UserError(
                f"{where} comes from another front end: {'; '.join(gaps)}. Prepare it again with the same front end."
            )


def thinkspark_spec(pitch: str | None) -> FrontendSpec:
    """The front end of the published ThinkSpark shards, which carry no description of their own."""
    settings = {"model": "kyutai/mimi", "resampler": "linear", "num_codebooks": 1}
    return FrontendSpec("mimi", settings, 12.5, num_codebooks=1, codebook_size=2048, energy=True, pitch=pitch)


@dataclass(frozen=True)
class Word:
    text: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Hypothesis:
    """What a recogniser made of one chunk."""

    text: str
    words: tuple[Word, ...] | None = None
    """Times from the chunk's start, when asked for and the model has a CTC head."""
    runaway: bool = False
    """Decoding hit the length bound, which is what a repetition loop does."""
