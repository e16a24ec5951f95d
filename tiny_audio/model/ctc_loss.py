"""The CTC loss.

On a CPU, torch's takes a logarithm and three exponentials for every cell of the alignment table, which costs more than
the encoder under it. The kernel here multiplies rescaled probabilities instead.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor

from tiny_audio.hardware import has_compiler
from tiny_audio.model.speech import send
from tiny_audio.model.spelling import BLANK

# Every alignment enters each letter once, so a reward for doing so changes no posterior. It stops an untrained head's
# liking for blanks from pulling the two passes so far apart that their product underflows.
ENTRY_REWARD = 8.0
TINY = 1e-290


def ctc_loss(log_probs: Tensor, lengths: np.ndarray, spellings: Sequence[np.ndarray]) -> Tensor:
    """Summed over clips, from [B, T, units] normalised log-probabilities. A text too long for its clip adds nothing."""
    if log_probs.is_cpu:
        return _WithGradient.apply(log_probs, _rescaled, lengths, spellings)
    if log_probs.is_cuda and has_compiler():
        from tiny_audio.model.ctc_gpu import loss_and_gradient

        with torch.cuda.device(log_probs.device):
            return _WithGradient.apply(log_probs, loss_and_gradient, lengths, spellings)
    return reference_ctc_loss(log_probs, lengths, spellings)


def reference_ctc_loss(log_probs: Tensor, lengths: np.ndarray, spellings: Sequence[np.ndarray]) -> Tensor:
    units, sizes = send(np.concatenate(spellings), log_probs.device), [len(spelling) for spelling in spellings]
    return F.ctc_loss(log_probs.transpose(0, 1), units, lengths.tolist(), sizes, reduction="sum", zero_infinity=True)  # type: ignore[arg-type]


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log_probs: Tensor, solve: Callable[..., tuple[Tensor, Tensor]], *clips: Any) -> Tensor:
        loss, ctx.grad = solve(log_probs.detach(), *clips)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return ctx.grad * scale, None, None, None


def _rescaled(log_probs: Tensor, lengths: np.ndarray, spellings: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    probs, grad, total = log_probs.exp().numpy(), torch.zeros_like(log_probs), 0.0
    for row, (length, units) in enumerate(zip(lengths, spellings, strict=True)):
        loss = _forward_backward(probs[row, :length], units, grad[row].numpy())
        if loss < -1:  # Underflow: the head is sure of some other text.
            with torch.enable_grad():
                alone = log_probs[row : row + 1].detach().requires_grad_()
                exact = reference_ctc_loss(alone, lengths[row : row + 1], [units])
            grad[row], loss = torch.autograd.grad(exact, alone)[0][0], exact.item()
        total += loss
    return log_probs.new_tensor(total), grad


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _forward(probs: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each output: the mass that arrives at each letter and at each gap, and the total that it was divided by."""
    size = len(units)
    letters, gaps, totals = np.empty((len(probs), size)), np.empty((len(probs), size + 1)), np.empty(len(probs))
    letter, gap, direct, heard = np.zeros(size + 1), np.zeros(size + 1), np.zeros(size), np.empty(size)
    direct[1:] = units[1:] != units[:-1]
    gap[0] = scale = 1.0
    for t in range(len(probs)):
        into_letter, into_gap, blank, total = letters[t], gaps[t], probs[t, BLANK], 0.0
        for i in range(size):
            heard[i] = probs[t, units[i]]
        for i in range(size):
            mass = (letter[i + 1] + ENTRY_REWARD * (gap[i] + direct[i] * letter[i])) * scale
            into_letter[i] = mass if mass > TINY else 0.0
        for i in range(size + 1):
            mass = (gap[i] + letter[i]) * scale
            into_gap[i] = mass if mass > TINY else 0.0
        for i in range(size):
            letter[i + 1] = into_letter[i] * heard[i]
            total += letter[i + 1]
        for i in range(size + 1):
            gap[i] = into_gap[i] * blank
            total += gap[i]
        totals[t] = max(total, TINY)
        scale = 1 / totals[t]
    return letters, gaps, totals


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _forward_backward(probs: np.ndarray, units: np.ndarray, grad: np.ndarray) -> float:
    """One clip's loss, or -2 if it cannot be had in this precision. Writes the gradient by the log-probabilities."""
    letters, gaps, totals = _forward(probs, units)
    later_letters, later_gaps = _forward(probs[::-1].copy(), units[::-1].copy())[:2]
    size, last, visits = len(units), len(probs) - 1, np.empty(probs.shape[1])
    for t in range(len(probs)):
        before, after, blanks = gaps[t], later_gaps[last - t], 0.0
        for i in range(size + 1):
            blanks += before[i] * after[size - i]
        visits[:], visits[BLANK] = 0.0, blanks
        before, after = letters[t], later_letters[last - t]
        for i in range(size):
            visits[units[i]] += before[i] * after[size - 1 - i] / ENTRY_REWARD  # Both passes entered this letter.
        visits *= probs[t]
        total = visits.sum()
        if total < TINY * 1e20:
            return -2.0
        for unit in range(len(visits)):
            grad[t, unit] = -visits[unit] / total
    ending = gaps[last, size] * probs[last, BLANK]
    if size:
        ending += letters[last, size - 1] * probs[last, units[-1]]
    return size * np.log(ENTRY_REWARD) - np.log(totals[:last]).sum() - np.log(ending)
