import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from mini_frontends import chirp, mini_mimi
from omegaconf import OmegaConf
from transformers import MimiModel

from tiny_audio.audio.decode import read_audio
from tiny_audio.cli.config import CONF
from tiny_audio.frontends import build_frontend, code_vectors, restore_frontend
from tiny_audio.frontends.seanet import CPU_TILE_SAMPLES, Elu, Seanet
from tiny_audio.records import thinkspark_spec


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return mini_mimi(tmp_path_factory.mktemp("mimi"))


@pytest.fixture(scope="module")
def stock(settings):
    return MimiModel.from_pretrained(settings["model"]).requires_grad_(False)


@given(st.integers(1, 3 * CPU_TILE_SAMPLES))
@example(CPU_TILE_SAMPLES)
@example(CPU_TILE_SAMPLES + 1)
def test_tiled_convolutions_equal_the_stock_ones(stock, length):
    samples = torch.randn(length, generator=torch.Generator().manual_seed(length))
    convolutions = stock.encoder.encoder_seanet
    expected = convolutions(samples[None, None])[0].T
    torch.testing.assert_close(Seanet(convolutions)(samples), expected, atol=1e-4, rtol=1e-4)


def test_the_fused_elu_equals_torchs():
    values = torch.cat([torch.linspace(-40, 5, 10_001), -torch.logspace(-9, 9, 99)])
    torch.testing.assert_close(Elu()(values), torch.nn.functional.elu(values), atol=0, rtol=1e-6)


@pytest.mark.parametrize("count", [1, 3])
def test_ids_and_code_vectors_equal_the_stock_ones(settings, stock, count):
    frontend, clip = build_frontend(**{**settings, "num_codebooks": count}), chirp(2.31, 24_000)
    expected = stock.encode(torch.from_numpy(clip.samples)[None, None], num_quantizers=count).audio_codes[0].T
    np.testing.assert_array_equal(frontend.encode([clip])[0].codes, expected)
    quantizer = stock.quantizer
    books = [*quantizer.semantic_residual_vector_quantizer.layers, *quantizer.acoustic_residual_vector_quantizer.layers]
    np.testing.assert_array_equal(code_vectors(frontend.spec), torch.stack([b.codebook.embed for b in books[:count]]))


@pytest.mark.parametrize("pitch", ["nccf", "autocorrelation", None])
def test_every_reading_of_the_published_shards_is_restored(settings, pitch):
    spec = thinkspark_spec(pitch)
    spec = replace(spec, settings={**spec.settings, "model": settings["model"]})
    frontend = restore_frontend(spec)
    assert frontend.spec == spec
    assert (frontend.encode([chirp(1)])[0].f0 is None) == (pitch is None)


def test_thinkspark_hears_audio_as_its_shards_did(shared):
    frontend = build_frontend(**OmegaConf.load(CONF / "frontend" / "thinkspark.yaml"))
    assert frontend.spec == thinkspark_spec("nccf")
    stored = {row["scenario_id"]: row for row in pq.read_table(shared / "thinkspark/dev/en").to_pylist()}
    corpus = shared / "speech/librispeech"
    with (corpus / "dev-200.jsonl").open() as manifest:
        clips = [json.loads(line) for line in islice(manifest, 3)]
    heard = frontend.encode([read_audio(corpus / clip["audio_filepath"]) for clip in clips])

    def pair(stream, column):
        ours = np.concatenate([getattr(frames, stream).ravel() for frames in heard])
        return ours, np.concatenate([stored[clip["id"]][column] for clip in clips])

    assert np.equal(*pair("codes", "cb0")).mean() >= 0.995
    np.testing.assert_allclose(*pair("energy", "energy"), atol=0.02)
    assert np.isclose(*pair("f0", "f0"), rtol=1e-4).mean() >= 0.98
