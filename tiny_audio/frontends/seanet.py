"""Mimi's convolution stack, rearranged for speed. It computes what transformers' `MimiEncoder` does.

As shipped, the stack spends most of its time moving activations through memory. Here time comes first, so each
convolution is two or three plain matrix products, and the layers at high rates run on tiles that stay in the cache.
Matrix products also stay in fp32 on a GPU, where cuDNN's convolutions default to TF32.
"""

import math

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
    """[T, in] -> [ceil(T / stride), out], for kernels that are a whole number of strides."""

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        self.stride, self.bias = conv.stride[0], conv.bias
        taps = conv.weight.permute(2, 1, 0).reshape(-1, self.stride * conv.in_channels, conv.out_channels)
        self.taps = nn.Buffer(taps.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        num_taps, width, _ = self.taps.shape
        if width == 1:
            windows = F.pad(x[:, 0], (num_taps - 1, 0)).unfold(0, num_taps, 1)
            return torch.addmm(self.bias, windows, self.taps[:, 0])
        if short := -len(x) % self.stride:
            x = F.pad(x, (0, 0, 0, short))
        x = x.view(-1, width)
        y = torch.addmm(self.bias, x, self.taps[-1])
        for delay in range(1, num_taps):
            y[delay:].addmm_(x[:-delay], self.taps[-1 - delay])
        return y


class Elu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # On a CPU, these five passes over cached data take under half the time of F.elu's expm1.
        return x.clamp(max=0).mul_(math.log2(math.e)).exp2_().sub_(1).clamp_(min=x) if x.is_cpu else F.elu(x)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).add_(x)


def _convert(layer: nn.Module) -> nn.Module:
    if isinstance(layer, nn.ELU):
        return Elu()
    if isinstance(conv := getattr(layer, "conv", None), nn.Conv1d):
        return CausalConv(conv)
    return Residual(*map(_convert, layer.get_submodule("block").children()))
