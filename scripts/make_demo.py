"""Synthesise the bundled demo: Mimi shards to train on, and Opus audio of unseen sentences to evaluate.

pip install --no-deps piper-tts    # with its dependencies, it would overwrite onnxruntime-gpu
python scripts/make_demo.py
"""

import io
import json
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import av
import numpy as np
import onnxruntime
from omegaconf import OmegaConf
from piper import PiperVoice, SynthesisConfig
from tqdm import tqdm

from tiny_audio import hub
from tiny_audio.audio.decode import read_audio, resample
from tiny_audio.data.shards import Row, shard_path, write_shard
from tiny_audio.frontends import Frontend, build_frontend
from tiny_audio.records import Utterance, Waveform

ROOT = Path(__file__).resolve().parents[1]
DEMO = ROOT / "tiny_audio" / "demo"
SEED, RATE = 0, 24_000
TRAIN_S, EVAL_SENTENCES, LONG_SENTENCES = 35 * 60, 40, 22
VOICES = ["ljspeech", "john", "kristin", "norman"]

WORDS = {
    "who": "doctor farmer teacher captain sister baby monkey tiger soldier neighbor",
    "kind": "happy little famous angry clever young",
    "verb": "found painted carried wanted opened dropped washed bought moved",
    "look": "yellow purple green heavy broken beautiful silver",
    "thing": "basket window piano umbrella bicycle table letter camera jacket box",
    "where": "behind near inside under",
    "place": "garden station kitchen bridge hospital river school",
    "when": "yesterday today again slowly",
    "whose": "the my your every",
    "which": "the this another",
    "the": "the",
}
PATTERNS = [
    "whose who verb which thing",
    "whose who verb which thing when",
    "whose kind who verb which thing",
    "whose who verb which look thing",
    "when whose kind who verb which look thing",
    "whose kind who verb which look thing when",
    "whose who verb which thing where the place",
    "whose kind who verb which thing where the place",
    "whose who verb which look thing where the place when",
    "where the place whose kind who verb which look thing",
]


def sentences(rng: random.Random) -> Iterator[str]:
    """Never the same one twice, so none of the evaluation's is trained on."""
    seen = set()
    while True:
        sentence = " ".join(rng.choice(WORDS[slot].split()) for slot in rng.choice(PATTERNS).split())
        if sentence not in seen:
            seen.add(sentence)
            yield sentence


def load_voice(name: str) -> PiperVoice:
    file = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    return PiperVoice.load(hub.fetch("rhasspy/piper-voices", [f"{file}.json", file]) / file)


def speak(voice: PiperVoice, lines: Sequence[str], rng: random.Random) -> bytes:
    """Opus. The pauses vary, so that words fall anywhere on Mimi's 80 ms grid."""
    parts = []
    for line in lines:
        manner = SynthesisConfig(
            length_scale=rng.uniform(1.0, 1.15), noise_scale=0.4, noise_w_scale=0.4, volume=rng.uniform(0.4, 0.8)
        )
        (chunk,) = voice.synthesize(f"{line}.", manner)
        speech = resample(Waveform(chunk.audio_float_array, chunk.sample_rate), RATE).samples
        parts.append(np.pad(speech, (rng.randrange(RATE // 3), rng.randrange(RATE // 4))))
    frame = av.AudioFrame.from_ndarray(np.concatenate(parts)[None], format="flt", layout="mono")
    frame.sample_rate = RATE
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="ogg") as container:
        stream = container.add_stream("libopus", rate=RATE, layout="mono", bit_rate=32_000, format="flt")
        container.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


def write_evaluation(voices: Sequence[PiperVoice], text: Iterator[str], rng: random.Random) -> None:
    (DEMO / "audio").mkdir(parents=True, exist_ok=True)
    clips = {f"eval-{number:02d}": 1 for number in range(EVAL_SENTENCES)} | {"eval-long": LONG_SENTENCES}
    with (DEMO / "eval.jsonl").open("w", encoding="utf-8") as manifest:
        for number, (name, count) in enumerate(clips.items()):
            lines, path = list(islice(text, count)), f"audio/{name}.opus"
            (DEMO / path).write_bytes(speak(voices[number % len(voices)], lines, rng))
            duration = round(read_audio(DEMO / path).duration_s, 3)
            row = {"id": name, "audio_filepath": path, "text": " ".join(lines), "duration": duration, "language": "en"}
            print(json.dumps(row), file=manifest)


def training_rows(
    frontend: Frontend, voices: Sequence[PiperVoice], text: Iterator[str], rng: random.Random
) -> Iterator[Row]:
    number, total_s = 0, 0.0
    with tqdm(total=TRAIN_S, unit="s") as progress:
        while total_s < TRAIN_S:
            # Some clips hold several sentences, as the chunks of a long recording do.
            lines = list(islice(text, rng.choice([2, 3, 4]) if rng.random() < 0.15 else 1))
            audio = read_audio(speak(voices[number % len(voices)], lines, rng))
            utterance = Utterance(
                f"train-{number:04d}", " ".join(lines), "en", None, "demo", duration_s=audio.duration_s
            )
            yield utterance, frontend.encode([audio])[0]
            number, total_s = number + 1, total_s + audio.duration_s
            progress.update(int(total_s) - progress.n)


def main() -> None:
    onnxruntime.set_seed(SEED)
    rng = random.Random(SEED)
    voices, text = [load_voice(name) for name in VOICES], sentences(random.Random(SEED))
    frontend = build_frontend(**OmegaConf.load(ROOT / "conf" / "frontend" / "mimi.yaml"))
    write_evaluation(voices, text, rng)
    write_shard(shard_path(DEMO / "shards", "en", 0), training_rows(frontend, voices, text, rng), frontend.spec)


if __name__ == "__main__":
    main()
