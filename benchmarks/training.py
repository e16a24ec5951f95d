"""The training pairs. Ours runs the real DataModule and Trainer; the baseline is a plain loop over transformers."""

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from harness import Result, Side, flop_counter, now, product_rate
from hydra import compose, initialize_config_dir
from lightning.pytorch.loggers.logger import DummyLogger
from material import Bench
from torch.nn.utils.rnn import pad_sequence

from tiny_audio import hub
from tiny_audio.cli.config import CONF, resolve
from tiny_audio.cli.train import build_run
from tiny_audio.data.shards import find_shards, read_rows, read_spec
from tiny_audio.hardware import pick_dtype

REQUEST = [{"role": "user", "content": "\0 Transcribe the speech to text"}]

Example = tuple[float, str, Any]
"""Seconds, text, and samples or ids."""


class Enough(Exception):
    pass


class Stopwatch(DummyLogger):
    """Reads the hours seen from the run's own log, and stops it before it validates."""

    def __init__(self, audio_s: float, clock: Callable[[], float], warm_steps: int) -> None:
        super().__init__()
        self.audio_s, self.clock, self.warm_steps, self.marks = audio_s, clock, warm_steps, []

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        if step < self.warm_steps:
            return
        hours = sum(value for name, value in metrics.items() if name.startswith("hours/"))
        self.marks.append((3600 * hours, self.clock()))
        if self.marks[-1][0] - self.marks[0][0] >= self.audio_s:
            raise Enough


def our_steps(bench: Bench, overrides: Sequence[str], watch: Stopwatch) -> list[float]:
    """Seconds of audio, and how far the watch's clock moved."""
    with initialize_config_dir(str(CONF), version_base="1.3"):
        fixed = [f"trainer.device={bench.device}", "stages.ctc.steps=0"]
        fixed += ["trainer.log_every=1"] * (bench.device.type == "cpu")  # On a GPU, logging waits for the step.
        config = resolve(compose("train", [*overrides, *fixed]))
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(Enough):
        build_run(config, Path(folder)).fit([watch])
    return np.subtract(watch.marks[-1], watch.marks[0]).tolist()


def ours(bench: Bench, overrides: Sequence[str], **notes: float) -> Side:
    """The steps' matrix products are counted in an untimed run, and set against the machine's best rate."""
    with flop_counter() as counter:
        watch = Stopwatch(bench.training_s, counter.get_total_flops, 1)
        counted_s, flops = our_steps(bench, [*overrides, "trainer.compile=false", "trainer.graphs=false"], watch)
    best = product_rate(bench.device, pick_dtype(bench.device))

    def side() -> Result:
        # A GPU's first steps compile and record, and the later ones are too quick to time in small numbers.
        times, warm_steps = (8, 50) if bench.device.type == "cuda" else (1, 1)
        start, watch = now(), Stopwatch(times * bench.training_s, now, warm_steps)
        audio_s, seconds = our_steps(bench, overrides, watch)
        notes.setdefault("first_start_s", round(watch.marks[0][1] - start, 1))
        share = flops / counted_s * audio_s / seconds / best
        return Result(audio_s, seconds, notes | {"machine_gflops": round(best / 1e9), "product_share": round(share, 2)})

    return side


class Stock(torch.nn.Module):
    """The usual speech LLM: an MLP on stacked frames, a padded batch, and transformers' own loss."""

    def __init__(self, name: str, frame_dim: int, stack: int) -> None:
        super().__init__()
        decoder = hub.fetch_model(name)
        self.lm = transformers.AutoModelForCausalLM.from_pretrained(decoder, dtype=torch.float32)
        self.tokenizer, self.stack = transformers.AutoTokenizer.from_pretrained(decoder), stack
        layers = torch.nn.Linear(frame_dim * stack, 1024), torch.nn.Linear(1024, self.lm.config.hidden_size)
        self.projector = torch.nn.Sequential(layers[0], torch.nn.GELU(), layers[1])
        text = "Speech:" + REQUEST[0]["content"] + ":"
        if self.tokenizer.chat_template:
            text = self.tokenizer.apply_chat_template(REQUEST, tokenize=False, add_generation_prompt=True)
        self.around = [self.tokenizer.encode(part, add_special_tokens=False) for part in text.split("\0")]

    def embed(self, ids: Sequence[int]) -> torch.Tensor:
        return self.lm.get_input_embeddings()(torch.tensor(ids, device=self.lm.device))

    def target(self, text: str) -> list[int]:
        return [*self.tokenizer.encode(f" {text.lower()}", add_special_tokens=False), self.tokenizer.eos_token_id]

    def prompt(self, frames: torch.Tensor) -> torch.Tensor:
        stacked = F.pad(frames, (0, 0, 0, -len(frames) % self.stack)).unflatten(0, (-1, self.stack)).flatten(1)
        return torch.cat([self.embed(self.around[0]), self.projector(stacked), self.embed(self.around[1])])

    def forward(self, clips: Sequence[torch.Tensor], texts: Sequence[str]) -> torch.Tensor:
        rows, labels = [], []
        for frames, text in zip(clips, texts, strict=True):
            target = self.target(text)
            rows.append(torch.cat([self.prompt(frames), self.embed(target)]))
            labels.append(torch.tensor([-100] * (len(rows[-1]) - len(target)) + target, device=self.lm.device))
        padded = pad_sequence(rows, True), pad_sequence(labels, True, -100)
        return self.lm(inputs_embeds=padded[0], labels=padded[1], use_cache=False).loss


class StockWhisper:
    """Whisper's encoder on 30 s windows."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.extractor = transformers.WhisperFeatureExtractor()
        self.encoder = transformers.WhisperModel.from_pretrained(hub.fetch_model(name)).encoder.to(device)

    @torch.no_grad()
    def __call__(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        device = self.encoder.device
        with torch.autocast(device.type, enabled=False):
            inputs = self.extractor(list(clips), sampling_rate=16_000, return_tensors="pt", device=str(device))
        states = self.encoder(inputs.input_features.to(device)).last_hidden_state
        return [row[: -(-len(clip) // 320)] for row, clip in zip(states, clips, strict=True)]


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=pick_dtype(device) == torch.bfloat16)


def length_grouped(clips: list[Example], batch_s: float) -> list[list[Example]]:
    """Batches of neighbours in length, with up to `batch_s` seconds of audio and padding."""
    batches: list[list[Example]] = [[]]
    for clip in sorted(clips, key=lambda clip: clip[0]):
        if batches[-1] and clip[0] * (len(batches[-1]) + 1) > batch_s:
            batches.append([])
        batches[-1].append(clip)
    return batches


def stock_steps(model: Stock, hear: Callable, clips: list[Example], batch_s: float, audio_s: float) -> Result:
    """Batches spread evenly over the range of lengths, after one to warm up."""
    batches, count = length_grouped(clips, batch_s), max(2, round(audio_s / batch_s))
    optimizer = torch.optim.AdamW([p for p in model.train().parameters() if p.requires_grad], 1e-4, fused=True)
    marks: list[tuple[float, float]] = []
    for place in (0.5, *(np.arange(count) + 0.5) / count):
        durations_s, texts, sounds = zip(*batches[int(place * len(batches))], strict=True)
        with autocast(model.lm.device):
            loss = model(hear(sounds), texts)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        marks.append((sum(durations_s) + marks[-1][0] if marks else 0.0, now()))
    return Result(marks[-1][0], marks[-1][1] - marks[0][1], {"batch_s": batch_s})


def live(bench: Bench) -> tuple[Side, list[Side]]:
    decoder, whisper = bench.checkpoint("smollm2"), bench.checkpoint("whisper")
    settings = ["experiment=mlp_cpu", f"data.path={bench.shards('whisper')}", f"decoder.name={decoder}"]
    if bench.device.type == "cuda":
        settings.append("stages.projector={steps:5000,batch_s:512}")
    clips = [(wave.duration_s, clip.utterance.text, wave.samples) for clip, wave in bench.waveforms()]
    with tempfile.TemporaryDirectory() as folder:
        start = now()
        bench.prepare("whisper", Path(folder))
        preparing = sum(clip[0] for clip in clips) / (now() - start)

    def baseline(batch_s: float) -> Result:
        model = Stock(decoder, 512, 4).to(bench.device)
        model.lm.requires_grad_(False)
        return stock_steps(model, StockWhisper(whisper, bench.device), clips, batch_s, bench.training_s)

    return ours(bench, settings, preparing=round(preparing, 1)), _sized(baseline, bench)


def cached_gemma(bench: Bench) -> tuple[Side, list[Side]]:
    """Ours also trains the recipe's convolutions and CTC head, which the baseline does without."""
    shards, decoder = bench.shards("mimi"), bench.checkpoint("gemma3")
    settings, files = ["experiment=gemma3", f"data.path={shards}", f"decoder.name={decoder}"], find_shards(shards)
    rows = [row for file in files for row in read_rows(file, read_spec(files))]
    clips = [(u.duration_s, u.text, torch.tensor(f.codes[:, 0], device=bench.device)) for u, f in rows]

    def baseline(batch_s: float) -> Result:
        model = Stock(decoder, 640, 1)
        model.codes = torch.nn.Embedding(2048, 640)
        model.to(bench.device)
        return stock_steps(model, partial(map, model.codes), clips, batch_s, bench.training_s)

    if bench.device.type == "cpu":  # The recipe's steps are sized for a GPU.
        settings.append("stages.full.batch_s=128")
    return ours(bench, settings), _sized(baseline, bench)


def _sized(baseline: Callable[[float], Result], bench: Bench) -> list[Side]:
    return [partial(baseline, batch_s) for batch_s in ((512, 1024) if bench.device.type == "cuda" else (48, 96))]
