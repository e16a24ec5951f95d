"""Attention over packed tokens, plugged into transformers' decoders. It alone sees clips as separate rows."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface

from tiny_audio.hardware import fused_attention_pays
from tiny_audio.model.layout import Layout

NAME = "tiny_audio"
FEW_QUERIES = 32  # A step of decoding has at most this many for a clip.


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
    parts = [packed[0].transpose(0, 1).to(value.dtype) for packed in (query, key, value)]
    starts, longest, width = layout.starts, layout.rows.shape[1], value.shape[3]
    if starts is not None and value.dtype == torch.bfloat16 and width <= 256 and width % 8 == 0 and not dropout:
        query, key, value = parts
        options: Any = {"scale": scaling, "window_size": ((sliding_window or 0) - 1, 0), "enable_gqa": True}
        output: Any = varlen_attn(query, key, value, starts, starts, longest, longest, **options)
        return output[None], None
    query, key, value = (
        part.index_select(0, layout.rows.flatten()).unflatten(0, layout.rows.shape).transpose(1, 2) for part in parts
    )
    if layout.memory is not None and layout.slots is not None:
        stored = layout.memory.write(module, layout.slots, key, value)
    distance = layout.distance
    if distance is not None:
        key, value = stored[:, :, :, : distance.shape[2]]
    elif sliding_window is not None and sliding_window < query.shape[2]:
        steps = torch.arange(query.shape[2], device=query.device)
        distance = (steps[:, None] - steps)[None]
    visible = None if distance is None else (distance >= 0) & (distance < (sliding_window or 1 << 30))
    plain = not (dropout or fused_attention_pays(query.device, query.dtype, query.requires_grad))
    if plain and (layout.distance is None or query.shape[2] > FEW_QUERIES):
        output = _plain_attention(query, key, value, scaling, visible)
    elif visible is None:
        output = F.scaled_dot_product_attention(query, key, value, None, dropout, True, scale=scaling, enable_gqa=True)
    else:
        # Heads that share keys become further queries of one head: masked kernels would otherwise copy the keys.
        grouped = query.unflatten(1, (key.shape[1], -1))
        visible = visible.repeat(1, grouped.shape[2], 1)[:, None]
        output = F.scaled_dot_product_attention(grouped.flatten(2, 3), key, value, visible, dropout, scale=scaling)
        output = output.reshape(query.shape)
    return output.transpose(1, 2).flatten(0, 1).index_select(0, layout.outputs)[None], None


def _plain_attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None, visible: Tensor | None) -> Tensor:
    """Attention over [B, heads, Q, d] as two matrix products; causal, unless `visible` is given."""
    size, width = query.shape[2:]
    visible = query.new_ones((1, size, size), dtype=torch.bool).tril() if visible is None else visible
    grouped = (query * (scale or width**-0.5)).reshape(len(key), key.shape[1], -1, width)
    mask = torch.where(visible, 0, -torch.inf).to(query.dtype).repeat(1, grouped.shape[2] // size, 1)
    scores = (grouped @ key.contiguous().mT).add_(mask[:, None])
    return (scores.softmax(-1) @ value.contiguous()).view(query.shape)


AttentionInterface.register(NAME, packed_attention)
