"""A causal convolution on a CPU in half to three fifths of the multiplications, by Winograd's minimal filtering.

Six rows of input are mixed into six others, each goes through one linear layer, and the six results are mixed into
four or five rows of output. A strided convolution is a short one over rows that each hold a stride of samples.
"""

import numba
import numpy as np
import torch
from torch import Tensor, nn

# And infinity. Every output takes the product at 1 once, so that one adds the bias.
POINTS = 1.0, -1.0, 0.0, 2.0, -0.5
ROWS = len(POINTS) + 1


def _evaluation(terms: int) -> np.ndarray:
    """[ROWS, terms]: a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


class WinogradConv(nn.Module):
    """[T, in] -> [ceil(T / stride), out], after an activation that writes to `out`, which saves a copy."""

    def __init__(self, activation: nn.Module, conv: nn.Conv1d) -> None:
        super().__init__()
        (size,), (self.stride,) = conv.kernel_size, conv.stride
        self.activation, self.taps = activation, size // self.stride
        self.spread = np.linalg.inv(_evaluation(ROWS)).T.astype(np.float32, order="C")
        self.gather = _evaluation(ROWS + 1 - self.taps).T.astype(np.float32, order="C")
        taps = conv.weight.mT.reshape(conv.out_channels, self.taps, -1)
        self.products = nn.ModuleList()
        for weight in torch.einsum("pt,oti->poi", taps.new_tensor(_evaluation(self.taps)), taps):
            self.products.append(linear := nn.Linear(weight.shape[1], len(weight), bias=False, device="meta"))
            linear.weight = nn.Parameter(weight)
        self.products[0].register_parameter("bias", conv.bias)  # type: ignore[arg-type]
        self.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        length, step, before = -(-len(x) // self.stride), len(self.gather), (self.taps - 1) * self.stride
        blocks = -(-length // step)
        padded = np.empty((before + blocks * step * self.stride, x.shape[1]), np.float32)
        padded[:before] = padded[before + len(x) :] = 0
        self.activation(x, out=torch.from_numpy(padded[before : before + len(x)]))
        rows = padded.reshape(-1, self.stride * x.shape[1])
        spread = np.empty((ROWS * blocks, rows.shape[1]), np.float32)
        _mix(self.spread, tuple(rows[first:] for first in range(ROWS)), step, spread, 1, blocks)
        parts = torch.from_numpy(spread).chunk(ROWS)
        products = tuple(linear(part).numpy() for linear, part in zip(self.products, parts, strict=True))
        output = np.empty((blocks * step, products[0].shape[1]), np.float32)
        _mix(self.gather, products, 1, output, step, 1)
        return torch.from_numpy(output[:length])


@numba.njit(cache=True, nogil=True, fastmath=True)
def _mix(
    matrix: np.ndarray, sources: tuple[np.ndarray, ...], source_step: int, output: np.ndarray, step: int, gap: int
) -> None:
    """output[block * step + j * gap] is the sum over i of matrix[j, i] * sources[i][block * source_step]."""
    a, b, c, d, e, f = sources
    for block in range(len(output) // len(matrix)):
        n = block * source_step
        for j in range(len(matrix)):
            u, v, w, x, y, z = matrix[j]
            row = block * step + j * gap
            for k in range(output.shape[1]):
                output[row, k] = u * a[n, k] + v * b[n, k] + w * c[n, k] + x * d[n, k] + y * e[n, k] + z * f[n, k]
