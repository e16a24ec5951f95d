"""A clip of a corpus: what is known about it, and a way to hear it later."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tiny_audio.audio.decode import join, stream_audio
from tiny_audio.errors import UserError
from tiny_audio.records import Frames, Utterance, Waveform

MIXED_LANGUAGE = "mul"
"""ISO 639's code for several languages."""
# A writer that cannot seek, such as a pipe, leaves about this much as the size of a WAV file.
UNKNOWN_WAV_BYTES = 0x7FFF0000


@dataclass(frozen=True)
class Clip:
    """Nothing is decoded until it is asked for, and whatever is wrong with a clip is raised then, as a UserError."""

    utterance: Utterance
    stream: Callable[[], Iterator[Waveform]]
    """The sound in blocks, for recordings too long to hold."""
    tokens: Callable[[], Frames] | None = None
    """S3 tokens that came with the corpus."""

    def load(self) -> Waveform:
        return join(list(self.stream()))


def file_clip(utterance: Utterance, audio: Path | bytes, start_s: float = 0.0, duration_s: float | None = None) -> Clip:
    def stream() -> Iterator[Waveform]:
        if isinstance(audio, Path) and os.path.isfile(audio):  # noqa: PTH113 (Path.is_file raises on a long name)
            _require_whole_wav(audio)
        return stream_audio(audio, start_s, duration_s)

    return Clip(utterance, stream)


def made_clip(utterance: Utterance, make: Callable[[], Waveform]) -> Clip:
    return Clip(utterance, lambda: iter([make()]))


def broken_clip(utterance: Utterance, reason: str) -> Clip:
    def fail() -> NoReturn:
        raise UserError(reason)

    return Clip(utterance, fail, fail)


def _require_whole_wav(path: Path) -> None:
    """FFmpeg plays what is left of a half-copied WAV file without complaint, but its transcript is whole."""
    try:
        with path.open("rb") as file:
            head = file.read(8)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    promised, found = int.from_bytes(head[4:], "little"), path.stat().st_size
    if head.startswith(b"RIFF") and found + 1024 < promised < UNKNOWN_WAV_BYTES:
        raise UserError(f"{path} is cut short: it has {found} of its {promised + 8} bytes. Copy it again.")
