"""Mimi's convolution stack, rearranged for speed. It computes what transformers' `MimiEncoder` does.

As shipped, the stack spends most of its time moving activations through memory. Here time comes first, so that a
convolution is a matrix product, and the layers at high rates run on tiles that stay in the cache.
"""

from collections.abc import Iterable

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tiny_audio.frontends.winograd import WinogradConv

# The layers through the second downsampling, the stride that they add up to, and how far back they look (40 samples).
TILED_LAYERS, TILED_STRIDE, CONTEXT_SAMPLES = 7, 20, 60
CPU_TILE_SAMPLES = 600 * TILED_STRIDE
# The first layer has too few multiplications to save, and the last too few rows to share its larger weights.
WINOGRAD_CHANNELS = range(2, 513)


class Seanet(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        layers = list(encoder.get_submodule("layers").children())
        self.tiled = nn.Sequential(*_convert(layers[:TILED_LAYERS]))
        self.rest = nn.Sequential(*_convert(layers[TILED_LAYERS:]))

    def forward(self, samples: Tensor, length: Tensor | None = None) -> Tensor:
        """[n] -> [ceil(n / 960), hidden]. With `length`, the samples past it are padding."""
        if length is not None:
            return self._padded(samples[:, None], length)
        size = CPU_TILE_SAMPLES if samples.is_cpu else len(samples)
        tiles = []
        for start in range(0, len(samples), size):
            context = min(start, CONTEXT_SAMPLES)
            tiles.append(self.tiled(samples[start - context : start + size, None])[context // TILED_STRIDE :])
        return self.rest(torch.cat(tiles))

    def _padded(self, x: Tensor, length: Tensor) -> Tensor:
        for layer in (*self.tiled, *self.rest):
            # A strided layer's last window must find zeros past the clip.
            if isinstance(layer, CausalConv | WinogradConv) and layer.stride > 1:
                x = x * (torch.arange(len(x), device=x.device) < length)[:, None]
                length = (length + layer.stride - 1) // layer.stride
            x = layer(x)
        return x


class CausalConv(nn.Module):
    """[T, in] -> [ceil(T / stride), out], as a linear map of each window.

    oneDNN's convolutions want their weights in another layout for each length, and are slow to rearrange them.
    """

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        (self.size,), (self.stride,) = conv.kernel_size, conv.stride
        self.linear = nn.Linear(self.size * conv.in_channels, conv.out_channels, device="meta")
        self.linear.load_state_dict({"weight": conv.weight.mT.flatten(1), "bias": conv.bias}, assign=True)
        self.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        if self.size > 1:
            padded, width = F.pad(x, (0, 0, self.size - self.stride, -len(x) % self.stride)), x.shape[1]
            x = padded.view(-1).unfold(0, self.size * width, self.stride * width).contiguous()
        return self.linear(x)


class Elu(nn.Module):
    def forward(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        if not x.is_cpu:
            return F.elu(x)
        y = torch.empty_like(x) if out is None else out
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


def _convert(layers: Iterable[nn.Module]) -> list[nn.Module]:
    converted: list[nn.Module] = []
    for layer in layers:
        if isinstance(layer, nn.ELU):
            converted.append(Elu())
        elif not isinstance(conv := getattr(layer, "conv", None), nn.Conv1d):
            converted.append(Residual(*_convert(layer.get_submodule("block").children())))
        elif conv.weight.is_cpu and conv.kernel_size != (1,) and conv.in_channels in WINOGRAD_CHANNELS:
            converted.append(WinogradConv(converted.pop(), conv))
        else:
            converted.append(CausalConv(conv))
    return converted
