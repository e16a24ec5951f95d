"""The decoder's passes in decoding. On a GPU they are padded to a few shapes, and replayed."""

import re
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tiny_audio import replay
from tiny_audio.model.decoder import Decoder
from tiny_audio.model.layout import Branch, Layout, Memory, pack, power_of_two
from tiny_audio.model.speech import send

# Batches of up to this many clips share one memory, and so their recorded passes, those over the prompts included.
FEW_ROWS, FEW_SLOTS = 8, 512


class Stepper:
    """It serves one batch after another."""

    def __init__(self, decoder: Decoder, device: torch.device) -> None:
        self.decoder, self.device, self.memory = decoder, device, Memory(0, device)
        self.steady = replay.can_record(device) and recordable(decoder)
        self.replays, self.capacity = replay.Replays(), 0

    def begin(self, ids: Tensor, embeddings: Tensor, shared: int, lengths: np.ndarray) -> Tensor:
        """The states of a new batch's prompts, which are laid out as `pack` has it."""
        few = self.steady and len(lengths) <= FEW_ROWS
        if not (few and len(self.memory.used) == FEW_ROWS):
            self.memory, self.capacity = Memory(FEW_ROWS if few else len(lengths), self.device), 0
            self.memory.reserve(FEW_SLOTS * few)
        layout = pack(shared, lengths, self.device, self.memory)
        if not few:
            return self.decoder(ids, layout, embeddings)
        size = layout.rows.shape[1]
        self.memory.reserve(width := power_of_two(size))
        rows = F.pad(layout.rows, (0, width - size))
        slots = torch.arange(width, device=self.device).expand_as(rows)
        return self._replay(ids[rows], embeddings[rows], slots, slots)[:, :size].flatten(0, 1)[layout.outputs]

    def advance(self, branches: Sequence[Branch]) -> tuple[Tensor, list[int]]:
        """The states after the branches' tokens, and each branch's first slot."""
        layout, firsts = self.memory.grow(branches, self.steady)
        ids = send(np.concatenate([branch.tokens for branch in branches]), self.device)
        if not self.steady:
            return self.decoder(ids, layout), firsts
        assert layout.slots is not None and layout.distance is not None
        ids, positions = ids[layout.rows], layout.positions[layout.rows]
        states = self._replay(ids, self.decoder.embed(ids), positions, layout.slots, layout.distance)
        return states.flatten(0, 1)[layout.outputs], firsts

    def _replay(self, *inputs: Tensor) -> Tensor:
        if self.capacity != self.memory.capacity:  # The memory's stores move when they grow.
            self.replays, self.capacity = replay.Replays(unrecorded=2), self.memory.capacity
        return self.replays(self._padded, *inputs)

    def _padded(
        self, ids: Tensor, embeddings: Tensor, positions: Tensor, slots: Tensor, distance: Tensor | None = None
    ) -> Tensor:
        """[B, Q] tokens -> [B, Q, width]."""
        places = torch.arange(ids.numel(), device=self.device)
        layout = Layout(positions.flatten(), places.view(ids.shape), places, self.memory, slots, distance)
        return self.decoder(ids.flatten(), layout, embeddings.flatten(0, 1)).unflatten(0, ids.shape)


def recordable(decoder: Decoder) -> bool:
    """Whether its layers are known never to read a value on the host."""
    config = decoder.body.config
    known = config.model_type in ("llama", "qwen3", "gemma3_text")
    return known and not re.search("dynamic|longrope", str(config.rope_parameters))
