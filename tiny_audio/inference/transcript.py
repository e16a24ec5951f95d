"""What was said in a recording and when, as text, JSON or subtitles."""

import html
import json
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

from tiny_audio.errors import UserError
from tiny_audio.records import Word

FORMATS = ("txt", "json", "srt", "vtt")
LINE_CHARACTERS = 42
CUE_CHARACTERS, CUE_S, CUE_PAUSE_S = 76, 7.0, 1.0


@dataclass(frozen=True)
class Segment:
    """One chunk of a recording. All times count from the recording's start."""

    start_s: float
    end_s: float
    text: str = ""
    words: tuple[Word, ...] | None = None
    """None unless they were asked for and the model has a CTC head."""
    runaway: bool = False
    skipped: str | None = None
    """Why the chunk was not decoded."""


@dataclass(frozen=True)
class Transcript:
    """`chunks` tile the recording, up to the point where `error`, if there is one, stopped its reading."""

    chunks: tuple[Segment, ...]
    error: str | None = None

    @property
    def segments(self) -> list[Segment]:
        return [chunk for chunk in self.chunks if not chunk.skipped]

    @property
    def skipped(self) -> list[Segment]:
        return [chunk for chunk in self.chunks if chunk.skipped]

    @property
    def text(self) -> str:
        return " ".join(chunk.text for chunk in self.chunks if chunk.text)

    @property
    def duration_s(self) -> float:
        return self.chunks[-1].end_s if self.chunks else 0.0

    @property
    def runaways(self) -> int:
        return sum(chunk.runaway for chunk in self.chunks)

    def __str__(self) -> str:
        return self.text

    def to_dict(self) -> dict[str, object]:
        return {
            "text": self.text,
            "duration_s": self.duration_s,
            "runaways": self.runaways,
            "segments": [{k: v for k, v in asdict(chunk).items() if k != "skipped"} for chunk in self.segments],
            "skipped": [{"start_s": c.start_s, "end_s": c.end_s, "reason": c.skipped} for c in self.skipped],
            "error": self.error,
        }

    def format(self, name: str) -> str:
        """The whole transcript as one of `FORMATS`."""
        if name == "json":
            return json.dumps(self.to_dict(), ensure_ascii=False) + "\n"
        return "".join(render(self.chunks, name))


def render(segments: Iterable[Segment], name: str) -> Iterator[str]:
    """Text or subtitles, piece by piece as `segments` arrive."""
    if name not in FORMATS:
        raise UserError(f"Unknown format {name!r}. Use one of {', '.join(FORMATS)}.")
    spoken = (segment for segment in segments if segment.text)
    if name == "txt":
        for number, segment in enumerate(spoken):
            yield f" {segment.text}" if number else segment.text
        yield "\n"
        return
    if name == "vtt":
        yield "WEBVTT\n\n"
    for number, cue in enumerate((cue for segment in spoken for cue in _cues(segment)), start=1):
        lines = "\n".join(textwrap.wrap(" ".join(word.text for word in cue), LINE_CHARACTERS, break_long_words=False))
        times = f"{_clock(cue[0].start_s)} --> {_clock(max(cue[-1].end_s, cue[0].start_s + 0.001))}"
        if name == "vtt":
            yield f"{times}\n{html.escape(lines, quote=False)}\n\n"
        else:
            # SRT has no escapes, and its players take <...> and {...} for styling.
            yield f"{number}\n{times.replace('.', ',')}\n{lines.translate(str.maketrans('<>{}', '‹›()'))}\n\n"


def _cues(segment: Segment) -> Iterator[list[Word]]:
    """Runs of words short enough to read; without word times, the segment's time is shared out evenly."""
    cue: list[Word] = []
    for word in segment.words or _evenly_timed(segment):
        if cue and (
            sum(len(earlier.text) + 1 for earlier in cue) + len(word.text) > CUE_CHARACTERS
            or word.end_s - cue[0].start_s > CUE_S
            or word.start_s - cue[-1].end_s > CUE_PAUSE_S
        ):
            yield cue
            cue = []
        cue.append(word)
    yield cue


def _evenly_timed(segment: Segment) -> list[Word]:
    words = segment.text.split()
    step_s = (segment.end_s - segment.start_s) / len(words)
    return [Word(w, segment.start_s + i * step_s, segment.start_s + (i + 1) * step_s) for i, w in enumerate(words)]


def _clock(time_s: float) -> str:
    seconds, milliseconds = divmod(round(time_s * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{milliseconds:03}"
