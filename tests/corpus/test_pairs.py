from collections import Counter

import numpy as np
import pytest
from corpora import tone
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from tiny_audio.cli.config import CONF
from tiny_audio.corpus.clips import made_clip
from tiny_audio.corpus.pairs import Pairing, join_with_gap
from tiny_audio.errors import UserError
from tiny_audio.records import Utterance, Waveform

DEFAULTS = {key: value for key, value in OmegaConf.load(CONF / "prepare.yaml").pairs.items() if key != "enabled"}


def clips(languages, count=60):
    """In each language, every tenth clip is too long to pair."""
    sounds = [tone(7, 1000), *[tone(2, 1000)] * 9]
    return [
        made_clip(Utterance(f"{language}{n}", "word", language, gender="mf"[n % 2]), lambda n=n: sounds[n % 10])
        for language in languages
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("text", "gap_s"), [("Go.", 0.45), ("जाओ।", 0.45), ('"Go?"', 0.45), ("go,", 0.25), ("go:", 0.25), ("dogs'", 0.2)]
)
def test_the_gap_follows_the_last_mark(text, gap_s):
    assert Pairing(**DEFAULTS).gap_s(text) == gap_s


@given(st.integers(0, 100), st.integers(0, 100), st.sampled_from([0.2, 0.25, 0.45]))
def test_own_silence_counts_towards_the_gap_and_speech_is_whole(tail, head, gap_s):
    speech, hiss = np.full(8000, 0.5, np.float32), np.full(80, 1e-3, np.float32)
    first, second = np.concatenate([speech, *[hiss] * tail]), np.concatenate([*[hiss] * head, speech])
    joined = join_with_gap(Waveform(first, 8000), Waveform(second, 8000), gap_s).samples
    gap = round(gap_s * 8000)
    assert ((joined == 0.5).sum(), len(joined)) == (16000, 16000 + gap)
    assert (joined == 0).sum() == max(gap - 80 * (tail + head), 0)


def test_a_lone_click_is_trimmed_and_a_faint_onset_is_not():
    parts = [(160, 0.4), (8000, 0), (800, 0.02), (400, 0), (8000, 0.5)]
    click, pause, onset, closure, vowel = (np.full(count, level, np.float32) for count, level in parts)
    second = Waveform(np.concatenate([click, pause, onset, closure, vowel]), 8000)
    joined = join_with_gap(Waveform(vowel, 8000), second, 0.25).samples
    np.testing.assert_array_equal(joined, np.concatenate([vowel, pause[:2000], onset, closure, vowel]))


def test_pairs_are_seeded_distinct_and_drawn_as_specified():
    pairing, pool = Pairing(**DEFAULTS | {"count": 900}), clips(["de", "en", "hi"], 200)
    pairs = [clip.utterance for clip in pairing(pool, 0)]
    assert pairs == [clip.utterance for clip in pairing(pool[::-1], 0)] != [clip.utterance for clip in pairing(pool, 1)]
    assert len({pair.origins for pair in pairs}) == 900
    for pair in pairs:
        (one, m), (other, n) = ((origin[:2], int(origin[2:])) for origin in pair.origins)
        assert one != other and m % 2 == n % 2 and m % 10 and n % 10
        assert pair.text == f"<{one}>word</{one}> <{other}>word</{other}>"
    # A third of draws lack English, and half of those gain it.
    assert Counter("<en>" in pair.text for pair in pairs)[True] / 900 == pytest.approx(5 / 6, abs=0.04)


def test_one_language_cannot_be_paired():
    with pytest.raises(UserError, match="has them in en"):
        list(Pairing(**DEFAULTS)(clips(["en"]), 0))
