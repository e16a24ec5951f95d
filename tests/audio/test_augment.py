import numpy as np
import pytest
from corpora import tone, write_audio

from tiny_audio.audio.augment import Augmenter
from tiny_audio.errors import UserError
from tiny_audio.records import Waveform

PLAIN = {"speeds": [1.0], "gain_db": [0, 0]}


def test_the_seed_decides_the_result_and_nothing_clips():
    augmenter, loud = Augmenter(), tone(1, level=0.99)
    results = [augmenter(loud, (0, epoch)).samples for epoch in range(20)]
    np.testing.assert_array_equal(results[3], augmenter(loud, (0, 3)).samples)
    assert {round(len(samples) / 1600) for samples in results} == {9, 10, 11}
    assert all(np.abs(samples).max() <= 1 and samples.dtype == np.float32 for samples in results)


def test_no_clip_is_slowed_past_the_limit():
    assert max(Augmenter(max_duration_s=1.05)(tone(1), seed).duration_s for seed in range(20)) == 1


@pytest.mark.parametrize("noise_s", [0.3, 8])
def test_noise_is_added_at_the_asked_ratio(tmp_path, noise_s):
    write_audio(tmp_path / "deep/hum.flac", tone(noise_s, 8000, hertz=50))
    clean = tone(1)
    noisy = Augmenter(**PLAIN, noise_dir=str(tmp_path), noise_share=1, snr_db=[12, 12])(clean, 0)
    assert 20 * np.log10(clean.samples.std() / (noisy.samples - clean.samples).std()) == pytest.approx(12, abs=0.1)


def test_reverberation_adds_an_echo_and_no_delay(tmp_path):
    response, click = np.zeros((2, 4000), np.float32)
    response[[300, 1100]], click[1000] = [0.8, 0.4], 0.5
    write_audio(tmp_path / "room.wav", Waveform(response, 16000))
    wet = Augmenter(**PLAIN, reverb_dir=str(tmp_path), reverb_share=1)(Waveform(click, 16000), 0).samples
    assert np.flatnonzero(np.abs(wet) > 0.01).tolist() == [1000, 1800] and len(wet) == 4000


@pytest.mark.parametrize("bad", [{"speeds": [0]}, {"snr_db": 5}, {"noise_share": 2}, {"noise_dir": "no-such-folder"}])
def test_bad_settings_are_named(bad):
    with pytest.raises(UserError, match=f"{next(iter(bad))}|no-such-folder"):
        Augmenter(**bad)
