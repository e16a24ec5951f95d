"""A recording to chunks that tile it, each either fit to decode or skipped for a stated reason.

Audio arrives as blocks and leaves as chunks, so memory does not grow with a recording's length.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise

import numpy as np

from tiny_audio.audio.levels import amplitude, frame_rms
from tiny_audio.errors import UserError
from tiny_audio.inference.speech import find_speech
from tiny_audio.records import Frames, Waveform

Recording = Callable[[], Iterable[Waveform]]
"""Gives a recording's blocks from its start, as often as it is called."""

# A lull's ends move inwards to the quietest frame this near, which spares soft sounds at the edges of words.
LULL_EDGE_S = 0.6
BOOSTED_DBFS = -18.0


@dataclass(frozen=True)
class ChunkOptions:
    max_s: float = 18.0
    min_s: float = 8.0
    frame_s: float = 0.1
    silence_rms: float = 1e-5
    speech_percentile: float = 95.0
    room_tone_db: float = 30.0
    """A chunk that stays this far under the recording's speech level is room tone, unless it is heard to be speech."""
    speech_test: bool = True
    """False leaves only the rules above."""
    lull_db: float = 25.0
    lull_s: float = 1.5
    """A stretch this long and `lull_db` under its chunk's loudest frame is room tone or a far talker."""
    quiet_dbfs: float = -35.0
    """Speech whose loudest frame is under this is amplified."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, bool if name == "speech_test" else int | float) or not np.isfinite(value):
                raise UserError(f"chunking.{name}={value} is not like its default, {getattr(ChunkOptions, name)}.")
        if not 0.001 <= self.frame_s <= min(self.min_s, (self.max_s - self.min_s) / 2):
            raise UserError(
                f"Chunks of min_s={self.min_s} to max_s={self.max_s} cannot be cut in frames of frame_s={self.frame_s}."
                " Make min_s at least one frame, and max_s at least two frames more."
            )
        if not 0 <= self.speech_percentile <= 100:
            raise UserError(f"chunking.speech_percentile={self.speech_percentile} must be between 0 and 100.")

    def frame_samples(self, sample_rate: int) -> int:
        return max(round(self.frame_s * sample_rate), 1)

    def levels(self, waveform: Waveform) -> np.ndarray:
        return frame_rms(waveform.samples, self.frame_samples(waveform.sample_rate))


@dataclass(frozen=True)
class Chunk:
    start_s: float
    end_s: float
    sound: Waveform | Frames | None
    """What to decode; None when skipped."""
    skipped: str | None = None


def chunk_recording(recording: Recording, options: ChunkOptions) -> Iterator[Chunk]:
    @cache
    def speech_level() -> float:
        """Takes a second pass over the recording, so it is measured only if a decision turns on it."""
        levels = np.concatenate([options.levels(part) for part in cut(recording(), options)])
        return float(np.percentile(levels, options.speech_percentile))

    start = 0
    alone = True
    for part, following in pairwise(chain(cut(recording(), options), [None])):
        assert part is not None
        alone = alone and following is None
        for piece in _split_at_lulls(part, alone, options) if options.speech_test else [part]:
            skipped = _reason_to_skip(piece, None if alone else speech_level, options)
            heard = None if skipped else _audible(piece, options)
            end = start + len(piece.samples)
            yield Chunk(start / piece.sample_rate, end / piece.sample_rate, heard, skipped)
            start = end


def cut(blocks: Iterable[Waveform], options: ChunkOptions) -> Iterator[Waveform]:
    """While more than `max_s` remain, cut in the middle of the quietest frame between `min_s` and `max_s`."""
    rest, rate = np.zeros(0, np.float32), 0
    for block in blocks:
        rest, rate = np.concatenate([rest, block.samples]), block.sample_rate
        earliest, latest, frame = round(options.min_s * rate), round(options.max_s * rate), options.frame_samples(rate)
        while len(rest) > latest:
            end = earliest + int(frame_rms(rest[earliest:latest], frame).argmin()) * frame + frame // 2
            yield Waveform(rest[:end], rate)
            rest = rest[end:]
    if rate:
        yield Waveform(rest, rate)


def _split_at_lulls(part: Waveform, alone: bool, options: ChunkOptions) -> list[Waveform]:
    """Part the lulls from the rest, so that a far talker is amplified and room tone is not decoded with speech."""
    frame, rate = options.frame_samples(part.sample_rate), part.sample_rate
    cuts: set[int] = set()
    for first, last in _lulls(options.levels(part), options):
        start = 0 if first is None else first * frame + frame // 2
        end = len(part.samples) if last is None else last * frame + frame // 2
        verdict = find_speech(Waveform(part.samples[start:end], rate))
        # A breath or an echo can pass for brief speech: it is neither amplified nor dropped.
        # A short clip keeps its pauses, as it does in shards.
        if verdict == "speech" or (verdict == "no speech" and not alone):
            cuts |= {start, end}
    return [Waveform(samples, rate) for samples in np.split(part.samples, sorted(cuts - {0, len(part.samples)}))]


def _lulls(levels: np.ndarray, options: ChunkOptions) -> Iterator[tuple[int | None, int | None]]:
    """Each lull's first and last frame; None where it reaches an end of the chunk."""
    quiet = levels < levels.max(initial=0) * amplitude(-options.lull_db)
    edge = max(round(LULL_EDGE_S / options.frame_s), 1)
    for start, end in np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2):
        if (end - start) * options.frame_s >= options.lull_s:
            lull = levels[start:end]
            first, last = start + lull[:edge].argmin(), end - 1 - lull[::-1][:edge].argmin()
            if first < last:
                yield (int(first) if start > 0 else None), (int(last) if end < len(levels) else None)


def _reason_to_skip(piece: Waveform, speech_level: Callable[[], float] | None, options: ChunkOptions) -> str | None:
    """`speech_level` is None in a recording of one chunk, which has nothing to be compared with."""
    if not len(piece.samples) or frame_rms(piece.samples, len(piece.samples))[0] <= options.silence_rms:
        return "digital silence"
    levels = options.levels(piece)
    if not len(levels):
        return "too short"
    verdict = find_speech(piece) if options.speech_test else "unsure"
    if verdict == "unsure" and speech_level and levels.max() < speech_level() * amplitude(-options.room_tone_db):
        return "room tone"
    return "no speech" if verdict == "no speech" else None


def _audible(piece: Waveform, options: ChunkOptions) -> Waveform:
    loudest = float(options.levels(piece).max())
    if not options.speech_test or not 0 < loudest < amplitude(options.quiet_dbfs):
        return piece
    return Waveform(np.clip(piece.samples * (amplitude(BOOSTED_DBFS) / loudest), -1, 1), piece.sample_rate)
