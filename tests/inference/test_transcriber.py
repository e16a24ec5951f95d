import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sounds import RATE, Listener, noise, recording, speech

from tiny_audio.audio.decode import encode_audio
from tiny_audio.errors import UserError
from tiny_audio.inference.chunking import ChunkOptions
from tiny_audio.inference.transcriber import Job, Transcriber, as_recording
from tiny_audio.inference.transcript import Segment, Transcript
from tiny_audio.records import Word


def test_every_kind_of_input_gives_the_same_transcript(tmp_path):
    samples, path = speech(), tmp_path / "a.flac"
    path.write_bytes(encode_audio(recording(samples)))
    stereo = np.stack([samples, samples])
    inputs = [path, str(path), path.read_bytes(), (samples, RATE), (stereo, RATE), (stereo.T, RATE)]
    inputs += [((samples * 32767).astype(np.int16), RATE), recording(samples), samples.astype(np.float64)]
    transcripts = Transcriber(Listener(), lead_in_s=0).transcribe(inputs, sample_rate=RATE)
    assert [transcript.text for transcript in transcripts] == [f"n{len(samples)}"] * len(inputs)


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        (np.zeros(10), "rate"),
        ((np.full(10, np.nan), RATE), "finite"),
        ((np.full(10, 3000.0), RATE), "within"),
        (None, "Audio is a path"),
        ("absent.wav", "absent.wav"),
        (b"not audio", "not audio"),
    ],
)
def test_bad_audio_raises_alone_and_spares_the_rest_of_a_list(audio, cause):
    transcriber = Transcriber(Listener())
    with pytest.raises(UserError, match=cause):
        transcriber.transcribe(audio)
    bad, good = transcriber.transcribe([audio, (speech(), RATE)])
    assert cause in bad.error and good.text and not good.error


def test_the_lead_in_precedes_each_chunk_and_is_no_part_of_the_times():
    listener = Listener()
    transcript = Transcriber(listener).transcribe(recording(speech(0), noise(30, 0), speech(1)))
    clips = [clip for batch in listener.batches for clip in batch]
    assert len(clips) == 2
    for clip, segment in zip(clips, transcript.segments, strict=True):
        assert not clip.samples[: RATE // 4].any()
        assert clip.duration_s == pytest.approx(segment.end_s - segment.start_s + 0.25, abs=2e-3)
        assert (segment.words[0].start_s, segment.words[0].end_s) == pytest.approx((segment.start_s, segment.end_s))
    stored = json.loads(transcript.format("json"))
    covered_s = sum(span["end_s"] - span["start_s"] for span in stored["segments"] + stored["skipped"])
    assert covered_s == pytest.approx(stored["duration_s"])


@given(st.lists(st.integers(0, 70), min_size=1, max_size=8), st.integers(1, 60))
def test_starting_again_after_a_group_makes_the_same_batches(durations_s, batch_s):
    def run(jobs):
        listener = Listener()
        groups = list(Transcriber(listener, ChunkOptions(speech_test=False), 0, batch_s).transcripts(jobs))
        return groups, [[len(clip.samples) for clip in batch] for batch in listener.batches]

    jobs = [Job(str(n), as_recording((noise(s / 16, 0.1, n), 1000))) for n, s in enumerate(durations_s)]
    groups, batches = run(jobs)
    assert [job for group in groups for job, _ in group] == jobs
    assert run(jobs[: len(groups[0])])[1] + run(jobs[len(groups[0]) :])[1] == batches
    assert all(sum(batch) / 1000 < batch_s + 18 for batch in batches)


def test_subtitles_follow_word_times_and_keep_markup_as_text():
    words = (Word("a<b>", 3599.5, 3599.9996), Word("-->", 3602.0, 3602.5))
    transcript = Transcript((Segment(0, 3599, skipped="no speech"), Segment(3599, 3610, "a<b> -->", words)))
    assert transcript.format("vtt") == (
        "WEBVTT\n\n00:59:59.500 --> 01:00:00.000\na&lt;b&gt;\n\n01:00:02.000 --> 01:00:02.500\n--&gt;\n\n"
    )
    assert transcript.format("srt").startswith("1\n00:59:59,500 --> 01:00:00,000\na‹b›\n\n2\n")


@given(st.lists(st.text("abकी", min_size=1, max_size=12), min_size=1, max_size=80))
def test_subtitles_without_word_times_keep_every_word_in_short_lines(words):
    cues = Transcript((Segment(2, 20, " ".join(words)),)).format("srt").strip().split("\n\n")
    lines = [line for cue in cues for line in cue.split("\n")[2:]]
    times = re.findall(r"\d\d:\d\d:\d\d,\d{3}", "".join(cues))
    assert " ".join(lines).split() == words and max(map(len, lines)) <= 42
    assert times == sorted(times) and (times[0], times[-1]) == ("00:00:02,000", "00:00:20,000")
