"""The decoder's passes in decoding. On a GPU they are padded to a few shapes, and replayed."""

import re
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tiny_audio import replay
from tiny_audio.model.decoder import Decoder
from tiny_audio.model.layout import Branch, Layout, Memory, pack
from tiny_audio.model.speech import send

# Batches of up to this many clips share one memory, and so its recorded passes and the prompt's opening.
FEW_ROWS, FEW_SLOTS = 8, 512


class Stepper:
    """It serves one batch after another."""

    def __init__(self, decoder: Decoder, device: torch.device) -> None:
        self.decoder, self.device, self.memory = decoder, device, Memory(0, device)
        self.steady = replay.can_record(device) and recordable(decoder)
        self.replays, self.capacity, self.opened_rows = replay.Replays(), 0, 0

    def begin(self, ids: Tensor, embeddings: Tensor, shared: int, lengths: np.ndarray) -> Tensor:
        """The states of a new batch's prompts, which are laid out as `pack` has it. The opening's may be zero."""
        if len(lengths) > FEW_ROWS or not shared:
            return self._afresh(ids, embeddings, shared, lengths)
        if len(lengths) > self.opened_rows:
            rows = FEW_ROWS if self.steady else len(lengths)
            self._afresh(ids[:shared], embeddings[:shared], shared, np.zeros(rows, np.int64))
            self.opened_rows = rows
        self.memory.keep_first(shared)
        branches = [Branch(row, shared - 1, range(length)) for row, length in enumerate(lengths)]
        return F.pad(self._grow(branches, ids[shared:], embeddings[shared:])[0], (0, 0, shared, 0))

    def advance(self, branches: Sequence[Branch]) -> tuple[Tensor, list[int]]:
        """The states after the branches' tokens, and each branch's first slot."""
        ids = send(np.concatenate([branch.tokens for branch in branches]), self.device)
        return self._grow(branches, ids, self.decoder.embed(ids))

    def _afresh(self, ids: Tensor, embeddings: Tensor, shared: int, lengths: np.ndarray) -> Tensor:
        self.memory, self.capacity, self.opened_rows = Memory(len(lengths), self.device), 0, 0
        self.memory.reserve(FEW_SLOTS if self.steady and len(lengths) <= FEW_ROWS else 0)
        return self.decoder(ids, pack(shared, lengths, self.device, self.memory), embeddings)

    def _grow(self, branches: Sequence[Branch], ids: Tensor, embeddings: Tensor) -> tuple[Tensor, list[int]]:
        layout, firsts = self.memory.grow(branches, self.steady)
        if not self.steady:
            return self.decoder(ids, layout, embeddings), firsts
        if self.capacity != self.memory.capacity:  # The memory's stores move when they grow.
            self.replays, self.capacity = replay.Replays(unrecorded=2), self.memory.capacity
        assert layout.slots is not None and layout.distance is not None
        padded = map(layout.by_rows, (ids, embeddings, layout.positions))
        return layout.packed(self.replays(self._padded, *padded, layout.slots, layout.distance)), firsts

    def _padded(self, ids: Tensor, embeddings: Tensor, positions: Tensor, slots: Tensor, distance: Tensor) -> Tensor:
        """[B, Q] tokens -> [B, Q, width]."""
        places = torch.arange(ids.numel(), device=self.device)
        layout = Layout(positions.flatten(), places.view(ids.shape), places, self.memory, slots, distance)
        return self.decoder(ids.flatten(), layout, embeddings.flatten(0, 1)).unflatten(0, ids.shape)


def recordable(decoder: Decoder) -> bool:
    """Whether its layers are known never to read a value on the host."""
    config = decoder.body.config
    known = config.model_type in ("llama", "qwen3", "gemma3_text")
    return known and not re.search("dynamic|longrope", str(config.rope_parameters))
