"""Greedy decoding. Where the projector has a draft, each pass verifies a stretch of it; the text is the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from tiny_audio.model.layout import Branch
from tiny_audio.model.projectors import Projected
from tiny_audio.model.speech_lm import SpeechLM
from tiny_audio.model.stepper import Stepper

# The length bound counts characters, since one Gujarati letter may take three tokens. Fast speech has 25 a second.
CHARS_PER_S, SPARE_CHARS = 35, 24
MAX_TOKENS_PER_CHAR = 4
# Tokens in a pass: in all, and at least for each clip. All but a clip's first are guesses, wasted after a wrong one.
PASS_TOKENS, MIN_TOKENS = 32, 8
# How far from its last place the draft is searched, after the decoder departs from it.
REACH = 12


@dataclass
class Row:
    index: int
    draft: list[int]
    max_chars: int
    tokens: list[int] = field(default_factory=list)
    place: int = 0
    """Where the draft is expected to go on."""

    def accept(self, guess: Sequence[int], choices: Sequence[int]) -> int:
        """Take the decoder's choices up to and including the first that was not guessed. Returns how many were."""
        right = next((i for i, token in enumerate(guess) if token != choices[i]), len(guess))
        self.tokens += choices[: right + 1]
        for i in range(right + 2, len(guess)):
            if guess[i - 1] == choices[i - 1]:  # Back in step with the draft, it will probably choose the same again.
                self.draft[self.place + i] = choices[i]
        expected = self.place + right + 1

        def fit(place: int) -> tuple[int, int]:
            pairs = zip(reversed(self.tokens[-3:]), reversed(self.draft[:place]), strict=False)
            return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), -abs(place - expected)

        self.place = max(range(max(expected - REACH, 0), min(expected + REACH, len(self.draft)) + 1), key=fit)
        return right


def greedy(
    model: SpeechLM, stepper: Stepper, audio: Projected, durations_s: Sequence[float]
) -> tuple[list[str], list[bool]]:
    """Each clip's text, and whether it ran into the length bound."""
    decoder, stops = model.decoder, set(model.prompt.stops)
    drafts = audio.drafts or [[]] * len(durations_s)
    live = [Row(i, [*drafts[i]], int(SPARE_CHARS + CHARS_PER_S * seconds)) for i, seconds in enumerate(durations_s)]
    texts, runaways = [""] * len(live), [False] * len(live)
    states = model(audio, guesses := _guess(live), stepper)
    firsts = [int(stepper.memory.used[row]) - len(guess) - 1 for row, guess in enumerate(guesses)]
    while True:
        choices = iter(decoder.logits(states).argmax(1).tolist())
        tips = {}
        for row, guess, first in zip(live, guesses, firsts, strict=True):
            tip = first + row.accept(guess, [next(choices) for _ in range(len(guess) + 1)])
            stepper.memory.used[row.index] = tip + 1  # Frees the slots of wrong guesses.
            end = next((i for i, token in enumerate(row.tokens) if token in stops), None)
            text = decoder.tokenizer.backend_tokenizer.decode(row.tokens[:end])
            runaways[row.index] = len(text) > row.max_chars or len(row.tokens) > row.max_chars * MAX_TOKENS_PER_CHAR
            texts[row.index] = " ".join(text[: row.max_chars].split())
            if end is None and not runaways[row.index]:
                tips[row.index] = tip
        if not (live := [row for row in live if row.index in tips]):
            return texts, runaways
        guesses = _guess(live)
        branches = [Branch(r.index, tips[r.index], [r.tokens[-1], *g]) for r, g in zip(live, guesses, strict=True)]
        states, firsts = stepper.advance(branches)


def _guess(rows: Sequence[Row]) -> list[Sequence[int]]:
    count = max(MIN_TOKENS, PASS_TOKENS // (rows[-1].index + 1))  # Attention spans the finished rows among them too.
    return [row.draft[row.place : row.place + count - 1] for row in rows]
