"""Attention over packed tokens, plugged into transformers' decoders.

A batch goes through the decoder as one row with no padding, so matrix products touch real tokens only, and the prompt's
opening, which every clip shares, appears once. Only attention sees clips as separate rows: a `Layout` says which tokens
make up each. In decoding, a clip's row is a tree in `Memory`, so a beam never copies or reorders its cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface

from tiny_audio.hardware import fused_attention_pays
from tiny_audio.model.speech import send, within

NAME = "tiny_audio"


@dataclass(frozen=True)
class Layout:
    positions: Tensor
    """[N]: each packed token's place in its own sequence."""
    rows: Tensor
    """[B, Q]: the packed tokens of each clip. Padding repeats token 0."""
    outputs: Tensor
    """[N]: where each packed token is in the flattened `rows`."""
    memory: "Memory | None" = None
    slots: Tensor | None = None
    """[B, Q]: where `rows` go in `memory`."""
    distance: Tensor | None = None
    """[B, Q, S]: how far back each slot of `memory` is, or -1 if out of sight. None: rows see only themselves."""


def pack(shared: int, lengths: np.ndarray, device: torch.device, memory: "Memory | None" = None) -> Layout:
    """The layout of `shared` tokens that open every row, followed by each row's own `lengths` tokens."""
    own = within(lengths + shared, lengths.max() + shared)
    own[1:, :shared] = False
    rows = np.zeros(own.shape, np.int64)
    rows[own] = np.arange(own.sum())
    rows[:, :shared] = np.arange(shared)
    arrays = np.nonzero(own)[1].copy(), rows, np.flatnonzero(own)
    slots = memory.start(lengths + shared) if memory else None
    return Layout(*(send(array, device) for array in arrays), memory, slots)  # type: ignore[arg-type,call-arg]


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

    def start(self, lengths: np.ndarray) -> Tensor:
        size = lengths.max()
        self._reserve(size)
        self.used = lengths.copy()
        self.positions[:, :size], self.ancestors[:, :size, :size] = np.arange(size), np.tri(size, dtype=bool)
        return torch.arange(size, device=self.device).expand(len(lengths), -1)

    def grow(self, branches: Sequence[Branch]) -> tuple[Layout, list[int]]:
        """The layout of the branches' tokens, and each branch's first slot. Branches come in row order."""
        num_rows = branches[-1].row + 1
        counts = np.bincount([b.row for b in branches], [len(b.tokens) for b in branches]).astype(np.int64)
        slots = self.used[:num_rows, None] + np.arange(counts.max())
        self._reserve(size := slots.max() + 1)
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
        packed = [send(array, self.device) for array in (positions[real].astype(np.int64), rows, np.flatnonzero(real))]
        return Layout(
            packed[0], packed[1], packed[2], self, send(slots, self.device), send(distance, self.device)
        ), firsts

    def _reserve(self, size: int) -> None:
        if (held := self.positions.shape[1]) < size:
            more = (0, size + size // 2 - held)
            self.positions = np.pad(self.positions, ((0, 0), more))
            self.ancestors = np.pad(self.ancestors, ((0, 0), more, more))

    def write(self, layer: nn.Module, slots: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Store [B, heads, Q, d] keys and values. Returns the rows' whole store, [2, B, heads, capacity, d]."""
        capacity, store = self.positions.shape[1], self.stores.get(layer)
        if store is None:
            store = key.new_zeros(2, len(self.used), key.shape[1], capacity, key.shape[3])
        elif store.shape[3] < capacity:
            store = F.pad(store, (0, 0, 0, capacity - store.shape[3]))
        self.stores[layer], index = store, slots[:, None, :, None].expand_as(key)
        store[0, : len(key)].scatter_(2, index, key)
        store[1, : len(key)].scatter_(2, index, value)
        return store[:, : len(key)]


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, None]:
    """[1, heads, N, d] -> [1, N, heads, d], as transformers' attention interface has it."""
    # Under autocast the rotary embedding leaves queries and keys in fp32.
    query, key, value = (
        packed[0].transpose(0, 1).to(value.dtype).index_select(0, layout.rows.flatten())
        .unflatten(0, layout.rows.shape).transpose(1, 2)
        for packed in (query, key, value)
    )  # fmt: skip
    if layout.memory is not None and layout.slots is not None:
        stored = layout.memory.write(module, layout.slots, key, value)
    distance = layout.distance
    if distance is not None:
        key, value = stored[:, :, :, : distance.shape[2]]
    elif sliding_window is not None and sliding_window < query.shape[2]:
        steps = torch.arange(query.shape[2], device=query.device)
        distance = (steps[:, None] - steps)[None]
    if layout.distance is None and not dropout and not fused_attention_pays(query.device, query.dtype):
        output = _plain_attention(query, key, value, scaling, sliding_window)
    elif distance is None:
        output = F.scaled_dot_product_attention(query, key, value, None, dropout, True, scale=scaling, enable_gqa=True)
    else:
        visible = distance >= 0 if sliding_window is None else (distance >= 0) & (distance < sliding_window)
        # Heads that share keys become further queries of one head: masked kernels would otherwise copy the keys.
        grouped = query.unflatten(1, (key.shape[1], -1))
        visible = visible.repeat(1, grouped.shape[2], 1)[:, None]
        output = F.scaled_dot_product_attention(grouped.flatten(2, 3), key, value, visible, dropout, scale=scaling)
        output = output.reshape(query.shape)
    return output.transpose(1, 2).flatten(0, 1).index_select(0, layout.outputs)[None], None


def _plain_attention(query: Tensor, key: Tensor, value: Tensor, scaling: float | None, window: int | None) -> Tensor:
    """Causal attention over [B, heads, Q, d] as two matrix products."""
    size, width = query.shape[2:]
    hidden = query.new_full((size, size), -torch.inf)
    mask = hidden.triu(1) if window is None else hidden.triu(1) + hidden.tril(-window)
    grouped = (query * (scaling or width**-0.5)).reshape(len(key), key.shape[1], -1, width)
    scores = (grouped @ key.contiguous().mT).add_(mask.repeat(grouped.shape[2] // size, 1))
    return (scores.softmax(-1) @ value.contiguous()).view(query.shape)


AttentionInterface.register(NAME, packed_attention)
