"""Small corpora on disk, made of tones."""

import json

import av
import numpy as np

from tiny_audio.records import Waveform


def tone(duration_s, rate=16_000, hertz=440.0, level=0.3):
    times = np.arange(round(duration_s * rate)) / rate
    return Waveform((level * np.sin(2 * np.pi * hertz * times)).astype(np.float32), rate)


def write_audio(path, waveform, codec=None, channels=None, video=False):
    """`channels` gives each channel's gain. The container follows the suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    gains = np.array(channels or [1], np.float32)
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(gains)]
    with av.open(str(path), "w") as container:
        picture = container.add_stream("mpeg4", rate=1, width=16, height=16) if video else None
        stream = container.add_stream(codec or container.default_audio_codec, rate=waveform.sample_rate, layout=layout)
        if picture:
            container.mux(picture.encode(av.VideoFrame(16, 16, "yuv420p")) + picture.encode(None))
        frame = av.AudioFrame.from_ndarray(gains[:, None] * waveform.samples, format="fltp", layout=layout)
        frame.sample_rate, frame.pts = waveform.sample_rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def write_corpus(folder, count, languages=("en", "hi"), duration_s=1.2):
    """Clips `c0`, `c1` and so on, each with its own pitch. Returns the manifest's rows."""
    rows = []
    for number in range(count):
        write_audio(folder / f"c{number}.wav", tone(duration_s, hertz=200 + 10 * number))
        row = {"id": f"c{number}", "audio_filepath": f"c{number}.wav", "text": f"clip {number}."}
        rows.append(row | {"language": languages[number % len(languages)], "speaker": f"s{number % 3}"})
    write_lines(folder / "manifest.jsonl", rows)
    return rows


def write_packed(folder, tokens=True):
    """Two clips and their code-switched pair as pcm24k.i16. Clip N lasts N + 1 seconds, and its tokens all equal N."""
    rows = [
        {"id": "a", "ds": "books", "lang": "eng", "spk": "007", "text": "one"},
        {"id": "b", "ds": "talks", "lang": "hin", "spk": "8", "text": "दो"},
        {"id": "ab", "ds": "cs_pairs", "lang": "cs", "src": ["a", "b"], "text": "<eng>one</eng> <hin>दो</hin>"},
    ]
    starts_s = (0, 1, 3)
    for number, row in enumerate(rows):
        row |= {"split": "train", "dur": number + 1, "off24": 24_000 * starts_s[number], "n24": 24_000 * (number + 1)}
    write_lines(folder / "meta.jsonl", rows)
    np.repeat([100, 200, 300], [24_000, 48_000, 72_000]).astype("<i2").tofile(folder / "pcm24k.i16")
    if tokens:
        index = [{"id": row["id"], "toff": 25 * starts_s[n], "ntok": 25 * (n + 1)} for n, row in enumerate(rows)]
        write_lines(folder / "s3tok.jsonl", index[::-1])
        np.repeat([0, 1, 2], [25, 50, 75]).astype("<i4").tofile(folder / "s3tok.i32")
        np.save(folder / "campplus.npy", np.arange(3, dtype=np.float32)[:, None].repeat(192, axis=1))
    return folder
