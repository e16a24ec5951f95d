"""Frames to text. Validation, evaluation and transcription all decode here, and nothing here samples."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn

from tiny_audio.errors import UserError
from tiny_audio.inference.greedy import greedy
from tiny_audio.languages import strip_tags
from tiny_audio.model.layout import Branch
from tiny_audio.model.projectors import Drafter, Projected
from tiny_audio.model.search import Beam, SearchOptions, align, posteriors
from tiny_audio.model.speech import send
from tiny_audio.model.speech_lm import SpeechLM
from tiny_audio.model.spelling import spell
from tiny_audio.model.stepper import Stepper
from tiny_audio.records import Frames, Hypothesis, Word

MODES = ("search", "greedy", "ctc")
# Seconds of audio in a batch, times the beam: what the cache of keys and values grows with.
BATCH_S = {"cpu": 1_200, "cuda": 12_000}
MAX_BEAM = 256


@dataclass(frozen=True)
class DecodeOptions:
    """The defaults are in conf/train.yaml, and an export carries its own."""

    mode: str
    """`search`: decoder and CTC head together. `greedy`: the decoder alone. `ctc`: the head alone."""
    beam: int
    decoder_weight: float
    char_bonus: float
    mask_below: float
    """In a search, draft tokens less likely than this are shown to the decoder as gaps."""

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise UserError(f"decoding.mode={self.mode} is not one of {', '.join(MODES)}.")
        if not isinstance(self.beam, int) or not 1 <= self.beam <= MAX_BEAM:
            raise UserError(f"decoding.beam={self.beam} must be a whole number from 1 to {MAX_BEAM}.")
        for name in ("decoder_weight", "char_bonus", "mask_below"):
            if not isinstance(getattr(self, name), int | float):
                raise UserError(f"decoding.{name}={getattr(self, name)} must be a number.")


class Decoder:
    def __init__(self, model: SpeechLM, options: DecodeOptions) -> None:
        self.model, self.options, self.drafter = model, options, model.projector.drafter
        if self.drafter is None and options.mode == "ctc":
            raise UserError("decoding.mode=ctc needs a CTC head, and this model has none. Use decoding.mode=greedy.")
        self.mode = options.mode if self.drafter else "greedy"
        self.search = SearchOptions(options.beam, options.decoder_weight, options.char_bonus)
        self.mask_below = options.mask_below if self.mode == "search" else 0.0
        self.stepper, self.lock = Stepper(model.decoder, model.device), threading.Lock()

    @torch.no_grad()
    def decode(self, clips: Sequence[Frames], word_times: bool = False) -> list[Hypothesis]:
        """One hypothesis for each clip, whatever else is in the call."""
        hypotheses = [Hypothesis("")] * len(clips)
        with self.lock:
            for batch in self._batches(np.array([len(clip) for clip in clips])):
                for index, hypothesis in zip(batch, self._decode([clips[i] for i in batch], word_times), strict=True):
                    hypotheses[index] = hypothesis
        return hypotheses

    def _batches(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """Longest first, so that the rows which finish early are the last of a batch, and drop out of attention."""
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        budget = BATCH_S.get(self.model.device.type, BATCH_S["cpu"]) * self.model.blueprint.frontend.frame_rate_hz
        while len(order):
            size = max(1, int(budget / max(self.options.beam * (self.mode == "search"), 2) / lengths[order[0]]))
            yield order[:size]
            order = order[size:]

    def _decode(self, clips: Sequence[Frames], word_times: bool) -> Iterator[Hypothesis]:
        model, drafter = self.model, self.drafter
        encoded, runaways = model.encode(clips), [False] * len(clips)
        probs = posteriors(encoded) if drafter and (word_times or self.mode != "greedy") else []
        if drafter and self.mode == "ctc":
            texts = drafter(probs, self.search)
        elif drafter and self.mode == "search":
            texts = self._search(model.projector(encoded, self.mask_below), probs, drafter)
        else:
            durations_s = [len(clip) / model.blueprint.frontend.frame_rate_hz for clip in clips]
            texts, runaways = greedy(model, self.stepper, model.projector(encoded), durations_s)
        for row, (text, runaway) in enumerate(zip(texts, runaways, strict=True)):
            yield Hypothesis(text, self._words(text, probs[row]) if word_times and drafter else None, runaway)

    def _search(self, audio: Projected, clips: Sequence[np.ndarray], drafter: Drafter) -> list[str]:
        """It cannot loop: every token uses up some of the audio."""
        model, decoder, device = self.model, self.model.decoder, self.model.device
        beams = [Beam(probs, drafter.speller, self.search) for probs in clips]
        head, columns = self._spellable
        states = model(audio, [[]] * len(clips), stepper := self.stepper)
        # The slot of each live hypothesis, in the order of `states`.
        live, tips = list(range(len(clips))), (stepper.memory.used - 1).tolist()
        while True:
            firsts = np.cumsum([0, *(len(beams[row].texts) for row in live)])[:-1]
            proposals = [beams[row].propose() for row in live]
            rows = np.concatenate([first + parents for first, (parents, _) in zip(firsts, proposals, strict=True)])
            wanted = columns[np.concatenate([tokens for _, tokens in proposals])]
            log_probs = decoder.logits(states, head).log_softmax(1)[send(rows, device), send(wanted, device)]
            scores = np.split(log_probs.cpu().numpy(), np.cumsum([len(tokens) for _, tokens in proposals])[:-1])
            branches = []
            for row, first, part in zip(live, firsts, scores, strict=True):
                parents = beams[row].advance(part)
                for parent, text in zip(parents, beams[row].texts, strict=True):
                    branches.append(Branch(row, tips[first + parent], text[-1:]))
            if not branches:
                return [drafter.speller.text(beam.best) for beam in beams]
            states, tips = stepper.advance(branches)
            live = [row for row in live if beams[row].texts]

    @cached_property
    def _spellable(self) -> tuple[nn.Module, np.ndarray]:
        """The output layer cut down to the tokens that a search can write, and each token's place in it."""
        assert self.drafter is not None
        speller, decoder = self.drafter.speller, self.model.decoder
        tokens = np.unique([speller.end_token, *speller.pieces])
        columns = np.zeros(decoder.vocab_size, np.int64)
        columns[tokens] = np.arange(len(tokens))
        return decoder.head_for(send(tokens, self.model.device)), columns

    def _words(self, text: str, probs: np.ndarray) -> tuple[Word, ...]:
        assert self.drafter is not None
        words, rate_hz = strip_tags(text).split(), self.model.projector.encoder.ctc_rate_hz
        if not words:
            return ()
        spellings = [spell(self.drafter.speller.alphabet, word) for word in words]
        peaks = align(probs, np.concatenate(spellings))[1]
        spans = np.split(peaks, np.cumsum([len(spelling) for spelling in spellings])[:-1])
        # A spelling opens with the space before its word, which may be heard anywhere in the pause.
        return tuple(
            Word(word, float(span[min(1, len(span) - 1)] / rate_hz), float((span[-1] + 1) / rate_hz))
            for word, span in zip(words, spans, strict=True)
        )
