"""The `score` pair: a whole paired report against jiwer's counts and kaldialign's bootstrap, on generated text."""

from collections.abc import Callable
from typing import Any

import jiwer
import kaldialign
import numpy as np

from tiny_audio.scoring import normalizers
from tiny_audio.scoring.comparison import ScoreOptions
from tiny_audio.scoring.report import build_report
from tiny_audio.scoring.transcripts import Row, Transcripts

# The commonest words include those that the normaliser has rules for, at about their rates in read speech.
COMMON = "the and of to a in he was that it one had don't been it's two mr first got she'd twenty colour hundred"


def generate(utterances: int, error_rates: tuple[float, ...] = (0.0, 0.10, 0.12)) -> list[list[str]]:
    """One text per utterance for each error rate: about 18 words, drawn from 30,000 by Zipf's law."""
    generator = np.random.default_rng(0)
    letters = generator.choice(list("abcdefghijklmnopqrstuvwxyz"), (30_000, 9))
    words = np.array(COMMON.split() + ["".join(row[: 3 + i % 7]) for i, row in enumerate(letters)], dtype=object)
    odds = 1 / np.arange(2, len(words) + 2)
    ends = np.cumsum(1 + generator.gamma(2, 8.5, utterances).astype(int))
    said = generator.choice(words, ends[-1], p=odds / odds.sum())
    systems = []
    for rate in error_rates:
        other = generator.choice(words, len(said), p=odds / odds.sum())
        edit = generator.choice(4, len(said), p=[1 - rate, 0.7 * rate, 0.15 * rate, 0.15 * rate])
        heard = np.choose(edit, [said, other, np.full_like(said, ""), said + " " + other])
        systems.append([" ".join(filter(None, text)) for text in np.split(heard, ends[:-1])])
    return systems


def _forget() -> None:
    normalizers._plain_word.cache_clear()
    normalizers._apply_rules.cache_clear()


def pair(utterances: int = 100_000) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """(ours, baseline). Each returns the two systems' error counts. Both use our fast normaliser, from a cold cache."""
    texts, options = generate(utterances), ScoreOptions()

    def ours() -> tuple[int, int]:
        _forget()
        references, system, other = (
            Transcripts(str(index), {str(i): Row(str(i), text=text) for i, text in enumerate(side)})
            for index, side in enumerate(texts)
        )
        report = build_report(references, [system], other, options)
        return report["errors"], report["baseline"]["errors"]

    def baseline() -> tuple[int, ...]:
        _forget()
        sides = [[normalizers.english(text) for text in side] for side in texts]
        counts = [jiwer.process_words(sides[0], side) for side in sides[1:]]
        words = [[text.split() for text in side] for side in sides]
        kaldialign.bootstrap_wer_ci(*words, replications=options.resamples)
        return tuple(found.substitutions + found.deletions + found.insertions for found in counts)

    return ours, baseline
