"""Each encoder against the whole stock model that it was cut from, fed by an independent feature extractor."""

import json

import numpy as np
import pytest
import torch
import transformers
from mini_frontends import chirp, mini_glm_asr, mini_granite, mini_granite5, mini_wav2vec2, mini_whisper
from safetensors.torch import load_file, save_file
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from tiny_audio.errors import UserError
from tiny_audio.frontends import build_frontend, continuous


@pytest.fixture(autouse=True)
def fp32(monkeypatch):
    monkeypatch.setattr(continuous, "pick_dtype", lambda *_: torch.float32)


def assert_encodes(settings, clip, stock, inputs, num_frames):
    (frames,) = build_frontend(**settings, device="cpu").encode([clip])
    with torch.no_grad():
        expected = stock(torch.as_tensor(inputs, dtype=torch.float32)).last_hidden_state[0, :num_frames]
    assert len(frames) == num_frames
    np.testing.assert_allclose(frames.features, expected, atol=5e-3)


@pytest.mark.parametrize(("duration_s", "num_frames"), [(29.21, 1461), (30, 1500)])
def test_whisper_equals_the_stock_model_on_a_full_window(tmp_path, duration_s, num_frames):
    settings, clip = mini_whisper(tmp_path), chirp(duration_s)
    mel = transformers.WhisperFeatureExtractor()(clip.samples, sampling_rate=16_000).input_features
    assert_encodes(settings, clip, transformers.WhisperModel.from_pretrained(tmp_path).encoder, mel, num_frames)


def test_glm_asr_hears_the_clip_and_a_second_of_silence(tmp_path):
    settings, clip = mini_glm_asr(tmp_path), chirp(1.01)
    extractor = transformers.WhisperFeatureExtractor(feature_size=128)
    mel = extractor(clip.samples, sampling_rate=16_000, max_length=128 * 320).input_features
    stock = transformers.GlmAsrForConditionalGeneration.from_pretrained(tmp_path).model.audio_tower
    assert_encodes(settings, clip, stock, mel, 51)


@pytest.mark.parametrize("architecture", ["Wav2Vec2", "Hubert", "WavLM"])
def test_the_wav2vec2_family_hears_a_normalised_waveform(tmp_path, architecture):
    settings, clip = mini_wav2vec2(tmp_path, architecture), chirp(1)
    stock = getattr(transformers, f"{architecture}ForCTC").from_pretrained(tmp_path).base_model
    assert_encodes(settings, clip, stock, (clip.samples[None] - clip.samples.mean()) / clip.samples.std(), 49)


def granite_mel(samples, num_frames):
    filters, window = mel_filter_bank(257, 80, 0, 8000, 16_000), window_function(400, "hann", frame_length=512)
    log = spectrogram(samples, window, 512, 160, power=2.0, mel_filters=filters, log_mel="log10").T[:num_frames]
    return np.maximum(log, log.max() - 8) / 4 + 1


def test_granite_takes_pairs_of_mel_frames(tmp_path):
    settings, clip = mini_granite(tmp_path), chirp(1.003)
    stock = transformers.GraniteSpeechForConditionalGeneration.from_pretrained(tmp_path).model.encoder
    assert_encodes(settings, clip, stock, granite_mel(clip.samples, 101)[:100].reshape(1, 50, 160), 50)


def test_granite5_takes_pairs_of_mel_frames_with_deltas(tmp_path):
    settings, clip = mini_granite5(tmp_path), chirp(1.03)
    mel = granite_mel(np.append(clip.samples, 0), 104)
    deltas = np.gradient(np.pad(mel, ((1, 1), (0, 0)), "edge"), axis=0)[1:-1]
    stock = transformers.GraniteSpeech5ForCTC.from_pretrained(tmp_path).encoder
    assert_encodes(settings, clip, stock, np.hstack([mel, deltas]).reshape(1, 52, 320), 13)


@pytest.mark.parametrize("build", [mini_whisper, mini_glm_asr, mini_wav2vec2, mini_granite, mini_granite5])
def test_bf16_stays_close_to_fp32(tmp_path, monkeypatch, build):
    settings, clips = build(tmp_path), [chirp(0.3)]
    (exact,) = build_frontend(**settings).encode(clips)
    monkeypatch.setattr(continuous, "pick_dtype", lambda *_: torch.bfloat16)
    (rounded,) = build_frontend(**settings).encode(clips)
    assert np.corrcoef(exact.features.ravel(), rounded.features.ravel())[0, 1] > 0.99


def test_pickled_weights_are_refused(tmp_path):
    settings, weights = mini_whisper(tmp_path), tmp_path / "model.safetensors"
    torch.save(load_file(weights), tmp_path / "pytorch_model.bin")
    weights.unlink()
    with pytest.raises(UserError, match="in safetensors"):
        build_frontend(**settings)


def test_a_checkpoint_with_its_own_code_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (tmp_path / "own.py").write_text("raise SystemExit('the checkpoint ran its own code')")
    with pytest.raises(UserError, match="not a wav2vec2 checkpoint"):
        build_frontend("wav2vec2", model=str(tmp_path))


def test_missing_or_truncated_weights_are_refused(tmp_path):
    settings, weights = mini_whisper(tmp_path), tmp_path / "model.safetensors"
    save_file({name: value.clone() for name, value in load_file(weights).items() if "conv2" not in name}, weights)
    with pytest.raises(UserError, match="lacks conv2"):
        build_frontend(**settings)
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(UserError, match="in safetensors"):
        build_frontend(**settings)
