import numpy as np
import pytest
from corpora import tone, write_audio
from hypothesis import given
from hypothesis import strategies as st

from tiny_audio.audio.decode import BLOCK_SAMPLES, encode_audio, read_audio, resample, stream_audio
from tiny_audio.errors import UserError
from tiny_audio.records import Waveform

FORMATS = [
    ("a.wav", "pcm_u8", 8000),
    ("a.wav", "pcm_s24le", 96000),
    ("a.flac", None, 22050),
    ("a.mp3", None, 48000),
    ("a.ogg", "libopus", 48000),
    ("a.opus", "libopus", 16000),
    ("a.m4a", "aac", 44100),
    ("a.mp4", "aac", 48000),
    ("a.mkv", "libopus", 48000),
]


def pitch(waveform):
    return np.abs(np.fft.rfft(waveform.samples)).argmax() / waveform.duration_s


@pytest.mark.parametrize(("name", "codec", "rate"), FORMATS)
def test_every_format_gives_the_mean_of_its_channels_and_its_spans(tmp_path, name, codec, rate):
    path = tmp_path / "नई फ़ाइल: 1" / name
    write_audio(path, tone(4, rate, hertz=437), codec, channels=[1, 0.5], video=name.endswith(("mp4", "mkv")))
    whole = read_audio(path)
    assert whole.sample_rate == rate and whole.samples.dtype == np.float32
    assert (whole.duration_s, pitch(whole)) == pytest.approx((4, 437), abs=0.3)
    assert whole.samples.std() == pytest.approx(0.75 * 0.3 / np.sqrt(2), rel=0.05)
    np.testing.assert_array_equal(read_audio(path.read_bytes()).samples, whole.samples)
    span = whole.samples[round(2.5 * rate) : round(3.5 * rate)]
    np.testing.assert_allclose(read_audio(path, 2.5, 1).samples, span, atol=0.01)


def test_surround_sound_is_mixed_down(tmp_path):
    path = write_audio(tmp_path / "a.wav", tone(1), channels=[0, 0, 1, 0, 0, 0])
    np.testing.assert_allclose(read_audio(path).samples, tone(1).samples / 6, atol=1e-4)


def test_long_audio_streams_in_bounded_blocks():
    sizes = [len(block.samples) for block in stream_audio(encode_audio(tone(20)))]
    assert sum(sizes) == 320_000 and max(sizes) <= BLOCK_SAMPLES


def test_a_span_past_the_end_is_empty(tmp_path):
    assert read_audio(write_audio(tmp_path / "a.wav", tone(1)), 5, 1).duration_s == 0


@given(st.lists(st.integers(-32768, 32767), min_size=1, max_size=500), st.sampled_from([8000, 16000, 44100]))
def test_flac_keeps_16_bit_samples_exactly(values, rate):
    samples = np.array(values, np.float32) / 32768
    decoded = read_audio(encode_audio(Waveform(samples, rate)))
    assert decoded.sample_rate == rate and decoded.samples.tolist() == samples.tolist()


def test_resampling_keeps_pitch_and_duration():
    resampled = resample(tone(1, 44100), 16000)
    assert (len(resampled.samples), pitch(resampled)) == (16000, 440)


def test_bad_files_are_named(tmp_path):
    (tmp_path / "text.wav").write_text("not audio")
    write_audio(tmp_path / "nan.wav", Waveform(np.full(100, np.nan, np.float32), 16000), "pcm_f32le")
    for name, cause in {"gone.wav": "does not exist", "text.wav": "corrupt", "nan.wav": "not finite"}.items():
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            read_audio(tmp_path / name)


def test_opus_has_the_length_and_rate_that_were_encoded(shared):
    waveform = read_audio(shared / "speech/librispeech/train/1088/134315/1088-134315-0000.opus")
    assert (waveform.sample_rate, waveform.duration_s) == (16000, 16.04)
