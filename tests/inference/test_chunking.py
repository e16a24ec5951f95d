from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sounds import RATE, hum, noise, recording, speech

from tiny_audio.audio.decode import read_audio
from tiny_audio.audio.levels import amplitude
from tiny_audio.errors import UserError
from tiny_audio.inference.chunking import ChunkOptions, chunk_recording, cut
from tiny_audio.records import Waveform


def chunks_of(waveform, **options):
    chunks = list(chunk_recording(lambda: [waveform], ChunkOptions(**options)))
    assert (chunks[0].start_s, chunks[-1].end_s) == (0, waveform.duration_s)
    assert all(first.end_s == second.start_s for first, second in pairwise(chunks))
    return chunks


def heard(waveform, **options):
    return [chunk for chunk in chunks_of(waveform, **options) if not chunk.skipped]


@given(st.integers(0, 90_000), st.integers(100, 40_000), st.sampled_from([1000, 1103]))
def test_cuts_tile_the_audio_however_it_arrives(num_samples, block, rate):
    samples = np.random.default_rng(num_samples).normal(size=num_samples).astype(np.float32)
    whole = list(cut([Waveform(samples, rate)], ChunkOptions()))
    streamed = cut((Waveform(samples[i : i + block], rate) for i in range(0, num_samples + 1, block)), ChunkOptions())
    assert [len(part.samples) for part in streamed] == [len(part.samples) for part in whole]
    assert np.array_equal(np.concatenate([part.samples for part in whole]), samples)
    assert all(8 <= part.duration_s <= 18 for part in whole[:-1]) and whole[-1].duration_s <= 18
    assert (len(whole) == 1) == (num_samples <= 18 * rate)


def test_the_cut_is_in_the_middle_of_the_quietest_frame_from_8_to_18_seconds():
    samples = noise(25, 0.1)
    for start_s, gain in ((5.0, 0), (12.3, 0.1), (15.0, 0.5), (19.0, 0)):
        samples[round(start_s * RATE) : round((start_s + 0.1) * RATE)] *= gain
    assert next(cut([recording(samples)], ChunkOptions())).duration_s == 12.35


def test_level_rules_alone_skip_room_tone_only_among_several_chunks():
    quiet = noise(40, 0.1 * amplitude(-36))
    assert {c.skipped for c in chunks_of(recording(noise(10, 0.1), quiet), speech_test=False)[1:]} == {"room tone"}
    assert not any(c.skipped for c in chunks_of(recording(noise(10, 0.1), quiet * 8), speech_test=False))
    assert not chunks_of(recording(quiet[:RATE]), speech_test=False)[0].skipped


@pytest.mark.parametrize(
    ("samples", "reason"),
    [(noise(0, 1), "digital silence"), (noise(1, 5e-6), "digital silence"), (noise(0.01, 0.1), "too short")],
)
def test_skips_name_their_reason(samples, reason):
    assert [chunk.skipped for chunk in chunks_of(recording(samples))] == [reason]


@pytest.mark.parametrize("duration_s", [0.01, 0.3, 1, 5, 25])
def test_silence_hum_and_noise_are_never_decoded(duration_s):
    sounds = [noise(duration_s, rms) for rms in (0, 1e-4, 0.2)]
    sounds += [hum(duration_s, *shape) for shape in ((50, 1), (60, 8), (120, 3), (220, 3))]
    assert not [chunk for samples in sounds for chunk in heard(recording(samples))]


def test_an_ordinary_clip_is_passed_on_unchanged_with_its_pauses():
    waveform = recording(noise(2.5, 1e-4), speech(), noise(3, 0))
    (chunk,) = chunks_of(waveform)
    assert np.array_equal(chunk.sound.samples, waveform.samples)


def test_a_little_speech_in_much_room_tone_is_all_that_is_decoded():
    waveform = recording(noise(61, 0), speech(), noise(60, 0))
    chunks = heard(Waveform(waveform.samples + noise(waveform.duration_s, 1e-3), RATE))
    assert chunks[0].start_s == pytest.approx(61, abs=1.5)
    assert chunks[-1].end_s == pytest.approx(61 + len(speech()) / RATE, abs=1.5)


@pytest.mark.parametrize("turns", [1, 4])
def test_a_talker_35_db_down_is_decoded_at_an_ordinary_level(turns):
    parts = [speech(number) * amplitude(-35 * (number % 2)) for number in range(2 * turns)]
    chunks = heard(recording(*parts))
    ends_s = np.cumsum([len(part) for part in parts]) / RATE
    for part, end_s in zip(parts, ends_s, strict=True):
        middle_s = end_s - len(part) / RATE / 2
        (chunk,) = [chunk for chunk in chunks if chunk.start_s <= middle_s < chunk.end_s]
        middle = round((middle_s - chunk.start_s) * RATE)
        assert chunk.sound.samples[max(middle - RATE // 2, 0) : middle + RATE // 2].std() > amplitude(-40)


def test_chunks_leave_before_the_recording_has_been_read():
    blocks = iter([recording(speech())] * 1000)
    next(chunk_recording(lambda: blocks, ChunkOptions()))
    assert len(list(blocks)) > 970


def test_real_speech_is_never_dropped(shared):
    clips = sorted((shared / "speech/commonvoice/hi/clips").iterdir())[:12]
    for waveform in map(read_audio, clips):
        assert np.array_equal(chunks_of(waveform)[0].sound.samples, waveform.samples)
    assert not any(chunk.skipped for chunk in chunks_of(read_audio(shared / "speech/misc/meeting.flac")))


@pytest.mark.parametrize("options", [{"max_s": 5}, {"frame_s": 0}, {"min_s": "long"}, {"speech_percentile": 101}])
def test_impossible_options_are_refused_by_name(options):
    with pytest.raises(UserError, match=next(iter(options))):
        ChunkOptions(**options)
