"""Mimi's convolution stack, rearranged for speed. It computes what transformers' `MimiEncoder` does.

As shipped, the stack spends most of its time moving activations through memory. Here time comes first, so each
convolution is a few plain matrix products, and the layers at high rates run on tiles that stay in the cache.
Matrix products also stay in fp32 on a GPU, where cuDNN's convolutions default to TF32.
"""

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The layers through the third downsampling, the stride that they add up to, and how far back they look (200 samples).
TILED_LAYERS, TILED_STRIDE, CONTEXT_SAMPLES = 10, 120, 240
CPU_TILE_SAMPLES = 128 * TILED_STRIDE


class Seanet(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        layers = [_convert(layer) for layer in encoder.get_submodule("layers").children()]
        self.tiled, self.rest = nn.Sequential(*layers[:TILED_LAYERS]), nn.Sequential(*layers[TILED_LAYERS:])

    def forward(self, samples: Tensor) -> Tensor:
        """[n] -> [ceil(n / 960), hidden]."""
        size = CPU_TILE_SAMPLES if samples.is_cpu else len(samples)
        tiles = []
        for start in range(0, len(samples), size):
            context = min(start, CONTEXT_SAMPLES)
            tiles.append(self.tiled(samples[start - context : start + size, None])[context // TILED_STRIDE :])
        return self.rest(torch.cat(tiles))


class CausalConv(nn.Module):
    """[T, in] -> [T, out]."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.taps, self.bias = nn.Buffer(weight.permute(2, 1, 0).contiguous()), bias

    def forward(self, x: Tensor) -> Tensor:
        num_taps, width, _ = self.taps.shape
        if width == 1:
            windows = F.pad(x[:, 0], (num_taps - 1, 0)).unfold(0, num_taps, 1)
            return torch.addmm(self.bias, windows, self.taps[:, 0])
        y = torch.addmm(self.bias, x, self.taps[-1])
        for delay in range(1, num_taps):
            y[delay:].addmm_(x[:-delay], self.taps[-1 - delay])
        return y


class Downsample(nn.Module):
    """[T, in] -> [ceil(T / stride), out], with a kernel of two strides.

    With each stride's inputs as one row, y[t] = x[t - 1] @ past + x[t] @ present. Two neighbouring outputs share
    x[t] @ (past + present), so they take three products, not four (Winograd's F(2, 2)).
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        past, present = weight.permute(2, 1, 0).reshape(2, -1, len(bias))
        self.taps, self.bias = nn.Buffer(torch.stack([past, present, past + present])), bias
        self.stride = weight.shape[2] // 2

    def forward(self, x: Tensor) -> Tensor:
        (past, present, both), length = self.taps, -(-len(x) // self.stride)
        if short := -len(x) % (2 * self.stride):
            x = F.pad(x, (0, 0, 0, short))
        even, odd = x.view(-1, 2, len(past)).unbind(1)
        y = torch.addmm(self.bias, even, both)[:, None].repeat(1, 2, 1)
        step = odd - even
        y[:, 1].addmm_(step, present)
        step[0] = -even[0]
        torch.sub(odd[:-1], even[1:], out=step[1:])
        y[:, 0].addmm_(step, past)
        return y.flatten(0, 1)[:length]


class Elu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return F.elu(x)
        y = torch.empty_like(x)
        _elu(x.view(-1).numpy(), y.view(-1).numpy())
        return y


@numba.njit(cache=True, nogil=True, fastmath=True)
def _elu(x: np.ndarray, y: np.ndarray) -> None:
    """F.elu in one vectorised pass: a series for expm1(x / 32), then expm1(2a) = expm1(a) * (expm1(a) + 2)."""
    one = np.float32(1)
    for index in range(len(x)):
        small = max(min(x[index], np.float32(0)), np.float32(-18)) / np.float32(32)
        value = one
        for order in range(5, 1, -1):
            value = one + value * small / np.float32(order)
        value *= small
        for _ in range(5):
            value *= value + np.float32(2)
        y[index] = max(x[index], value)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).add_(x)


def _convert(layer: nn.Module) -> nn.Module:
    if isinstance(layer, nn.ELU):
        return Elu()
    if isinstance(conv := getattr(layer, "conv", None), nn.Conv1d):
        assert conv.bias is not None
        return (CausalConv if conv.stride == (1,) else Downsample)(conv.weight, conv.bias)
    return Residual(*map(_convert, layer.get_submodule("block").children()))
