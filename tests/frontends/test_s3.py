import logging
from dataclasses import replace

import kaldi_native_fbank as knf
import numpy as np
import onnxruntime
import pytest
import torch
from mini_frontends import chirp, mini_s3
from omegaconf import OmegaConf
from transformers import WhisperFeatureExtractor

from tiny_audio.cli.config import CONF
from tiny_audio.errors import UserError
from tiny_audio.frontends import build_frontend, code_vectors, graph
from tiny_audio.frontends.s3 import s3_spec
from tiny_audio.frontends.spectra import kaldi_fbank
from tiny_audio.records import Waveform

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")


@pytest.fixture
def settings(tmp_path):
    return mini_s3(tmp_path)


def run(path, **inputs):
    return onnxruntime.InferenceSession(path, providers=[graph.CPU]).run(None, inputs)[0][0]


def test_the_tokenizer_is_fed_whispers_unpadded_log_mel(settings, tmp_path):
    clip = chirp(1.234)
    mel = WhisperFeatureExtractor(feature_size=128)(clip.samples, sampling_rate=16_000, padding="longest")
    expected = run(tmp_path / "speech_tokenizer_v2.onnx", feats=mel.input_features, feats_length=np.int32([123]))
    assert len(set(expected)) > 5
    np.testing.assert_array_equal(build_frontend(**settings).encode([clip])[0].codes[:, 0], expected)


def test_the_speaker_model_is_fed_kaldis_fbank_less_its_mean(settings, tmp_path):
    samples = np.pad(chirp(1.234).samples, (0, 2000))  # Silence reaches the log floor, where the scale matters.
    options = knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    kaldi = knf.OnlineFbank(options)
    kaldi.accept_waveform(16_000, samples.tolist())
    kaldi.input_finished()
    fbank = np.stack([kaldi.get_frame(index) for index in range(kaldi.num_frames_ready)])
    np.testing.assert_allclose(kaldi_fbank(samples), fbank, atol=2e-3)
    (frames,) = build_frontend(**settings).encode([Waveform(samples, 16_000)])
    expected = run(tmp_path / "campplus.onnx", input=(fbank - fbank.mean(0))[None])
    np.testing.assert_allclose(frames.speaker_vector, expected, atol=1e-3)


def test_the_batch_graph_is_another_front_end(settings):
    single, batch = build_frontend(**settings), build_frontend(**{**settings, "batch_graph": True})
    assert [len(frontend.encode([chirp(1.234)])[0]) for frontend in (single, batch)] == [31, 30]
    with pytest.raises(UserError, match="batch_graph"):
        single.spec.require_same(batch.spec, "the shard")


def test_imported_tokens_are_described_as_the_config_makes_them(settings):
    config = OmegaConf.load(CONF / "frontend" / "s3.yaml")
    made = build_frontend(**OmegaConf.merge(config, {"model": settings["model"]})).spec
    assert s3_spec(config.model, config.model) == replace(
        made, settings={**made.settings, "model": config.model}, speaker_model=config.model
    )
    s3_spec(config.model).require_same(s3_spec(config.model, config.model), "the shard")


def test_the_digits_spell_each_id():
    (digits,) = code_vectors(s3_spec("any/model"))
    assert set(digits.ravel()) == {-1, 0, 1}
    np.testing.assert_array_equal((digits + 1) @ 3 ** np.arange(8), np.arange(6561))


@without_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_the_real_provider_is_reported_and_missing_cuda_is_an_error(settings, caplog, monkeypatch):
    with pytest.raises(UserError, match="device=cuda"):
        build_frontend(**settings, device="cuda")
    # Where torch sees a GPU that onnxruntime cannot use, the session falls back as it does here.
    arguments = settings["model"], "speech_tokenizer_v2.onnx", torch.device("cuda")
    with pytest.raises(UserError, match="could not start CUDA"):
        graph.Graph(*arguments, insist=True)
    monkeypatch.setattr(logging.getLogger("tiny_audio"), "propagate", True)
    with caplog.at_level(logging.INFO, "tiny_audio"):
        graph.Graph(*arguments)
    assert "runs on CPUExecutionProvider" in caplog.text and "could not start CUDA" in caplog.text


def test_a_truncated_graph_is_named(settings, tmp_path):
    path = tmp_path / "campplus.onnx"
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match=r"campplus\.onnx.*Download it again"):
        build_frontend(**settings)
