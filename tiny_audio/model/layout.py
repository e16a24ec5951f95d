"""Which packed tokens belong to which clip.

A batch goes through the decoder as one row with no padding, so matrix products touch real tokens only, and the prompt's
opening, which every clip shares, need appear only once. In decoding, a clip's row is a tree in `Memory`, so a beam
never copies or reorders its cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tiny_audio import hardware
from tiny_audio.model.speech import send, within


@dataclass(frozen=True)
class Layout:
    positions: Tensor
    """[N]: each packed token's place in its own sequence."""
    rows: Tensor
    """[B, Q]: the packed tokens of each clip. Padding repeats token 0."""
    outputs: Tensor
    """[N]: where each packed token is in the flattened `rows`."""
    memory: Memory | None = None
    slots: Tensor | None = None
    """[B, Q]: where `rows` go in `memory`."""
    distance: Tensor | None = None
    """[B, Q, S]: how far back each slot of `memory` is, or -1 if out of sight. None: rows see only themselves."""
    starts: Tensor | None = None
    """[B + 1] int32, for variable-length attention: the rows share no token, and lie end to end."""
    masks: dict[tuple[int, int, torch.dtype], Tensor] = field(default_factory=dict)

    def by_rows(self, packed: Tensor) -> Tensor:
        """[N, ...] -> [B, Q, ...]."""
        if self.rows.numel() != len(packed):
            packed = packed.index_select(0, self.rows.flatten())
        return packed.view(*self.rows.shape, *packed.shape[1:])

    def packed(self, by_rows: Tensor) -> Tensor:
        """[B, Q, ...] -> [N, ...]."""
        flat = by_rows.flatten(0, 1)
        return flat if len(flat) == len(self.outputs) else flat.index_select(0, self.outputs)

    def mask(self, window: int, copies: int, dtype: torch.dtype) -> Tensor:
        """[B or 1, 1, copies * Q, S], to add to attention's scores. It is made once for all the layers."""
        if (window, copies, dtype) not in self.masks:
            if (distance := self.distance) is None:
                steps = torch.arange(self.rows.shape[1], device=self.rows.device)
                distance = (steps[:, None] - steps)[None]
            mask = torch.where((distance >= 0) & (distance < window), 0, -torch.inf).to(dtype)
            self.masks[window, copies, dtype] = mask.repeat(1, copies, 1)[:, None]
        return self.masks[window, copies, dtype]


def pack(
    shared: int, lengths: np.ndarray, device: torch.device, memory: Memory | None = None, width: int = 0
) -> Layout:
    """The layout of `shared` tokens that open every row, followed by each row's own `lengths` tokens."""
    own = within(lengths + shared, max(lengths.max() + shared, width))
    own[1:, :shared] = False
    rows = np.zeros(own.shape, np.int64)
    rows[own] = np.arange(own.sum())
    rows[:, :shared] = np.arange(shared)
    positions, padded, outputs = (send(a, device) for a in (np.nonzero(own)[1].copy(), rows, np.flatnonzero(own)))
    if memory:
        return Layout(positions, padded, outputs, memory, memory.start(lengths + shared))
    if shared or not hardware.has_varlen_attention(device):
        return Layout(positions, padded, outputs)
    return Layout(positions, padded, outputs, starts=send(np.cumsum([0, *lengths], dtype=np.int32), device))


def power_of_two(at_least: int) -> int:
    return 1 << (int(at_least) - 1).bit_length()


class Branch(NamedTuple):
    """Tokens that continue the text which ends at slot `tip` of a row."""

    row: int
    tip: int
    tokens: Sequence[int]


class Memory:
    """The keys and values of every token that a batch has decoded, and which of them each token can see."""

    def __init__(self, num_rows: int, device: torch.device) -> None:
        self.device = device
        self.used = np.zeros(num_rows, np.int64)
        self.positions = np.zeros((num_rows, 0), np.int32)
        self.ancestors = np.zeros((num_rows, 0, 0), bool)
        self.stores: dict[nn.Module, Tensor] = {}

    @property
    def capacity(self) -> int:
        return self.positions.shape[1]

    def start(self, lengths: np.ndarray) -> Tensor:
        """The slots of each row's first tokens."""
        self.reserve(size := lengths.max())
        self.used = lengths
        self.positions[:, :size], self.ancestors[:, :size] = np.arange(size), np.tri(size, self.capacity, dtype=bool)
        return torch.arange(size, device=self.device).expand(len(lengths), -1)

    def keep_first(self, count: int) -> None:
        """The other slots are cleared, since a mask does not hide a value that is not finite."""
        self.used[:] = count
        for store in self.stores.values():
            store[:, :, :, count:] = 0

    def grow(self, branches: Sequence[Branch], steady: bool = False) -> tuple[Layout, list[int]]:
        """The layout of the branches' tokens, and each branch's first slot. Branches come in row order.

        `steady` rounds the layout's shape up, so that it recurs from step to step.
        """

        def rounded(count: int) -> int:
            return power_of_two(count) if steady else count

        num_rows = min(rounded(branches[-1].row + 1), len(self.used))
        counts = np.bincount([b.row for b in branches], [len(b.tokens) for b in branches], num_rows).astype(np.int64)
        slots = self.used[:num_rows, None] + np.arange(rounded(int(counts.max())))
        self.reserve(size := slots.max() + 1)
        size = self.capacity if steady else size
        firsts = []
        for row, tip, tokens in branches:
            firsts.append(first := int(self.used[row]))
            new = slice(first, first + len(tokens))
            self.ancestors[row, new] = self.ancestors[row, tip]
            self.ancestors[row, new, new] = np.tri(len(tokens), dtype=bool)
            self.positions[row, new] = self.positions[row, tip] + 1 + np.arange(len(tokens))
            self.used[row] = new.stop
        real, every_row = within(counts, slots.shape[1]), np.arange(num_rows)[:, None]
        rows = np.zeros(real.shape, np.int64)
        rows[real] = np.arange(real.sum())
        queries = slots * real  # Padding borrows the view of slot 0, since a query must see something.
        positions = self.positions[every_row, queries]
        distance = positions[..., None] - self.positions[:num_rows, None, :size]
        distance[~self.ancestors[every_row, queries, :size]] = -1
        arrays = positions[real].astype(np.int64), rows, np.flatnonzero(real), slots, distance
        places, padded, outputs, targets, distances = (send(array, self.device) for array in arrays)
        return Layout(places, padded, outputs, self, targets, distances), firsts

    def reserve(self, size: int) -> None:
        if self.capacity < size:
            more = (0, size + size // 2 - self.capacity)
            self.positions = np.pad(self.positions, ((0, 0), more))
            self.ancestors = np.pad(self.ancestors, ((0, 0), more, more))

    def write(self, layer: nn.Module, slots: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Store [B, heads, Q, d] keys and values. Returns the rows' whole store, [2, B, heads, capacity, d]."""
        capacity, store = self.capacity, self.stores.get(layer)
        if store is None:
            store = key.new_zeros(2, len(self.used), key.shape[1], capacity, key.shape[3])
        elif store.shape[3] < capacity:
            store = F.pad(store, (0, 0, 0, capacity - store.shape[3]))
        self.stores[layer], index = store, slots[:, None, :, None].expand_as(key)
        store[0, : len(key)].scatter_(2, index, key)
        store[1, : len(key)].scatter_(2, index, value)
        return store[:, : len(key)]
