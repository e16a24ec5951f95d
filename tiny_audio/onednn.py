"""Frozen layers on an x86 CPU, with their weights laid out once for oneDNN.

torch's own layers rearrange their weights at every call, and in fp32 go to MKL, which leaves half of an AMD core idle.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

OPS = torch.ops.mkldnn
NO_ACTIVATION: tuple[Any, ...] = ("none", [], "")


def pack_layers(model: nn.Module) -> None:
    """Speed up the model's frozen linear layers. Their weights must then stay as they are."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return
    types = (torch.float32, torch.bfloat16) if OPS._is_mkldnn_bf16_supported() else (torch.float32,)
    for layer in model.modules():
        frozen = (p.is_cpu and p.dtype in types and not p.requires_grad for p in layer.parameters())
        if type(layer) is nn.Linear and all(frozen):
            layer.__class__ = PackedLinear


class PackedLinear(nn.Linear):
    @cached_property
    def packed(self) -> Tensor:
        return OPS._reorder_linear_weight(self.weight.contiguous())

    @cached_property
    def transposed(self) -> Tensor:
        return OPS._reorder_linear_weight(self.weight.T.contiguous())

    def forward(self, input: Tensor) -> Tensor:
        if not input.numel():
            return super().forward(input)
        input = input.to(self.weight.dtype)
        return _Product.apply(input, self) if input.requires_grad else _multiply(input, self.packed, self.bias)


def _multiply(input: Tensor, packed: Tensor, bias: Tensor | None = None) -> Tensor:
    return OPS._linear_pointwise.default(input, packed, bias, *NO_ACTIVATION)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, layer: PackedLinear) -> Tensor:
        ctx.layer = layer
        return _multiply(input, layer.packed, layer.bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _multiply(grad, ctx.layer.transposed), None
