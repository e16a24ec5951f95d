"""Frozen layers on an x86 CPU, with their weights laid out once for oneDNN or FBGEMM.

torch's own layers rearrange their weights at every call, and in fp32 go to MKL, which uses no AVX-512 on an AMD core.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

CACHED_VALUES = 1 << 18
EPSILON = torch.finfo(torch.float32).eps

Product = Callable[[Tensor], Tensor]


def pack_layers(model: nn.Module) -> None:
    """Speed up the model's frozen linear layers. Their weights must then stay as they are."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return
    types = (torch.float32, torch.bfloat16) if torch.ops.mkldnn._is_mkldnn_bf16_supported() else (torch.float32,)
    for layer in model.modules():
        frozen = (p.is_cpu and p.dtype in types and not p.requires_grad for p in layer.parameters())
        if type(layer) is nn.Linear and all(frozen):
            layer.__class__ = PackedLinear


def fits_fp16(weight: Tensor) -> bool:
    """Whether fp16 holds it to within fp32's own rounding, as it does most weights that were published in 16 bits."""
    parts = weight.flatten().split(CACHED_VALUES)
    errors = (part.half().float().sub_(part) for part in parts)
    return all(error @ error <= EPSILON**2 * (part @ part) for error, part in zip(errors, parts, strict=True))


class PackedLinear(nn.Linear):
    @cached_property
    def forwards(self) -> Product:
        return self._pack(self.weight, self.bias)

    @cached_property
    def backwards(self) -> Product:
        return self._pack(self.weight.T, None)

    @cached_property
    def halved(self) -> bool:
        has_kernel = self.weight.dtype == torch.float32 and torch.backends.quantized.engine == "x86"
        return has_kernel and fits_fp16(self.weight)

    def _pack(self, weight: Tensor, bias: Tensor | None) -> Product:
        """With few rows, a product takes as long as reading the weights. FBGEMM reads fp16, and computes in fp32."""
        if self.halved:
            packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), bias)
            return lambda input: torch.ops.quantized.linear_dynamic_fp16.default(input, packed)
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous())
        return lambda input: torch.ops.mkldnn._linear_pointwise.default(input, packed, bias, "none", [], "")

    def forward(self, input: Tensor) -> Tensor:
        if not input.numel():
            return super().forward(input)
        input = input.to(self.weight.dtype)
        return _Product.apply(input, self) if input.requires_grad else self.forwards(input)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, layer: PackedLinear) -> Tensor:
        ctx.layer = layer
        return layer.forwards(input)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return ctx.layer.backwards(grad), None
