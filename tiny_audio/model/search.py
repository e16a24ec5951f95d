"""Beam search over the decoder's tokens, held to the audio by the CTC head.

The CTC head proposes every token that the audio allows next and a language model weighs them. With a table of token
frequencies as that model, the result is the draft; with the decoder, it is the final text.
"""

from dataclasses import dataclass

import numpy as np

from tiny_audio.model import prefix
from tiny_audio.model.encoder import Encoded
from tiny_audio.model.spelling import SPACE, Speller

# A token that leaves a word unfinished has more to pay. Ranking without this fills the beam with short fragments.
UNFINISHED_WORD = 0.05
TAIL_BYTES = 12
# Rough prices, for ranking only: nats of CTC loss for each nat of doubt, and a language model's nats for each letter.
DOUBT, NATS_PER_CHAR = 1.5, 1.8


@dataclass(frozen=True)
class SearchOptions:
    beam: int
    weight: float
    """Of the language model's log-probability, against the CTC head's."""
    bonus: float
    """For each character, to offset the language model's preference for less text."""
    margin: float = 9.0
    """Hypotheses this many nats behind the best are dropped, so easy speech costs a narrow beam."""


def posteriors(encoded: Encoded) -> list[np.ndarray]:
    """[units, T] for each clip, floored so that no text is impossible."""
    assert encoded.log_probs is not None
    probs = encoded.log_probs.detach().exp().nan_to_num(0).clamp(min=1e-9).cpu().numpy()
    return [np.ascontiguousarray(row[:length].T) for row, length in zip(probs, encoded.ctc_lengths, strict=True)]


def align(probs: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's probability given those before it, then the end's; and the output at which each unit is heard."""
    chances, peaks = prefix.follow(probs, *prefix.empty_prefix(probs), units)
    return chances, np.maximum.accumulate(peaks)


class Beam:
    """One clip's search. Call `propose`, then `advance` with the language model's scores, until `texts` is empty."""

    def __init__(self, probs: np.ndarray, speller: Speller, options: SearchOptions) -> None:
        self.probs, self.speller, self.options = probs, speller, options
        self.masses, self.marks = (state[None] for state in prefix.empty_prefix(probs))
        # Hypotheses with as many tokens cover different amounts of audio. To rank them, each is charged what the rest
        # is likely to cost: the head's doubt at every output, and the language model's price for every letter.
        letters = np.maximum(np.diff(probs[SPACE:], prepend=0), 0).sum(0)
        costs = -DOUBT * np.log(probs.max(0)) + (options.weight * NATS_PER_CHAR - options.bonus) * letters
        self.progress = np.cumsum([-costs.sum(), *costs], dtype=np.float64)
        self.scores = np.zeros(1)
        self.texts: list[tuple[int, ...]] = [()]
        self.tails = [b""]
        self.best: tuple[int, ...] = ()
        self.best_score = -np.inf

    def propose(self) -> tuple[np.ndarray, np.ndarray]:
        """Candidate continuations, as indices into `texts` and tokens."""
        floor = np.exp(-self.options.margin - 3)
        self.found = prefix.next_tokens(self.probs, self.masses, self.marks, self.speller.trie, floor, self.progress)
        self.parents, self.nodes, self.lengths = self.found[:, [0, 1, 3]].T.astype(np.int64)
        self.tokens = np.where(self.nodes < 0, self.speller.end_token, self.speller.trie.token[self.nodes])
        return self.parents, self.tokens

    def advance(self, log_probs: np.ndarray) -> np.ndarray:
        """Keep the best candidates. Returns, for each new member of `texts`, the index of the one that it continues."""
        options, parents, nodes, tokens = self.options, self.parents, self.nodes, self.tokens
        acoustic, length, boundary, progress = self.found[:, 2:].T
        scores = self.scores[parents] + acoustic + options.weight * log_probs + options.bonus * length
        ranks = scores + progress + np.log(boundary + UNFINISHED_WORD * (1 - boundary))
        for ended in np.flatnonzero(nodes < 0):
            if scores[ended] > self.best_score:
                self.best, self.best_score = self.texts[parents[ended]], scores[ended]
        bar = max(ranks.max(initial=-np.inf) - options.margin, self.best_score - options.margin / 3)
        keep = np.flatnonzero((nodes >= 0) & (ranks > bar))
        # Of hypotheses that end alike at the same point, the best will nearly always stay ahead, so it alone goes on.
        distinct: dict[tuple[bytes, int], int] = {}
        for index in keep[np.argsort(-ranks[keep], kind="stable")]:
            tail = (self.tails[parents[index]] + self.speller.pieces[tokens[index]])[-TAIL_BYTES:]
            distinct.setdefault((tail, round(progress[index])), index)
            if len(distinct) == options.beam:
                break
        keep, self.tails = np.array(list(distinct.values()), np.int64), [tail for tail, _ in distinct]
        if not len(keep) and self.best_score == -np.inf:  # The tokenizer cannot spell what comes next.
            self.best = self.texts[0]
        parents, self.scores = parents[keep], scores[keep]
        self.texts = [(*self.texts[p], token) for p, token in zip(parents, tokens[keep].tolist(), strict=True)]
        self.masses, self.marks = self.masses[parents], self.marks[parents]
        prefix.extend(self.probs, self.masses, self.marks, self.speller.trie, nodes[keep])
        return parents


def search_with_prior(probs: np.ndarray, speller: Speller, prior: np.ndarray, options: SearchOptions) -> str:
    """The CTC head's best text without the decoder."""
    beam = Beam(probs, speller, options)
    while beam.texts:
        tokens = beam.propose()[1]
        # Frequencies cannot know that a letter's first bytes are predictable, and would drop letters to save them.
        beam.advance(prior[tokens] * ((beam.lengths > 0) | (tokens == speller.end_token)))
    return speller.text(beam.best)
