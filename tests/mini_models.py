"""Miniature decoders of the real classes with random weights, and toy shards that they can learn."""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from hydra import compose, initialize_config_dir
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from tiny_audio.cli.config import CONF, resolve
from tiny_audio.data.shards import shard_path, write_shard
from tiny_audio.fingerprints import Seen
from tiny_audio.model.decoder import Decoder
from tiny_audio.model.export import Export, save_export
from tiny_audio.model.prompt import build_prompt
from tiny_audio.model.speech_lm import Blueprint, SpeechLM
from tiny_audio.model.spelling import choose_alphabet
from tiny_audio.records import Frames, FrontendSpec, Utterance

WORDS = ["red", "green", "blue", "fox", "owl", "runs", "sleeps", "hill", "काम", "कीमा"]
ALPHABET = choose_alphabet(WORDS)
SPEC = FrontendSpec("whisper", {"model": "toy/model"}, 12.5, feature_dim=24)
CPU = torch.device("cpu")

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}{% endif %}"
)
TURNS = (
    "{{ bos_token }}{% for m in messages %}<start_of_turn>{{ m.role }}\n{{ m.content | trim }}<end_of_turn>\n"
    "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.1}
WINDOWS = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
PER_LAYER = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 384, "global_head_dim": 8}
DECODERS = {
    "smollm2": ("LlamaConfig", SIZES | {"tie_word_embeddings": True}, CHATML),
    "qwen3": ("Qwen3Config", SIZES, CHATML),
    "gemma3": ("Gemma3TextConfig", SIZES | WINDOWS, None),
    "gemma3_it": ("Gemma3TextConfig", SIZES | WINDOWS, TURNS),
    "gemma4": ("Gemma4TextConfig", SIZES | WINDOWS | PER_LAYER | {"final_logit_softcapping": 30.0}, TURNS),
    "gpt2": ("GPT2Config", {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.1}, None),
}


def mini_tokenizer(name):
    """Gemma's kind is SentencePiece with raw bytes to fall back on; the others are byte-level BPE."""
    gemma = name.startswith("gemma")
    special = ["<pad>", "<eos>", "<bos>"]
    special += ["<start_of_turn>", "<end_of_turn>"] if gemma else ["<|im_start|>", "<|im_end|>", "<think>", "</think>"]
    special += ["<|audio|>"] * (name == "gemma4")
    tokenizer = Tokenizer(models.BPE(byte_fallback=gemma))
    if gemma:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    letters = [] if gemma else pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=380, special_tokens=special, initial_alphabet=letters, show_progress=False)
    tokenizer.train_from_iterator([f" {word}" for word in [*WORDS[:-2], "Transcribe", "speech", "text"]], trainer)
    if gemma:
        stored = json.loads(tokenizer.to_str())
        vocab = stored["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
        tokenizer = Tokenizer.from_str(json.dumps(stored))
    tokens = {"pad_token": "<pad>" if gemma else "<eos>", "eos_token": "<eos>", "bos_token": "<bos>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=DECODERS[name][2], **tokens)


def mini_decoder(folder, name="smollm2"):
    kind, sizes, _ = DECODERS[name]
    torch.manual_seed(0)
    config = getattr(transformers, kind)(vocab_size=384, pad_token_id=0, eos_token_id=1, bos_token_id=2, **sizes)
    lm = transformers.AutoModelForCausalLM.from_config(config)
    lm.generation_config.update(do_sample=True, top_k=64)
    lm.save_pretrained(folder)
    mini_tokenizer(name).save_pretrained(folder)
    return Path(folder)


def train_config(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return resolve(compose("train", list(overrides)))


def mini_model(folder, decoder="smollm2", projector="ctc", spec=SPEC, overrides=()):
    config = train_config(f"projector={projector}", "projector.encoder.width=32", *overrides)
    loaded = Decoder.load(mini_decoder(folder, decoder), torch.float32)
    prompt = build_prompt(loaded.tokenizer, loaded.lm, config["prompt"])
    model = SpeechLM(Blueprint(spec, config["projector"], prompt, ALPHABET, 4 * bool(spec.num_codebooks)), loaded)
    model.projector.encoder.code_vectors.normal_()
    if (drafter := model.projector.drafter) is not None:
        drafter.prior.copy_(torch.from_numpy(drafter.speller.prior(WORDS, loaded.vocab_size)))
    return model.eval()


def mini_export(folder, frontend_spec, projector="ctc"):
    with tempfile.TemporaryDirectory() as scratch:
        model = mini_model(scratch, projector=projector, spec=frontend_spec)
        seen = Seen(*[np.ones(1, np.uint64)] * 3)
        save_export(Export(model, train_config()["decoding"], {"seed": 0, "recipe": "mini"}, seen), Path(folder))
    return Path(folder)


def toy_frames(text, seed=0):
    """Features that spell `text`, a noisy frame for each character."""
    sounds = np.random.default_rng(0).normal(size=(len(ALPHABET), SPEC.feature_dim))
    features = sounds[[ALPHABET.index(char) for char in f" {text} "]]
    return Frames(features=(features + np.random.default_rng(seed).normal(0, 0.1, features.shape)).astype(np.float16))


def toy_rows(count, seed=0, words=WORDS, **fields):
    random = np.random.default_rng(seed)
    texts = [" ".join(random.choice(words, random.integers(1, 5))) for _ in range(count)]
    return [(Utterance(f"{seed}-{n}", text, **fields), toy_frames(text, n)) for n, text in enumerate(texts)]


def toy_shards(folder, rows, spec=SPEC, per_shard=50):
    for number, start in enumerate(range(0, len(rows), per_shard)):
        write_shard(shard_path(Path(folder), rows[start][0].language, number), rows[start : start + per_shard], spec)
    return Path(folder)
