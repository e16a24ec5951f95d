"""Every clip that goes into a set of shards: a source's own, and those made from them."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tiny_audio.audio.augment import Augmenter
from tiny_audio.corpus.checks import Checks
from tiny_audio.corpus.clips import Clip, made_clip
from tiny_audio.corpus.pairs import Pairing
from tiny_audio.corpus.sources import Source, seeded_key
from tiny_audio.data.split import TRAIN, labelled_side
from tiny_audio.records import Utterance

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """Clips in a fixed order, the same on every rank and after every restart."""

    source: Source
    checks: Checks
    originals: bool
    augmenter: Augmenter
    copies: int
    noise_clips: int
    pairing: Pairing | None

    def __iter__(self) -> Iterator[Clip]:
        # Pairs come first, so that a source that cannot give any is refused before hours of other work.
        if self.pairing:
            training = (self.checks(clip) for clip in self.source if _is_training(clip.utterance.split))
            yield from map(self.checks, self.pairing(training, self.source.seed))
        if self.originals or self.copies:
            yield from self._originals_and_copies()
        for number in range(self.noise_clips):
            utterance = Utterance(f"noise-{self.source.seed}-{number}", "", source="noise", split=self.source.split)
            yield made_clip(utterance, partial(self.augmenter.noise_only, seeded_key(self.source.seed, utterance.id)))

    @property
    def makes_audio(self) -> bool:
        return bool(self.copies or self.noise_clips or self.pairing)

    def count(self) -> int | None:
        """How many clips there are at most, if that is cheap to know. A malformed manifest raises here, at once."""
        if self.source.streamed:
            return None
        listed = sum(self.originals + self.copies * _is_training(clip.utterance.split) for clip in self.source)
        return listed + self.noise_clips + (self.pairing.count if self.pairing else 0)

    def _originals_and_copies(self) -> Iterator[Clip]:
        copied = False
        for clip in map(self.checks, self.source):
            if self.originals:
                yield clip
            if _is_training(clip.utterance.split):
                copied = True
                yield from (self._copy(clip, number) for number in range(self.copies))
        if self.copies and not copied:
            logger.warning("No copies were made: only training clips are augmented, and the source has none.")

    def _copy(self, clip: Clip, number: int) -> Clip:
        original, seed = clip.utterance, self.source.seed
        name = f"{original.id}~aug{seed}.{number}"
        utterance = replace(original, id=name, origins=original.origins or (original.id,))
        return made_clip(utterance, lambda: self.augmenter(clip.load(), seeded_key(seed, name)))


def _is_training(split: str | None) -> bool:
    return labelled_side(split) == TRAIN
