"""What the benchmark runs on: real clips and models, or stand-ins that need no download."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

import tiny_audio
from tiny_audio.audio.decode import encode_audio, resample
from tiny_audio.cli.main import main as command
from tiny_audio.corpus.clips import Clip
from tiny_audio.corpus.sources import open_source
from tiny_audio.records import Waveform

REAL = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "whisper": "openai/whisper-base", "mimi": "kyutai/mimi"}
DEMO = Path(tiny_audio.__file__).parent / "demo/eval.jsonl"
FRONTENDS = {"whisper": "whisper_base", "mimi": "mimi"}


def random_model(name: str) -> transformers.PreTrainedModel:
    """Random weights at the shapes of Mimi, whisper-base, SmolLM2-135M and Gemma-3-270M."""
    torch.manual_seed(0)
    if name == "mimi":
        model = transformers.MimiModel(transformers.MimiConfig())
        for codebook in (buffer for key, buffer in model.named_buffers() if key.endswith("embed_sum")):
            codebook.normal_()
        return model
    if name == "whisper":
        half = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
        halves = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in half.items()}
        return transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(d_model=512, **halves))
    kind, *sizes = {
        "smollm2": (transformers.LlamaConfig, 49_152, 576, 1536, 30, 9, 3, 64),
        "gemma3": (transformers.Gemma3TextConfig, 262_144, 640, 2048, 18, 4, 1, 256),
    }[name]
    keys = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim"
    settings = dict(zip(keys.split(), sizes, strict=True)) | ({"sliding_window": 512} if name == "gemma3" else {})
    config = kind(**settings, tie_word_embeddings=True, pad_token_id=0, eos_token_id=0)
    return transformers.AutoModelForCausalLM.from_config(config)


def word_tokenizer(texts: Iterable[str]) -> transformers.PreTrainedTokenizerFast:
    """About a token for each word of `texts`, as a real decoder's has."""
    tokenizer = ByteLevelBPETokenizer()
    texts = [f" {text.lower()}" for text in (*texts, "Transcribe the speech to text")]
    tokenizer.train_from_iterator(texts, 8000, 1, show_progress=False, special_tokens=["<eos>"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer, eos_token="<eos>")


def generated_manifest(folder: Path, count: int) -> Path:
    """FLAC files of 2 to 17 s, which join one to four of the demo's synthetic sentences."""
    if (manifest := folder / f"generated-{count}.jsonl").exists():
        return manifest
    sentences = [(clip.utterance.text, resample(clip.load(), 16_000)) for clip in open_source(str(DEMO))]
    sentences, random, rows = [pair for pair in sentences if pair[1].duration_s < 30], Random(0), []
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        texts, waves = zip(*random.sample(sentences, random.randint(1, 4)), strict=True)
        samples = np.concatenate([*(wave.samples for wave in waves), np.zeros(random.randrange(1600), np.float32)])
        (folder / (name := f"audio/{number}.flac")).write_bytes(encode_audio(Waveform(samples, 16_000)))
        rows.append(json.dumps({"audio_filepath": name, "text": " ".join(texts), "language": "en"}))
    manifest.write_text("\n".join(rows))
    return manifest


def clips_in(audio_s: float) -> int:
    return max(2, round(audio_s / 8))


@dataclass(frozen=True)
class Bench:
    manifest: Path
    train_manifest: Path
    folder: Path
    device: torch.device
    generated: bool
    export: str | None
    audio_s: float

    @property
    def training_s(self) -> float:
        """A GPU needs more audio for a steady rate."""
        return self.audio_s * (3 if self.device.type == "cuda" else 1)

    def waveforms(self, audio_s: float | None = None) -> list[tuple[Clip, Waveform]]:
        """Every clip of up to 30 s with its sound, or a seeded sample of about `audio_s` seconds."""
        clips = ((clip, clip.load()) for clip in open_source(str(self.manifest), limit=audio_s and clips_in(audio_s)))
        return [(clip, wave) for clip, wave in clips if wave.duration_s <= 30]

    def checkpoint(self, name: str) -> str:
        """A hub id, or a folder of random weights."""
        if name in REAL and not self.generated:
            return REAL[name]
        if not (folder := self.folder / self.manifest.stem / f"random-{name}").exists():
            random_model(name).save_pretrained(scratch := folder.with_suffix(".partial"))
            word_tokenizer(clip.utterance.text for clip in open_source(str(self.manifest))).save_pretrained(scratch)
            scratch.rename(folder)
        return str(folder)

    def prepare(self, name: str, folder: Path, *more: str) -> Path:
        frontend = [f"frontend={FRONTENDS[name]}", f"frontend.model={self.checkpoint(name)}", f"device={self.device}"]
        command(["prepare", f"source={self.manifest}", *frontend, *more, f"output_dir={folder}"])
        return folder

    def shards(self, name: str) -> Path:
        return self.prepare(name, self.folder / self.manifest.stem / name)

    def model(self) -> str:
        """`whisper_cpu` on whisper-base frames, trained once and kept."""
        folder = self.folder / self.train_manifest.stem
        if self.export is None and not (folder / "run/model").exists():
            shards = self.prepare("whisper", folder / "whisper", f"source={self.train_manifest}")
            settings = [f"data.path={shards}", f"decoder.name={self.checkpoint('smollm2')}", f"output_dir={folder}/run"]
            if self.generated:  # A random decoder needs all of its weights to learn to copy a draft.
                settings += ["stages.ctc.steps=600", "stages.lora.steps=0", "stages.full={steps:300,lr:{decoder:3e-4}}"]
            command(["train", "experiment=whisper_cpu", *settings, f"trainer.device={self.device}", "resume=true"])
        return self.export or str(folder / "run")
