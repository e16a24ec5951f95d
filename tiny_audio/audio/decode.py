"""Audio and video files to mono waveforms, through the FFmpeg that PyAV's wheels carry."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np
import soxr

from tiny_audio.errors import UserError
from tiny_audio.records import Waveform

BLOCK_SAMPLES = 3 << 14  # A multiple of every ratio between Opus's rates.
# Lossy decoders need some audio before a seek's target to settle.
SEEK_MARGIN_S = 1.0


def read_audio(source: Path | bytes, start_s: float = 0.0, duration_s: float | None = None) -> Waveform:
    """A whole file or a span of it, at the source's own rate."""
    return join(list(stream_audio(source, start_s, duration_s)))


def stream_audio(source: Path | bytes, start_s: float = 0.0, duration_s: float | None = None) -> Iterator[Waveform]:
    """The same samples as `read_audio`, as one or more blocks of a few seconds. A block may be empty."""
    with _open(source) as container:
        for block in _span(container, start_s, duration_s):
            if not np.isfinite(block.samples).all():
                raise UserError(f"{_name(source)} holds samples that are not finite numbers. Export it again.")
            yield block


def declared_duration_s(source: Path | bytes) -> float:
    """What the header says, without decoding. It can be an estimate, and is 0 when there is none."""
    with _open(source) as container:
        return (container.duration or 0) / av.time_base


def join(blocks: list[Waveform]) -> Waveform:
    return Waveform(np.concatenate([block.samples for block in blocks]), blocks[0].sample_rate)


def resample(waveform: Waveform, rate: int) -> Waveform:
    if waveform.sample_rate == rate:
        return waveform
    return Waveform(soxr.resample(waveform.samples, waveform.sample_rate, rate, quality="HQ"), rate)


def encode_audio(waveform: Waveform) -> bytes:
    """16-bit FLAC, of one sample or more."""
    pcm = np.clip(np.rint(waveform.samples * 32768), -32768, 32767).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
    frame.sample_rate = waveform.sample_rate
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="flac") as container:
        stream = container.add_stream("flac", rate=waveform.sample_rate, layout="mono")
        container.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


@contextmanager
def _open(source: Path | bytes) -> Iterator[av.container.InputContainer]:
    # A playlist posing as audio must not reach the network, and a name with a colon must not pass for a URL.
    file = io.BytesIO(source) if isinstance(source, bytes) else str(source.absolute())
    try:
        with av.open(file, "r", options={"protocol_whitelist": "file"}) as container:
            if not container.streams.audio:
                raise UserError(f"{_name(source)} has no audio track.")
            yield container
    except FileNotFoundError:
        raise UserError(f"{_name(source)} does not exist.") from None
    except OSError as error:
        raise UserError(f"Cannot read {_name(source)}: {error.strerror}.") from None
    except av.FFmpegError as error:
        raise UserError(f"{_name(source)} is corrupt, empty or not audio: {error.strerror}.") from None


def _name(source: Path | bytes) -> str:
    return "The data" if isinstance(source, bytes) else str(source)


def _span(container: av.container.InputContainer, start_s: float, duration_s: float | None) -> Iterator[Waveform]:
    stream = container.streams.audio[0]
    time_base = stream.time_base or Fraction(1)
    origin_s = float((stream.start_time or 0) * time_base)
    # Timestamps coarser than a sample (Matroska's milliseconds) cannot place a seek: such files are read through.
    seek = start_s > 2 * SEEK_MARGIN_S and time_base * stream.codec_context.rate <= 1
    if seek:
        container.seek(int((origin_s + start_s - SEEK_MARGIN_S) / time_base), stream=stream)
    frames = container.decode(stream)
    first = next(frames, None)
    if first is None:
        yield Waveform(np.zeros(0, np.float32), stream.codec_context.rate or 16000)
        return
    rate = _recorded_rate(stream) or first.sample_rate
    position = round(((first.time or 0) - origin_s) * rate) if seek else 0
    start = round(start_s * rate)
    stop = None if duration_s is None else start + round(duration_s * rate)
    for block in _at_rate(_mono_blocks(chain([first], frames), first.sample_rate), first.sample_rate, rate):
        yield Waveform(block[max(start - position, 0) : None if stop is None else max(stop - position, 0)], rate)
        position += len(block)
        if stop is not None and position >= stop:
            return


def _recorded_rate(stream: av.AudioStream) -> int:
    """The rate that went into an Opus encoder, else 0. FFmpeg itself decodes all Opus at 48 kHz."""
    header = stream.codec_context.extradata or b""
    rate = int.from_bytes(header[12:16], "little") if header.startswith(b"OpusHead") else 0
    return rate if 8000 <= rate <= 48000 else 0


def _mono_blocks(frames: Iterator[av.AudioFrame], rate: int) -> Iterator[np.ndarray]:
    """The mean of the channels at `rate`, even where a broadcast changes its format midway."""
    for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.layout.nb_channels, frame.sample_rate)):
        converter = av.AudioResampler(format="flt", rate=rate, frame_size=BLOCK_SAMPLES)
        for frame in chain(alike, [None]):
            for block in converter.resample(frame):
                yield block.to_ndarray().reshape(block.samples, -1).mean(axis=1)


def _at_rate(blocks: Iterator[np.ndarray], from_rate: int, rate: int) -> Iterator[np.ndarray]:
    """Opus at its recorded rate. It holds nothing above that, so libopus itself just keeps every nth sample."""
    if from_rate % rate == 0:
        yield from (block[:: from_rate // rate] for block in blocks)
        return
    resampler = soxr.ResampleStream(from_rate, rate, 1, quality="HQ")
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
