import unicodedata

import jiwer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiny_audio.languages import canonical, strip_tags
from tiny_audio.scoring.counts import References, word_error_rate
from tiny_audio.scoring.normalizers import choose_normalizer, english, multilingual, whisper_english

TOKENS = (
    'cat dog, Colour. "hi" a and half one two twenty hundred point oh double minus dollars cents per cent 5 1 3.5 $ $2 '
    "% . 1,000 th s he's she'd 's been got um Mr. won't - café ½ first x .5 cat.. (aside) [noise ]"
)


@pytest.mark.parametrize(
    ("code", "expected"),
    [("eng", "en"), ("en-US", "en"), ("en_us", "en"), ("English", "en"), ("guj", "gu"), ("cmn_hans_cn", "zh")],
)
def test_language_codes(code, expected):
    assert canonical(code) == expected


def test_no_language():
    assert canonical(None) is canonical("") is canonical("und") is None


def test_language_tags_are_not_words_but_other_markers_are():
    assert strip_tags("<en>one</en><hin>दो</hin> <unk> <yue>三</yue>") == "one दो <unk> 三"
    assert word_error_rate(["<en>yes</en> <hi>हाँ</hi>"], ["yes हाँ"], ["cs"]) == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mr. Smith won't pay twenty-five dollars.", "mister smith will not pay $25"),
        ("Um, the COLOURS [noise]", "the colors"),
        ("the cause", "the cause"),
        ("Two words: मुझे हिंदी।", "2 words मुझे हिंदी"),
    ],
)
def test_english(text, expected):
    assert english(text) == expected


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*TOKENS.split(), "and a half"]), max_size=8).map(" ".join))
def test_the_fast_english_path_equals_whispers(text):
    assert english(text) == whisper_english()(text).strip()


def test_an_endless_number_is_still_scored():
    assert word_error_rate(["nine"], ["9" * 5000]) == 100


@pytest.mark.parametrize("language", ["hi", "hin", "en", None])
def test_vowel_signs_count_whatever_the_language(language):
    assert word_error_rate(["काम है।"], ["कीमा है"], [language]) == 50


@pytest.mark.parametrize("text", ["Über café", "ज़रूर क़लम", "한국어", "Tiếng Việt"])
def test_composed_and_decomposed_text_are_equal(text):
    for normalize in (english, multilingual):
        assert normalize(unicodedata.normalize("NFC", text)) == normalize(unicodedata.normalize("NFD", text))


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [(None, "hello", "english"), (None, "ગુજરાતી", "multilingual"), ("de", "schön", "multilingual")],
)
def test_the_default_follows_the_language_then_the_script(language, text, expected):
    assert choose_normalizer("auto", language, text) == expected


sentences = st.lists(st.sampled_from(["a", "b", "cd", "efg"]), max_size=8).map(" ".join)


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5))
def test_counts_are_jiwers(pairs):
    references, hypotheses = map(list, zip(*pairs, strict=True))
    ours = References(references, [None] * len(pairs), "none").count(hypotheses)
    words, chars = jiwer.process_words(references, hypotheses), jiwer.process_characters(references, hypotheses)
    for kind in ("substitutions", "deletions", "insertions"):
        assert getattr(ours, kind).sum() == getattr(words, kind)
    assert ours.char_errors.sum() == chars.substitutions + chars.deletions + chars.insertions
