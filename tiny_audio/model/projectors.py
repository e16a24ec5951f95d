"""Projectors: frames in, positions for the decoder's prompt out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tiny_audio.model.encoder import Encoded, Encoder
from tiny_audio.model.search import SearchOptions, align, posteriors, search_with_prior
from tiny_audio.model.speech import send, stack_frames, unpad, within
from tiny_audio.model.spelling import Speller, spell, tokenize


@dataclass(frozen=True)
class Projected:
    positions: Tensor
    """[sum(lengths), decoder width], clip after clip, with a root mean square of about 1 or less."""
    lengths: np.ndarray
    anchors: Sequence[int] | None = None
    """For each position, a token whose embedding it is added to."""
    drafts: Sequence[Sequence[int]] | None = None
    """For each clip, a guess at its tokens."""


class Drafter(nn.Module):
    """Reads a CTC head without the decoder."""

    prior: Tensor

    def __init__(self, speller: Speller, vocab_size: int, options: SearchOptions) -> None:
        super().__init__()
        self.speller, self.options = speller, options
        self.register_buffer("prior", torch.zeros(vocab_size))

    def forward(self, clips: Sequence[np.ndarray], options: SearchOptions | None = None) -> list[str]:
        options, prior = options or self.options, self.prior.float().cpu().numpy()
        return [search_with_prior(probs, self.speller, prior, options) for probs in clips]


class Projector(nn.Module):
    """An encoder, then an adapter to the decoder's width. A subclass supplies `adapt`."""

    def __init__(self, encoder: Encoder, drafter: Drafter | None) -> None:
        super().__init__()
        self.encoder, self.drafter = encoder, drafter

    def forward(self, encoded: Encoded, mask_below: float = 0.0) -> Projected:
        positions, lengths = self.adapt(encoded.states, encoded.lengths)
        return Projected(F.rms_norm(positions.float(), positions.shape[1:]), lengths)

    def adapt(self, states: Tensor, lengths: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """[B, T, width] -> [N, decoder width], and how many of those belong to each clip."""
        raise NotImplementedError


def _mlp(input_dim: int, hidden_dim: int, output_dim: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_dim, hidden_dim), nn.GELU(), nn.Linear(hidden_dim, output_dim))


class MLP(Projector):
    """The usual recipe: the encoder has stacked the frames, and each stack becomes a position."""

    def __init__(self, encoder: Encoder, drafter: Drafter | None, output_dim: int, *, hidden_dim: int) -> None:
        super().__init__(encoder, drafter)
        self.mlp = _mlp(encoder.width, hidden_dim, output_dim)

    def adapt(self, states: Tensor, lengths: np.ndarray) -> tuple[Tensor, np.ndarray]:
        return self.mlp(unpad(states, lengths)), lengths


class Mixture(Projector):
    """Several adapters, all of which run, weighted at each position by a router."""

    def __init__(
        self, encoder: Encoder, drafter: Drafter | None, output_dim: int, *, hidden_dim: int, adapters: int
    ) -> None:
        super().__init__(encoder, drafter)
        self.router = nn.Linear(encoder.width, adapters)
        self.adapters = nn.ModuleList(_mlp(encoder.width, hidden_dim, output_dim) for _ in range(adapters))

    def adapt(self, states: Tensor, lengths: np.ndarray) -> tuple[Tensor, np.ndarray]:
        states = unpad(states, lengths)
        outputs = torch.stack([adapter(states) for adapter in self.adapters], dim=1)
        return (self.router(states).softmax(-1)[..., None] * outputs).sum(1), lengths


class QFormer(Projector):
    """Learned queries attend to each window of states."""

    def __init__(
        self,
        encoder: Encoder,
        drafter: Drafter | None,
        output_dim: int,
        *,
        window: int,
        queries: int,
        layers: int,
        heads: int,
    ) -> None:
        super().__init__(encoder, drafter)
        width = encoder.width
        self.queries = nn.Parameter(torch.randn(queries, width) * 0.5)
        self.places = nn.Parameter(torch.randn(window, width) * 0.5)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, heads, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.output = nn.Linear(width, output_dim)

    def adapt(self, states: Tensor, lengths: np.ndarray) -> tuple[Tensor, np.ndarray]:
        window = len(self.places)
        stacked, counts = stack_frames(states, lengths, window)
        windows = unpad(stacked, counts).unflatten(1, (window, -1)) + self.places
        real = within(lengths, stacked.shape[1] * window).reshape(len(lengths), -1, window)
        padding = send(~real[real[..., 0]], states.device)
        queries = self.queries.expand(len(windows), -1, -1)
        for layer in self.layers:
            queries = layer(queries, windows, memory_key_padding_mask=padding)
        return self.output(queries).flatten(0, 1), counts * len(self.queries)


class Anchored(Projector):
    """One position for each token of the CTC head's draft: its embedding, plus a projection of the states under it.

    A decoder that is shown a wrong word copies it. So tokens that the head doubts are shown as a gap, which the decoder
    fills from the words around it. Training varies the level of doubt from clip to clip; decoding sets it.
    """

    def __init__(self, encoder: Encoder, drafter: Drafter | None, output_dim: int, *, unmasked_share: float) -> None:
        super().__init__(encoder, drafter)
        assert drafter is not None
        self.unmasked_share = unmasked_share
        self.gap = drafter.speller.tokenizer.encode(" _", add_special_tokens=False)[-1]
        self.states = nn.Linear(encoder.width, output_dim, bias=False)
        self.doubt = nn.Linear(2, output_dim)
        for parameter in (*self.states.parameters(), *self.doubt.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, encoded: Encoded, mask_below: float = 0.0) -> Projected:
        assert self.drafter is not None
        clips, device = posteriors(encoded), encoded.states.device
        texts = self.drafter(clips)
        tokens = tokenize(self.drafter.speller.tokenizer, texts)
        drafts = tokens["input_ids"]
        lengths = np.array([len(draft) for draft in drafts])
        found = [self._locate(*clip) for clip in zip(clips, texts, tokens["offset_mapping"], strict=True)]
        confidence, first, last = (np.concatenate(column) for column in zip(*found, strict=True))

        bars = np.full(len(clips), mask_below)
        if self.training:
            bars = (torch.rand(len(clips)).sqrt() * (torch.rand(len(clips)) >= self.unmasked_share)).numpy()
        doubted = confidence < bars.repeat(lengths)
        anchors = np.where(doubted, self.gap, np.concatenate(drafts)).astype(np.int64)

        running = F.pad(encoded.states.float().cumsum(1), (0, 0, 1, 0))
        rows = np.arange(len(clips)).repeat(lengths) * running.shape[1]
        start, stop = (running.flatten(0, 1)[send(rows + edge, device)] for edge in (first, last + 1))
        means = (stop - start) / send(last + 1 - first, device)[:, None]
        doubt = send(np.stack([1 - confidence, doubted], axis=1, dtype=np.float32), device)
        positions = self.states(means / self.encoder.width**0.5) + self.doubt(doubt)
        return Projected(positions, lengths, anchors.tolist(), drafts)

    def _locate(self, probs: np.ndarray, text: str, offsets: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each token of a draft: the head's confidence in it, and its first and last state."""
        assert self.drafter is not None
        units = spell(self.drafter.speller.alphabet, text)
        chances, peaks = align(probs, units)
        start, stop = np.array(offsets, np.int64).reshape(-1, 2).T
        start = np.minimum(start, len(units) - 1)
        stop = np.clip(stop, start + 1, len(units))
        # Shifted by a unit: a token answers for what follows it, such as the end of its word, not for its own space.
        running = np.log(np.maximum(chances, 1e-30)).cumsum()
        confidence = np.exp(running[stop] - running[start])
        return confidence, peaks[start] // self.encoder.upsample, peaks[stop - 1] // self.encoder.upsample


PROJECTORS: dict[str, Any] = {"mlp": MLP, "mixture": Mixture, "qformer": QFormer, "ctc": Anchored}
