"""RMSNorm in one pass. transformers spells it out in eight operations, and its gradient takes twice as many."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit, types
from numba.extending import overload
from torch import Tensor, nn

# The classes that are replaced, by name: their attribute for epsilon, and what they add to their weight.
STOCK = {
    "LlamaRMSNorm": ("variance_epsilon", 0.0),
    "Qwen3RMSNorm": ("variance_epsilon", 0.0),
    "Gemma3RMSNorm": ("eps", 1.0),
}


def fuse_norms(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if type(module).__name__ in STOCK:
            eps, offset = STOCK[type(module).__name__]
            model.set_submodule(name, RMSNorm(module.get_parameter("weight"), getattr(module, eps), offset))


class RMSNorm(nn.Module):
    def __init__(self, weight: nn.Parameter, eps: float, offset: float) -> None:
        super().__init__()
        self.weight, self.eps, self.offset = weight, eps, offset

    def forward(self, states: Tensor) -> Tensor:
        gain = self.weight.float() + self.offset if self.offset else self.weight.float()
        if not states.is_cpu:
            return F.rms_norm(states.float(), gain.shape, gain, self.eps).to(states.dtype)
        normalise = _Normalise.apply if torch.is_grad_enabled() else _normalise
        return normalise(states.contiguous(), gain, self.eps)


def _rows(tensor: Tensor) -> np.ndarray:
    """NumPy has no bf16, so that goes as its bits."""
    bits = tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor
    return bits.numpy(force=True).reshape(-1, tensor.shape[-1])


def _normalise(states: Tensor, gain: Tensor, eps: float) -> Tensor:
    output = torch.empty_like(states)
    _forward(_rows(states), gain.numpy(force=True), eps, _rows(output))
    return output


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, gain: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(states, gain)
        ctx.eps = eps
        return _normalise(states, gain, eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        states, gain = ctx.saved_tensors
        by_states = torch.empty_like(states)
        by_gain = _backward(_rows(states), gain.numpy(force=True), ctx.eps, _rows(grad.contiguous()), _rows(by_states))
        return by_states, torch.from_numpy(by_gain), None


def _read(value: Any) -> Any:
    """In a kernel: an element of `_rows` as fp32."""


def _like(value: Any, example: Any) -> Any:
    """In a kernel: fp32 as an element of the type of `example`."""


@overload(_read)
def _compile_read(value: Any) -> Any:
    def widen(value: Any) -> Any:
        return np.uint32(value << 16).view(np.float32) if bits else value

    bits = value == types.uint16
    return widen


@overload(_like)
def _compile_like(value: Any, example: Any) -> Any:
    def narrow(value: Any, example: Any) -> Any:
        return np.uint16((np.float32(value).view(np.uint32) + 0x8000) >> 16) if bits else value

    bits = example == types.uint16
    return narrow


@njit(cache=True, nogil=True, fastmath=True)
def _scale(row: np.ndarray, eps: float) -> np.float32:
    total = np.float32(0)
    for i in range(len(row)):
        total += _read(row[i]) ** 2
    return np.float32((total / len(row) + eps) ** -0.5)


@njit(cache=True, nogil=True, fastmath=True)
def _forward(states: np.ndarray, gain: np.ndarray, eps: float, output: np.ndarray) -> None:
    for n in range(len(states)):
        row = states[n]
        scale = _scale(row, eps)
        for i in range(len(gain)):
            output[n, i] = _like(_read(row[i]) * scale * gain[i], row[i])


@njit(cache=True, nogil=True, fastmath=True)
def _backward(states: np.ndarray, gain: np.ndarray, eps: float, grad: np.ndarray, by_states: np.ndarray) -> np.ndarray:
    """Writes the gradient by the states, and returns that by the gain."""
    by_gain = np.zeros_like(gain)
    for n in range(len(states)):
        row = states[n]
        scale, along = _scale(row, eps), np.float32(0)
        for i in range(len(gain)):
            along += _read(grad[n, i]) * gain[i] * _read(row[i])
        along *= scale * scale / np.float32(len(gain))
        for i in range(len(gain)):
            state, change = _read(row[i]), _read(grad[n, i]) * scale
            by_states[n, i] = _like(change * gain[i] - state * along * scale, row[i])
            by_gain[i] += change * state
    return by_gain
