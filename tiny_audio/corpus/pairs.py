"""Code-switched speech, made by joining two clips in different languages."""

import heapq
import logging
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tiny_audio.audio.decode import resample
from tiny_audio.audio.levels import amplitude, frame_rms
from tiny_audio.corpus.clips import MIXED_LANGUAGE, Clip, made_clip
from tiny_audio.corpus.sources import seeded_key
from tiny_audio.errors import UserError
from tiny_audio.records import Utterance, Waveform

SENTENCE_ENDS, PAUSES, CLOSERS = tuple(".!?…।॥|。！？؟۔"), tuple(",;:，、；：،؛"), "\"'”“’‘»«)]」 "
FRAME_S, SYLLABLE_FRAMES, PAUSE_FRAMES = 0.01, 6, 20
DRAWS_PER_PAIR = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pairing:
    count: int
    min_s: float
    max_s: float
    english_share: float
    """How often English replaces the second language when neither is English."""
    sentence_gap_s: float
    comma_gap_s: float
    word_gap_s: float

    def __call__(self, clips: Iterable[Clip], seed: int) -> Iterator[Clip]:
        """`count` different pairs of `clips`, or as many as turn up."""
        pools, draw = self._pools(clips, seed), random.Random(seed)
        made: set[str] = set()
        for _ in range(DRAWS_PER_PAIR * self.count):
            languages = sorted(language for language, pool in pools.items() if pool.clips)
            if len(languages) < 2 or len(made) == self.count:
                break
            one, other = draw.sample(languages, 2)
            if "en" in languages and "en" not in (one, other) and draw.random() < self.english_share:
                other = "en"
            first = pools[one].draw(draw, None)
            second = first and pools[other].draw(draw, _gender(first))
            if first and second and (pair := self._pair(first, second)).utterance.id not in made:
                made.add(pair.utterance.id)
                yield pair
        if not made:
            found = ", ".join(name for name, pool in pools.items() if pool.clips) or "none"
            raise UserError(
                f"Pairs need training clips of {self.min_s} to {self.max_s} s in two languages, and the source "
                f"has them in {found}. Add another with source=[A,B]."
            )
        if len(made) < self.count:
            logger.warning("The source has clips for only %d different pairs, not %d.", len(made), self.count)

    def gap_s(self, text: str) -> float:
        text = text.rstrip(CLOSERS)
        if text.endswith(SENTENCE_ENDS):
            return self.sentence_gap_s
        return self.comma_gap_s if text.endswith(PAUSES) else self.word_gap_s

    def _pools(self, clips: Iterable[Clip], seed: int) -> dict[str, _Pool]:
        """A seeded sample of each language, so that memory follows the number of pairs and not the corpus."""
        samples: dict[str, list[tuple[int, int, Clip]]] = defaultdict(list)
        for position, clip in enumerate(clips):
            known = clip.utterance
            fits = known.duration_s is None or self.min_s <= known.duration_s <= self.max_s
            if fits and known.text and known.language and known.language != MIXED_LANGUAGE:
                sample = samples[known.language]
                add = heapq.heappush if len(sample) < max(2 * self.count, 1000) else heapq.heappushpop
                add(sample, (seeded_key(seed, known.id), position, clip))
        return {name: _Pool([clip for *_, clip in sorted(sample)], self) for name, sample in samples.items()}

    def _pair(self, first: Clip, second: Clip) -> Clip:
        one, other = first.utterance, second.utterance
        utterance = Utterance(
            id=f"{one.id}+{other.id}",
            text=" ".join(f"<{part.language}>{part.text}</{part.language}>" for part in (one, other)),
            language=MIXED_LANGUAGE,
            source="cs_pairs",
            gender=one.gender if _gender(first) == _gender(second) else None,
            split=one.split,
            origins=(one.id, other.id),
        )
        return made_clip(utterance, partial(_load_joined, first, second, self.gap_s(one.text)))


class _Pool:
    """One language's clips. Many corpora list no durations, so a clip is heard when it is first drawn."""

    def __init__(self, clips: list[Clip], pairing: Pairing) -> None:
        self.clips, self.pairing = clips, pairing
        self.usable: dict[int, bool] = {}
        self.by_gender: dict[str | None, list[Clip]] = defaultdict(list)
        for clip in clips:
            self.by_gender[_gender(clip)].append(clip)

    def draw(self, draw: random.Random, gender: str | None) -> Clip | None:
        for clips in ([self.by_gender[gender]] if gender else []) + [self.clips]:
            while clips:
                index = draw.randrange(len(clips))
                if self._is_usable(clips[index]):
                    return clips[index]
                del clips[index]
        return None

    def _is_usable(self, clip: Clip) -> bool:
        if id(clip) not in self.usable:
            try:
                self.usable[id(clip)] = self.pairing.min_s <= clip.load().duration_s <= self.pairing.max_s
            except UserError:
                self.usable[id(clip)] = False
        return self.usable[id(clip)]


def join_with_gap(first: Waveform, second: Waveform, gap_s: float) -> Waveform:
    """Leave `gap_s` between the two's speech: of their own silence as far as it goes, then of zeros."""
    rate = max(first.sample_rate, second.sample_rate)
    left, right = resample(first, rate).samples, resample(second, rate).samples
    gap, tail, head = round(gap_s * rate), _leading_silence(left[::-1], rate), _leading_silence(right, rate)
    # Half of the gap from each side where both have it, which also spares a faint ending or onset.
    tail_kept = min(tail, max(gap // 2, gap - head))
    head_kept = min(head, gap - tail_kept)
    zeros = np.zeros(gap - tail_kept - head_kept, np.float32)
    return Waveform(np.concatenate([left[: len(left) - tail + tail_kept], zeros, right[head - head_kept :]]), rate)


def _leading_silence(samples: np.ndarray, rate: int) -> int:
    """The samples before the speech. A lone click, such as that of the record button, is part of the silence."""
    frame = round(FRAME_S * rate)
    levels = frame_rms(samples, frame)
    if not levels.any():
        return 0
    floor, speech = np.percentile(levels, 10), np.percentile(levels[levels > 0], 95)
    loud = speech * amplitude(-25)
    audible = np.clip(floor * amplitude(10), speech * amplitude(-40), loud)
    start = int(np.argmax(np.convolve(levels > loud, np.ones(SYLLABLE_FRAMES), "valid") == SYLLABLE_FRAMES))
    # Speech reaches back from its first syllable over any fainter sounds that no pause parts from it.
    for earlier in np.flatnonzero(levels[:start] > audible)[::-1]:
        if start - earlier > PAUSE_FRAMES:
            break
        start = int(earlier)
    return start * frame


def _load_joined(first: Clip, second: Clip, gap_s: float) -> Waveform:
    return join_with_gap(first.load(), second.load(), gap_s)


def _gender(clip: Clip) -> str | None:
    """Corpora write `f`, `F`, `female` and `female_feminine`."""
    return (clip.utterance.gender or "")[:1].lower() or None
