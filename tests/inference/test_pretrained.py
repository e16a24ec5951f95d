import json
import string

import pytest
import torch
import transformers
from sounds import RATE, recording, speech

import tiny_audio
from tiny_audio.errors import UserError
from tiny_audio.inference.pretrained import CHARACTERS_PER_S, SPARE_CHARACTERS


def mini_wav2vec2(folder):
    (folder / "vocab.json").write_text(json.dumps({c: i for i, c in enumerate(["<pad>", "<unk>", "|", *"ABC"])}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    return transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=6, conv_dim=[8] * 7, **sizes))


def mini_whisper(folder):
    """It never chooses to end, like a model caught in a loop."""
    tokens = ["<|endoftext|>", "<|startoftranscript|>", *(letter * 4 for letter in string.ascii_lowercase)]
    tokenizer = transformers.WhisperTokenizer(vocab={token: i for i, token in enumerate(tokens)}, merges=[])
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|startoftranscript|>"]})
    transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(), tokenizer).save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    settings = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in sizes.items()}
    ids = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(vocab_size=len(tokens), d_model=16, init_std=0.5, **settings, **ids)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(suppress_tokens=[0, 1], **ids)
    return model


def load(build, folder):
    torch.manual_seed(0)
    build(folder).save_pretrained(folder)
    return tiny_audio.load(folder, device="cpu", precision="fp32")


@pytest.mark.parametrize("build", [mini_wav2vec2, mini_whisper])
def test_batched_equals_single(tmp_path, build):
    transcriber, clips = load(build, tmp_path), [recording(speech(0)[: 2 * RATE]), recording(speech(1)[:RATE])]
    together = transcriber.transcribe(clips)
    assert together == [transcriber.transcribe(clip) for clip in clips]
    assert all(transcript.text for transcript in together)
    with pytest.raises(UserError, match="apply to exports"):
        tiny_audio.load(tmp_path, beam=4)


def test_a_loop_is_stopped_by_its_chunks_duration_and_counted(tmp_path):
    clips = [recording(speech(0)[:RATE]), recording(speech(0)[: 3 * RATE])]
    for transcript in load(mini_whisper, tmp_path).transcribe(clips):
        bound = SPARE_CHARACTERS + CHARACTERS_PER_S * (transcript.duration_s + 0.25)
        assert transcript.runaways == 1 and bound < len(transcript.text) <= bound + 4
