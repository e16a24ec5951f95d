"""What is done to a reference and its hypotheses before their words are compared.

Whisper's English normaliser makes some sixty passes over each text, and would be most of the time of scoring. Most
words are beyond the reach of all its rules but spelling, so only the short stretches between such words go through it.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.metadata import version
from itertools import groupby

import regex
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from tiny_audio.errors import UserError
from tiny_audio.languages import canonical, strip_tags

REVISION = 1
"""Goes up with any change here that can change a score."""

_OTHER_SCRIPT = regex.compile(r"[^\P{L}\p{Latin}\p{Common}]")
_LATIN = regex.compile(r"\p{Latin}")
_UNSPACED_SCRIPT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_UNSPACED_LANGUAGES = frozenset({"zh", "yue", "ja", "th", "lo", "km", "my", "bo"})
_REACHES_ACROSS_WORDS = re.compile(r"[<\[(]|\s'")
_keep_marks = BasicTextNormalizer(preserve_marks=True)


@cache
def whisper_english() -> EnglishTextNormalizer:
    """Without the package's own rules, one of which makes "cause" equal "because"."""
    return EnglishTextNormalizer(compat="whisper")


@cache
def _words_with_rules() -> frozenset[str]:
    whisper = whisper_english()
    patterns = " ".join([*whisper.replacers, whisper.ignore_patterns]).replace(r"\b", " ")
    parts_of_numbers = ("a", "half", "st", "nd", "rd", "th", "s")
    return frozenset([*re.findall("[a-z]+", patterns), *whisper.standardize_numbers.words, *parts_of_numbers])


@lru_cache(maxsize=1 << 18)
def _plain_word(token: str) -> str | None:
    """The token's normal form if it neither depends on its neighbours nor affects them."""
    word = token.strip(',?!;:"').removesuffix(".")
    if word.isascii() and word.isalpha() and word not in _words_with_rules():
        return whisper_english().standardize_spellings(word)
    return None


@lru_cache(maxsize=1 << 16)
def _apply_rules(stretch: str, word_before: bool, word_after: bool) -> tuple[str, ...]:
    """Some rules act differently at a text's edge, so an "x" stands in for each plain neighbour."""
    try:
        words = whisper_english()("x " * word_before + stretch + " x" * word_after).split()
    except AssertionError, ValueError:  # A repetition loop can spell a number too long for Python's int.
        return tuple(stretch.split())
    return tuple(words[word_before : len(words) - word_after])


def _latin_english(text: str) -> str:
    """Equal to `whisper_english()(text).strip()`."""
    if _REACHES_ACROSS_WORDS.search(text):
        return " ".join(_apply_rules(text, False, False))
    tokens = text.lower().split()
    words: list[str] = []
    start = 0
    for index, word in enumerate(map(_plain_word, tokens)):
        if word is not None:
            if start < index:
                words += _apply_rules(" ".join(tokens[start:index]), start > 0, True)
            words.append(word)
            start = index + 1
    if start < len(tokens):
        words += _apply_rules(" ".join(tokens[start:]), start > 0, False)
    return " ".join(words)


def english(text: str) -> str:
    """Whisper's English normaliser. It breaks up words with vowel signs, so other scripts get `multilingual`."""
    text = strip_tags(text)
    if text.isascii():
        return _latin_english(text)
    stretches = groupby(text.split(), key=lambda word: multilingual if _OTHER_SCRIPT.search(word) else _latin_english)
    return " ".join(filter(None, (normalize(" ".join(words)) for normalize, words in stretches)))


def multilingual(text: str) -> str:
    """Lower case and NFKC, without punctuation, symbols or bracketed asides. Combining marks stay."""
    return _keep_marks(strip_tags(text)).strip()


NORMALIZERS: dict[str, Callable[[str], str]] = {"english": english, "multilingual": multilingual, "none": strip_tags}


def choose_normalizer(name: str, language: str | None, reference: str) -> str:
    """The key in NORMALIZERS for one row. No hypothesis has a say, so every system is scored alike."""
    if name in NORMALIZERS:
        return name
    if name != "auto":
        raise UserError(f"Unknown normalizer {name!r}. Use auto, {', '.join(NORMALIZERS)}.")
    if language := canonical(language):
        return "english" if language == "en" else "multilingual"
    return "english" if _LATIN.search(reference) or not _OTHER_SCRIPT.search(reference) else "multilingual"


def normalizer_version(name: str) -> str:
    return str(REVISION) if name == "none" else f"{REVISION}, whisper-normalizer {version('whisper-normalizer')}"


def is_unspaced(language: str | None, reference: str) -> bool:
    """Whether the row is written without spaces between words, so that only its characters can be counted."""
    if language := canonical(language):
        return language in _UNSPACED_LANGUAGES
    return not reference.isascii() and len(_UNSPACED_SCRIPT.findall(reference)) > len(reference.split())
