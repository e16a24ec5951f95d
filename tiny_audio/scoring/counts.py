"""Edits between references and hypotheses. The counts are jiwer's, from the aligner that it calls."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from tiny_audio.scoring.normalizers import NORMALIZERS, choose_normalizer, is_unspaced


@dataclass(frozen=True)
class Counts:
    """One system's normalised texts and edits. Each array has an entry per utterance."""

    hypotheses: list[str]
    substitutions: np.ndarray
    deletions: np.ndarray
    insertions: np.ndarray
    char_errors: np.ndarray
    first_word_lost: np.ndarray
    """1 where the reference's first word was deleted or replaced; which of the two is often a tie."""
    confusions: Counter[tuple[str, str]]
    """(reference word, hypothesis word), with "" for the missing side of a deletion or an insertion."""

    def errors(self, metric: str = "wer") -> np.ndarray:
        return self.char_errors if metric == "cer" else self.substitutions + self.deletions + self.insertions


class References:
    """Normalised references, against which any number of systems are counted."""

    def __init__(self, texts: Sequence[str], languages: Sequence[str | None], normalizer: str = "auto") -> None:
        rows = list(zip(languages, texts, strict=True))
        self.normalizers = [choose_normalizer(normalizer, language, text) for language, text in rows]
        self.unspaced = np.array([is_unspaced(language, text) for language, text in rows], dtype=bool)
        self.texts = self._normalize(texts)
        self.words = np.array([len(text.split()) for text in self.texts], dtype=np.int64)
        self.chars = np.array(list(map(len, map(_characters, self.texts, self.unspaced, strict=True))), np.int64)

    def lengths(self, metric: str = "wer") -> np.ndarray:
        return self.chars if metric == "cer" else self.words

    def count(self, hypotheses: Sequence[str]) -> Counts:
        normalized = self._normalize(hypotheses)
        confusions: Counter[tuple[str, str]] = Counter()
        table = np.zeros((len(normalized), 5), dtype=np.int64)
        for row, (reference, hypothesis, unspaced) in enumerate(
            zip(self.texts, normalized, self.unspaced, strict=True)
        ):
            if reference != hypothesis:
                table[row] = _edits(reference, hypothesis, unspaced, confusions)
        substitutions, deletions, insertions, char_errors, first_word_lost = table.T
        return Counts(normalized, substitutions, deletions, insertions, char_errors, first_word_lost, confusions)

    def _normalize(self, texts: Sequence[str]) -> list[str]:
        return [NORMALIZERS[name](text) for name, text in zip(self.normalizers, texts, strict=True)]


def _characters(text: str, unspaced: bool) -> str:
    return text.replace(" ", "") if unspaced else text


def _edits(reference: str, hypothesis: str, unspaced: bool, confusions: Counter[tuple[str, str]]) -> tuple[int, ...]:
    said, heard = reference.split(), hypothesis.split()
    kinds = {"replace": 0, "delete": 0, "insert": 0}
    first_word_lost = False
    for edit in Levenshtein.editops(said, heard):
        kind, i, j = edit.tag, edit.src_pos, edit.dest_pos
        kinds[kind] += 1
        confusions["" if kind == "insert" else said[i], "" if kind == "delete" else heard[j]] += 1
        first_word_lost |= i == 0 and kind != "insert"
    char_errors = Levenshtein.distance(_characters(reference, unspaced), _characters(hypothesis, unspaced))
    return *kinds.values(), char_errors, first_word_lost


def percent(errors: np.ndarray, lengths: np.ndarray) -> float:
    """The corpus rate. Where there are no reference words at all, jiwer's rule: each insertion counts as 100%."""
    return 100 * int(errors.sum()) / max(int(lengths.sum()), 1)


def word_error_rate(
    references: Sequence[str], hypotheses: Sequence[str], languages: Sequence[str | None] | None = None
) -> float:
    """Corpus WER in percent, with the default normaliser."""
    scorer = References(references, [None] * len(references) if languages is None else languages)
    return percent(scorer.count(hypotheses).errors(), scorer.words)
