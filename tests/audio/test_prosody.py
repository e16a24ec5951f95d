import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiny_audio.audio.prosody import PITCH_METHODS, autocorrelation_pitch, log_energy, nccf_pitch
from tiny_audio.records import Waveform

RATE, HOP = 24_000, 1920


def tone(hertz, length, rate=RATE, amplitude=0.3):
    return Waveform((amplitude * np.sin(2 * np.pi * hertz * np.arange(length) / rate)).astype(np.float32), rate)


def test_energy_is_log_rms_and_the_last_window_is_not_padded():
    samples = np.concatenate([np.zeros(HOP), np.full(HOP, 0.5), np.full(10, -0.25)]).astype(np.float32)
    np.testing.assert_allclose(log_energy(Waveform(samples, RATE), HOP, 3), [-10.33, -0.693, -1.386], atol=2e-3)


@pytest.mark.parametrize(("rate", "hop"), [(RATE, HOP), (16_000, 320)])
@pytest.mark.parametrize("method", PITCH_METHODS)
def test_a_tone_gives_its_pitch(method, rate, hop):
    np.testing.assert_allclose(PITCH_METHODS[method](tone(100, rate * 2, rate), hop, 2 * rate // hop), 100, rtol=0.02)


def test_autocorrelation_is_zero_where_unvoiced():
    noise = Waveform(np.random.default_rng(0).normal(0, 0.1, HOP * 4).astype(np.float32), RATE)
    for unvoiced in (noise, tone(200, HOP * 4, amplitude=1e-3)):
        assert not autocorrelation_pitch(unvoiced, HOP, 4).any()
    assert autocorrelation_pitch(tone(200, HOP + 341), HOP, 2).tolist() == [200, 0]


def test_nccf_keeps_torchaudios_quirks():
    np.testing.assert_allclose(nccf_pitch(tone(0, RATE), HOP, 13), RATE / 9)
    too_short = tone(150, 15 * 240)
    np.testing.assert_array_equal(nccf_pitch(too_short, HOP, 2), autocorrelation_pitch(too_short, HOP, 2))


@given(st.integers(1, 12_000), st.integers(0, 3000), st.sampled_from([1e-8, 1e-3, 1.0]))
def test_any_clip_gives_one_finite_value_a_frame(length, silence, amplitude):
    clip = Waveform(np.pad(tone(170, length, amplitude=amplitude).samples, (0, silence)), RATE)
    num_frames = -(-len(clip.samples) // HOP)
    for measure in (log_energy, *PITCH_METHODS.values()):
        values = measure(clip, HOP, num_frames)
        assert values.shape == (num_frames,) and np.isfinite(values).all()
