"""What every front end promises."""

import json
from dataclasses import asdict, replace

import mini_frontends
import numpy as np
import pytest
import torch
from mini_frontends import chirp
from omegaconf import OmegaConf

from tiny_audio.cli.config import CONF
from tiny_audio.errors import UserError
from tiny_audio.frontends import ENCODERS, build_frontend, code_vectors, restore_frontend
from tiny_audio.hardware import lanes
from tiny_audio.records import FrontendSpec, Waveform


@pytest.fixture(scope="module")
def miniatures(tmp_path_factory):
    return {kind: getattr(mini_frontends, f"mini_{kind}")(tmp_path_factory.mktemp(kind)) for kind in ENCODERS}


@pytest.fixture(scope="module", params=ENCODERS)
def frontend(request, miniatures):
    streams = {"energy": True, "pitch": "autocorrelation", "speaker_model": miniatures["s3"]["model"]}
    return build_frontend(**{**miniatures[request.param], **streams})


def assert_same(frames, other):
    for name, stream in vars(frames).items():
        np.testing.assert_array_equal(stream, getattr(other, name), name)


@pytest.mark.parametrize(("duration_s", "rate"), [(0, 16_000), (0.01, 8_000), (0.73, 44_100), (2, 24_000)])
def test_frames_are_as_described(frontend, duration_s, rate):
    spec, (frames,) = frontend.spec, frontend.encode([chirp(duration_s, rate)])
    assert len(frames) >= 1
    assert len(frames) == pytest.approx(max(duration_s, 0.1) * spec.frame_rate_hz, abs=1.5)
    if spec.num_codebooks:
        assert frames.features is None and frames.codes.shape == (len(frames), spec.num_codebooks)
        assert 0 <= frames.codes.min() <= frames.codes.max() < spec.codebook_size
    else:
        assert frames.codes is None and frames.features.shape == (len(frames), spec.feature_dim)
        assert frames.features.dtype == np.float16 and np.isfinite(frames.features).all()
    for stream, size in [(frames.energy, len(frames)), (frames.f0, len(frames)), (frames.speaker_vector, 192)]:
        assert stream.shape == (size,) and stream.dtype == np.float32 and np.isfinite(stream).all()


@pytest.mark.parametrize("kind", ENCODERS)
def test_loading_draws_no_random_numbers(miniatures, kind):
    before = torch.get_rng_state()
    build_frontend(**miniatures[kind])
    assert torch.equal(torch.get_rng_state(), before)


def test_frames_depend_on_the_clip_and_not_on_its_batch(frontend):
    clips = [chirp(0.9), chirp(1.7, 22_050, seed=1), chirp(0.9, seed=2)]
    together = frontend.encode(clips)
    for clip, frames in reversed(list(zip(clips, together, strict=True))):
        assert_same(frames, frontend.encode([clip])[0])
    content = "codes" if frontend.spec.num_codebooks else "features"
    assert not np.array_equal(getattr(together[0], content), getattr(together[2], content))


def test_many_clips_are_heard_in_lanes_and_come_back_in_order(frontend):
    clips, cores = [chirp(seconds) for seconds in (0.9, 1.7, 1.2, 1.5, 1.1, 1.6, 1.3, 1.4)], torch.get_num_threads()
    together = frontend.encode(clips)
    assert torch.get_num_threads() == cores
    with lanes(2):  # With another number of threads, a feature's last bit can differ.
        for clip, frames in zip(clips, together, strict=True):
            assert_same(frames, frontend.encode([clip])[0])


def test_a_description_restores_its_front_end_with_only_the_streams_it_names(frontend):
    spec, clip = FrontendSpec(**json.loads(json.dumps(asdict(frontend.spec)))), chirp(1)
    (frames,) = frontend.encode([clip])
    assert_same(frames, restore_frontend(spec).encode([clip])[0])
    bare = replace(spec, energy=False, pitch=None, speaker_model=None, speaker_dim=0)
    restored = restore_frontend(bare)
    assert restored.spec == bare
    assert_same(replace(frames, energy=None, f0=None, speaker_vector=None), restored.encode([clip])[0])


def test_code_vectors_cover_the_codebooks(frontend):
    spec, vectors = frontend.spec, code_vectors(frontend.spec)
    if spec.num_codebooks:
        assert vectors.shape[:2] == (spec.num_codebooks, spec.codebook_size) and vectors.dtype == np.float32
    else:
        assert vectors is None


def test_an_overlong_clip_is_refused_not_cut(frontend):
    with pytest.raises(UserError, match="takes clips of up to"):
        frontend.encode([Waveform(np.zeros(frontend.encoder.longest_s * 8000 + 1, np.float32), 8000)])


@pytest.mark.parametrize("path", sorted((CONF / "frontend").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_config_builds(path, miniatures):
    config = OmegaConf.load(path)
    config.model = miniatures[config.kind]["model"]
    assert build_frontend(**config).spec.kind == config.kind


@pytest.mark.parametrize("kind", ENCODERS)
def test_another_kind_of_checkpoint_is_refused(kind, miniatures):
    other = miniatures["mimi" if kind == "whisper" else "whisper"]["model"]
    with pytest.raises(UserError, match=r"its type is|has no speech_tokenizer"):
        build_frontend(**{**miniatures[kind], "model": other})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "os.system"}, "Unknown front end"),
        ({"pitch": "yin"}, "Unknown pitch method"),
        ({"resampler": "cubic"}, "Unknown resampler"),
        ({"num_codebooks": 5}, "Use 1 to 4"),
        ({"trust_remote_code": True}, "settings are model, resampler, num_codebooks"),
    ],
)
def test_bad_settings_name_the_remedy(miniatures, change, message):
    with pytest.raises(UserError, match=message):
        build_frontend(**{**miniatures["mimi"], **change})


def test_a_model_that_no_longer_fits_its_description_is_refused(miniatures):
    spec = build_frontend(**miniatures["whisper"]).spec
    with pytest.raises(UserError, match="feature_dim is 16, not 768"):
        restore_frontend(replace(spec, feature_dim=768))
