"""Stable hashes of ids, speakers and texts: they decide the validation split and record what a model has seen."""

import hashlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

UNKNOWN = 0


def fingerprints(values: Iterable[str | None]) -> np.ndarray:
    """[N] uint64, the same on every machine; UNKNOWN for a missing value."""
    digests = (hashlib.blake2b(value.encode(), digest_size=8).digest() if value else bytes(8) for value in values)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def text_fingerprints(texts: Iterable[str]) -> np.ndarray:
    """As `fingerprints`, whatever the case, spacing and punctuation."""
    return fingerprints("".join(filter(str.isalnum, unicodedata.normalize("NFC", text).lower())) for text in texts)


@dataclass(frozen=True)
class Seen:
    """What a model was trained on, as sorted fingerprints."""

    clips: np.ndarray
    texts: np.ndarray
    speakers: np.ndarray

    @property
    def speakers_known(self) -> bool:
        return UNKNOWN not in self.speakers[:1]

    @property
    def ids_known(self) -> bool:
        """False when some clips had ids of their shards' own making, as ThinkSpark's have."""
        return UNKNOWN not in self.clips[:1]

    def has_clip(self, clip_id: str) -> bool:
        return _holds(self.clips, fingerprints([clip_id])[0])

    def has_text(self, text: str) -> bool:
        return _holds(self.texts, text_fingerprints([text])[0])

    def has_speaker(self, speaker: str | None) -> bool:
        return _holds(self.speakers, fingerprints([speaker])[0])

    def __or__(self, other: Seen) -> Seen:
        return Seen(**{name: np.union1d(values, getattr(other, name)) for name, values in vars(self).items()})


def _holds(ordered: np.ndarray, value: np.uint64) -> bool:
    place = np.searchsorted(ordered, value)
    return bool(value != UNKNOWN and place < len(ordered) and ordered[place] == value)
