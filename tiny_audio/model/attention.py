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
NO_WINDOW = 1 << 30
FEW_QUERIES = 32  # A step of greedy decoding has at most this many for a clip.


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
    query, key, value = (layout.by_rows(part).transpose(1, 2) for part in parts)
    if layout.memory is not None and layout.slots is not None:
        stored = layout.memory.write(module, layout.slots, key, value)
    if layout.distance is not None:
        key, value = stored[:, :, :, : layout.distance.shape[2]]
    size, window = query.shape[2], sliding_window or NO_WINDOW
    plain = not (dropout or fused_attention_pays(query.device, query.dtype, query.requires_grad))
    if layout.distance is None and window >= size and not plain:
        output = F.scaled_dot_product_attention(query, key, value, None, dropout, True, scale=scaling, enable_gqa=True)
    else:
        # Heads that share keys become further queries of one head: masked kernels would otherwise copy the keys.
        grouped = query.reshape(len(key), key.shape[1], -1, width)
        mask = layout.mask(window, grouped.shape[2] // size, query.dtype)
        if plain and (layout.distance is None or size > FEW_QUERIES):
            scores = (grouped * (scaling or width**-0.5)) @ key.contiguous().mT
            output = scores.add_(mask).softmax(-1) @ value.contiguous()
        else:
            output = F.scaled_dot_product_attention(grouped, key, value, mask, dropout, scale=scaling)
    return layout.packed(output.reshape(query.shape).transpose(1, 2))[None], None


AttentionInterface.register(NAME, packed_attention)
