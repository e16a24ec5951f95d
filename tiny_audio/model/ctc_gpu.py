"""The CTC loss in Triton. torch's waits for the GPU seven times a step, to copy the lengths there."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from tiny_audio.model.speech import send
from tiny_audio.model.spelling import BLANK


def loss_and_gradient(log_probs: Tensor, lengths: np.ndarray, spellings: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    sizes = np.array([2 * len(units) + 1 for units in spellings])
    states = np.full((len(sizes), sizes.max()), BLANK)  # Each text's letters, with a gap before, between and after.
    for row, units in enumerate(spellings):
        states[row, 1 : 2 * len(units) : 2] = units
    labels, *counts = (send(array, log_probs.device) for array in (states, lengths, sizes))
    places = labels[:, None].expand(-1, log_probs.shape[1], -1)
    heard = log_probs.gather(2, places)
    table = heard.new_full((2, *heard.shape), -torch.inf)
    block = max(256, triton.next_power_of_2(heard.shape[2]))
    _sweep[len(sizes), 2](heard, labels, *counts, table, *heard.shape[1:], block)
    through = table.sum(0).sub_(heard)
    totals = through[:, 0].logsumexp(1)
    # Where no alignment passes, as in the padding, softmax divides 0 by 0.
    gradient = torch.zeros_like(log_probs).scatter_add_(2, places, through.softmax(2).nan_to_num_(0))
    return -totals.masked_fill(totals.isneginf(), 0).sum(), gradient.neg_()


@triton.jit(do_not_specialize=["most_steps", "most_states"])
def _sweep(heard, labels, lengths, sizes, table, most_steps, most_states, block: tl.constexpr):  # type: ignore[no-untyped-def]
    """The log-probability of all the ways to each state, from one clip's start or from its end."""
    clip, backwards = tl.program_id(0).to(tl.int64), tl.program_id(1)
    length, size, onwards = tl.load(lengths + clip), tl.load(sizes + clip), 1 - 2 * backwards
    order = tl.arange(0, block)
    state, real = backwards * (size - 1) + onwards * order, order < size
    label, far = labels + clip * most_states + state, real & (order > 1)
    may_skip = far & (tl.load(label, far) != tl.load(label - 2 * onwards, far))
    table += backwards.to(tl.int64) * tl.num_programs(0) * most_steps * most_states
    cell = (clip * most_steps + backwards * (length - 1)) * most_states + state
    arriving = tl.where(order < 2, 0.0, -float("inf"))
    for _ in range(length):
        stay = arriving + tl.load(heard + cell, real, 0.0)
        tl.store(table + cell, stay, real)
        tl.debug_barrier()  # The neighbouring states are other threads'.
        step = tl.load(table + cell - onwards, real & (order > 0), -float("inf"))
        skip = tl.load(table + cell - 2 * onwards, may_skip, -float("inf"))
        top = tl.maximum(tl.maximum(stay, step), tl.maximum(skip, -1e30))
        arriving = top + tl.log(tl.exp(stay - top) + tl.exp(step - top) + tl.exp(skip - top))
        cell += onwards * most_states
