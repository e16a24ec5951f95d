"""The chunked path: recordings to transcripts, batched across recordings and read while the model works."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, overload

import numpy as np

from tiny_audio.audio.decode import stream_audio
from tiny_audio.errors import UserError
from tiny_audio.inference.chunking import Chunk, ChunkOptions, Recording, chunk_recording
from tiny_audio.inference.transcript import Segment, Transcript
from tiny_audio.records import Frames, Hypothesis, Waveform, Word

if TYPE_CHECKING:
    from tiny_audio.model.export import Export

LEAD_IN_S = 0.25
MAX_LEAD_IN_S = 10.0
# Small enough for text to keep appearing on a long file. Evaluation takes more.
BATCH_S = 30.0

Audio = str | os.PathLike[str] | bytes | np.ndarray | tuple[np.ndarray, int] | Waveform

logger = logging.getLogger(__name__)


class Recognizer(Protocol):
    @property
    def export(self) -> Export | None:
        """None for a model that is not ours, which takes waveforms only."""

    def recognize(
        self, clips: Sequence[Waveform | Frames], languages: Sequence[str | None], word_times: bool
    ) -> list[Hypothesis]: ...


@dataclass(frozen=True, eq=False)
class Job:
    """A recording to transcribe, or a clip of `duration_s` that a front end has already heard."""

    name: str
    audio: Recording | Frames
    language: str | None = None
    duration_s: float = 0.0


@dataclass(frozen=True)
class End:
    """Follows a job's last chunk."""

    error: str | None = None


class Transcriber:
    def __init__(
        self,
        recognizer: Recognizer,
        chunking: ChunkOptions | None = None,
        lead_in_s: float = LEAD_IN_S,
        batch_s: float = BATCH_S,
    ) -> None:
        if not (isinstance(lead_in_s, int | float) and 0 <= lead_in_s <= MAX_LEAD_IN_S):
            raise UserError(f"The lead-in must be from 0 to {MAX_LEAD_IN_S:g} seconds, not {lead_in_s}.")
        if not (isinstance(batch_s, int | float) and batch_s > 0):
            raise UserError(f"A batch must hold a positive number of seconds, not {batch_s}.")
        self.recognizer, self.chunking = recognizer, chunking or ChunkOptions()
        self.lead_in_s, self.batch_s = lead_in_s, batch_s

    @overload
    def transcribe(self, audio: Audio, sample_rate: int | None = ..., language: str | None = ...) -> Transcript: ...

    @overload
    def transcribe(
        self, audio: list[Audio], sample_rate: int | None = ..., language: str | None = ...
    ) -> list[Transcript]: ...

    def transcribe(
        self, audio: Audio | list[Audio], sample_rate: int | None = None, language: str | None = None
    ) -> Transcript | list[Transcript]:
        """A path, a file's bytes, `(array, rate)`, an array with `sample_rate`, or a list of them.

        Unreadable audio raises `UserError`, except in a list, where its transcript carries the `error`.
        """
        items = audio if isinstance(audio, list) else [audio]
        jobs = [Job(f"item {index}", as_recording(item, sample_rate), language) for index, item in enumerate(items)]
        transcripts = [transcript for group in self.transcripts(jobs, word_times=True) for _, transcript in group]
        if isinstance(audio, list):
            for job, transcript in zip(jobs, transcripts, strict=True):
                if transcript.error:
                    logger.warning("%s: %s", job.name, transcript.error)
            return transcripts
        if transcripts[0].error:
            raise UserError(transcripts[0].error)
        return transcripts[0]

    def transcripts(self, jobs: Iterable[Job], word_times: bool = False) -> Iterator[list[tuple[Job, Transcript]]]:
        """Groups of finished jobs, in order. Started again after any group, the rest fall into the same batches."""
        group: list[tuple[Job, Transcript]] = []
        segments: list[Segment] = []
        for batch in self.batches(jobs, word_times):
            for job, event in batch:
                if isinstance(event, End):
                    group.append((job, Transcript(tuple(segments), event.error)))
                    segments = []
                else:
                    segments.append(event)
            if isinstance(batch[-1][1], End):
                yield group
                group = []

    def batches(self, jobs: Iterable[Job], word_times: bool = False) -> Iterator[list[tuple[Job, Segment | End]]]:
        """Each job's segments and then its `End`, in order, as soon as they are decoded."""
        reading = self._read_batches(jobs)
        with ThreadPoolExecutor(1) as reader:
            upcoming = reader.submit(lambda: next(reading, None))
            while batch := upcoming.result():
                upcoming = reader.submit(lambda: next(reading, None))
                yield self._decode(batch, word_times)

    def _read_batches(self, jobs: Iterable[Job]) -> Iterator[list[tuple[Job, Chunk | End]]]:
        batch: list[tuple[Job, Chunk | End]] = []
        batch_s = group_s = 0.0
        for job in jobs:
            for event in self._read(job):
                if isinstance(event, Chunk):
                    if batch_s >= self.batch_s:
                        yield batch
                        batch, batch_s = [], 0.0
                    batch_s += event.end_s - event.start_s
                    group_s += event.end_s - event.start_s
                batch.append((job, event))
            if group_s >= self.batch_s:
                yield batch
                batch, batch_s, group_s = [], 0.0, 0.0
        if batch:
            yield batch

    def _read(self, job: Job) -> Iterator[Chunk | End]:
        try:
            if isinstance(job.audio, Frames):
                yield Chunk(0.0, job.duration_s, job.audio)
            else:
                yield from chunk_recording(job.audio, self.chunking)
        except (UserError, OSError) as error:
            yield End(str(error))
        else:
            yield End()

    def _decode(self, batch: list[tuple[Job, Chunk | End]], word_times: bool) -> list[tuple[Job, Segment | End]]:
        heard = [(job, event.sound) for job, event in batch if isinstance(event, Chunk) and event.sound is not None]
        clips, languages = [self._with_lead_in(sound) for _, sound in heard], [job.language for job, _ in heard]
        hypotheses = iter(self.recognizer.recognize(clips, languages, word_times) if clips else [])
        return [
            (job, self._segment(event, Hypothesis("") if event.skipped else next(hypotheses)))
            if isinstance(event, Chunk)
            else (job, event)
            for job, event in batch
        ]

    def _with_lead_in(self, sound: Waveform | Frames) -> Waveform | Frames:
        if isinstance(sound, Frames):
            return sound
        return Waveform(np.pad(sound.samples, (round(self.lead_in_s * sound.sample_rate), 0)), sound.sample_rate)

    def _segment(self, chunk: Chunk, hypothesis: Hypothesis) -> Segment:
        def place(time_s: float) -> float:
            return round(min(chunk.start_s + max(time_s - self.lead_in_s, 0), chunk.end_s), 3)

        words = hypothesis.words and tuple(Word(w.text, place(w.start_s), place(w.end_s)) for w in hypothesis.words)
        text = " ".join(hypothesis.text.split())
        return Segment(round(chunk.start_s, 3), round(chunk.end_s, 3), text, words, hypothesis.runaway, chunk.skipped)


def as_recording(audio: Audio, sample_rate: int | None = None) -> Recording:
    if isinstance(audio, bytes):
        return partial(stream_audio, audio)
    if isinstance(audio, str | os.PathLike):
        path = Path(os.path.expanduser(audio))  # noqa: PTH111 (Path.expanduser raises on a name like ~draft.wav)
        # A pipe can be read only once, and a recording may be read twice.
        source = cache(lambda: path.read_bytes() if path.is_fifo() else path)
        return lambda: stream_audio(source())
    if isinstance(audio, Waveform):
        audio = audio.samples, audio.sample_rate
    samples, rate = audio if isinstance(audio, tuple) and len(audio) == 2 else (audio, sample_rate)
    return lambda: [_from_array(np.asarray(samples), rate)]


def _from_array(samples: np.ndarray, rate: Any) -> Waveform:
    if samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)):
        raise UserError(
            f"Audio is a path, bytes, or a float, int16 or int32 array of one or two axes, "
            f"not {samples.dtype} of shape {samples.shape}."
        )
    if not (isinstance(rate, int | float | np.integer) and 1000 <= rate <= 1e6):
        raise UserError(f"An array needs its rate in hertz, not {rate}: pass (array, 16000) or sample_rate=16000.")
    samples = samples.astype(np.float32) / (1 if samples.dtype.kind == "f" else -np.iinfo(samples.dtype).min)
    # Decoders overshoot 1 a little; integers cast to float overshoot it by thousands.
    if not np.abs(samples).max(initial=0) <= 8:
        raise UserError(f"Float samples must be finite and within [-1, 1], but these reach {np.abs(samples).max():g}.")
    if samples.ndim == 2 and samples.size:
        samples = samples.mean(axis=int(np.argmin(samples.shape)))
    return Waveform(samples.ravel(), int(rate))
