"""Clips to shards.

The corpus is cut into blocks of consecutive clips, and block N becomes shard N of each of its languages. Blocks are
the unit of resuming and of sharing work between ranks, so the result depends on neither. Threads decode the next
clips while others run the front end: FFmpeg, soxr and the models all release the GIL.
"""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

from tqdm import tqdm

from tiny_audio.audio.decode import encode_audio
from tiny_audio.corpus.checks import require_valid_tokens
from tiny_audio.corpus.clips import Clip
from tiny_audio.corpus.output import OutputFolder, Receipt, Summary
from tiny_audio.corpus.tally import Total, add_up
from tiny_audio.data.shards import Row, shard_path, write_shard
from tiny_audio.errors import UserError
from tiny_audio.records import Frames, FrontendSpec, Utterance, Waveform

CLIPS_AHEAD_PER_THREAD = 4


@dataclass(frozen=True)
class Content:
    """What shards hold of a clip."""

    spec: FrontendSpec
    read: Callable[[Clip], tuple[float, Frames]]
    """A clip's duration and what is stored of it. Runs on many threads."""
    lanes: int = 0
    """How many of them may be inside a model at once."""

    @classmethod
    def frames(cls, spec: FrontendSpec, encode: Callable[[Waveform], Frames], lanes: int = 1) -> Content:
        free_lane = threading.Semaphore(lanes)

        def read(clip: Clip) -> tuple[float, Frames]:
            waveform = clip.load()
            with free_lane:
                return waveform.duration_s, encode(waveform)

        return cls(spec, read, lanes)

    @classmethod
    def audio(cls, spec: FrontendSpec) -> Content:
        def read(clip: Clip) -> tuple[float, Frames]:
            waveform = clip.load()
            return waveform.duration_s, Frames(audio=encode_audio(waveform))

        return cls(spec, read)

    @classmethod
    def tokens(cls, spec: FrontendSpec) -> Content:
        """Those that came with the corpus. Its audio is left unread."""

        def read(clip: Clip) -> tuple[float, Frames]:
            assert clip.tokens
            frames, duration_s = clip.tokens(), clip.utterance.duration_s or 0
            require_valid_tokens(frames, spec, duration_s)
            return duration_s, frames if spec.speaker_dim else replace(frames, speaker_vector=None)

        return cls(spec, read)


@dataclass(frozen=True)
class _Job:
    block: int
    digest: str
    position: int
    utterance: Utterance
    reading: Future[tuple[float, Frames]]


@dataclass(frozen=True)
class Preparation:
    content: Content
    output: OutputFolder
    shard_clips: int
    workers: int
    rank: int
    world_size: int

    def run(self, clips: Iterable[Clip], total: int | None) -> Summary | None:
        """Write this rank's blocks that are not yet there. The rank that finishes last gets the summary."""
        threads = self.workers + self.content.lanes
        pool, blocks = ThreadPoolExecutor(threads), 0

        def jobs() -> Iterator[_Job]:
            nonlocal blocks
            remaining = iter(clips)
            while members := list(islice(remaining, self.shard_clips)):
                if blocks % self.world_size == self.rank and not self._is_done(blocks, members):
                    yield from self._submit(blocks, members, pool)
                else:
                    progress.update(len(members))
                blocks += 1

        try:
            with tqdm(total=total, unit="clip", desc="prepare", disable=None) as progress:
                started = _ahead(jobs(), CLIPS_AHEAD_PER_THREAD * threads)
                for (block, digest), alike in groupby(started, lambda job: (job.block, job.digest)):
                    self._write_block(block, digest, alike, progress)
        finally:
            pool.shutdown(cancel_futures=True)
        return self.output.finish(blocks)

    def _is_done(self, block: int, clips: list[Clip]) -> bool:
        receipt = self.output.receipt(block)
        if receipt is None or not receipt.totals:
            return False
        if receipt.digest != _digest(clips):
            raise self.output.source_changed()
        mended = (self._is_readable(clips[reject["position"]]) for reject in receipt.rejects)
        return self.output.has_shards(block, receipt) and not any(mended)

    def _is_readable(self, clip: Clip) -> bool:
        try:
            self.content.read(clip)
        except UserError:
            return False
        return True

    def _submit(self, block: int, clips: list[Clip], pool: ThreadPoolExecutor) -> Iterator[_Job]:
        """By language, so that one shard is written at a time and no frames wait in memory."""
        digest = _digest(clips)
        for position, clip in sorted(enumerate(clips), key=lambda item: _language(item[1].utterance)):
            yield _Job(block, digest, position, clip.utterance, pool.submit(self.content.read, clip))

    def _write_block(self, block: int, digest: str, jobs: Iterable[_Job], progress: tqdm) -> None:
        totals: list[Total] = []
        rejects: list[dict[str, Any]] = []

        def rows() -> Iterator[Row]:
            for job in jobs:
                progress.update()
                try:
                    duration_s, frames = job.reading.result()
                except UserError as error:
                    rejects.append({"id": job.utterance.id, "reason": str(error), "position": job.position})
                    continue
                utterance = replace(job.utterance, duration_s=duration_s)
                totals.append(Total.of(utterance))
                yield utterance, frames

        self.output.begin(block)
        for language, alike in groupby(rows(), lambda row: _language(row[0])):
            write_shard(shard_path(self.output.root, language, block), alike, self.content.spec)
        self.output.commit(block, Receipt(digest, add_up(totals), sorted(rejects, key=lambda row: row["position"])))


def _language(utterance: Utterance) -> str:
    return Total.of(utterance).language


def _digest(clips: list[Clip]) -> str:
    return hashlib.sha256(ascii([tuple(vars(clip.utterance).values()) for clip in clips]).encode()).hexdigest()


def _ahead(jobs: Iterator[_Job], distance: int) -> Iterator[_Job]:
    """`jobs`, each started `distance` places before it is handed on."""
    waiting = deque(islice(jobs, distance))
    while waiting:
        waiting.extend(islice(jobs, 1))
        yield waiting.popleft()
