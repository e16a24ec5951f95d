"""Each fast layer against the stock one that it replaces."""

import copy
from dataclasses import replace

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from mini_models import mini_decoder, mini_model, toy_frames
from torch import nn

from tiny_audio.frozen import fits_fp16, pack_layers
from tiny_audio.model import attention
from tiny_audio.model.layout import Branch
from tiny_audio.model.norm import RMSNorm, fuse_norms
from tiny_audio.model.stepper import Stepper

TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 2e-2}


def assert_alike(fast, stock, inputs):
    """In their outputs, and in the gradients by the inputs and by any weights that learn."""
    results, direction = [], torch.randn_like(stock(inputs))
    for layer in (fast, stock):
        sources = [inputs.requires_grad_(), *(weight for weight in layer.parameters() if weight.requires_grad)]
        results.append([output := layer(inputs), *torch.autograd.grad(output, sources, direction)])
    for ours, theirs in zip(*results, strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).float().norm() <= TOLERANCE[inputs.dtype] * theirs.float().norm()
    with torch.no_grad():
        assert torch.equal(fast(inputs.detach()), results[0][0])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", ["smollm2", "qwen3", "gemma3"])
def test_fused_norms_equal_transformers_own(tmp_path, name, dtype):
    stock = transformers.AutoModel.from_pretrained(mini_decoder(tmp_path, name), dtype=dtype)
    nn.init.normal_(stock.norm.weight)
    fuse_norms(fast := copy.deepcopy(stock))
    assert isinstance(fast.norm, RMSNorm) and fast.state_dict().keys() == stock.state_dict().keys()
    for size in (1e-4, 1, 1e3):
        assert_alike(fast.norm, stock.norm, (torch.randn(3, 5, 32) * size).to(dtype).transpose(0, 1))


@given(st.integers(0, 70), st.integers(8, 70), st.integers(8, 70), st.booleans(), st.sampled_from(list(TOLERANCE)))
def test_packed_linear_layers_equal_torchs(rows, inputs, outputs, bias, dtype):
    torch.manual_seed(0)
    stock = nn.Linear(inputs, outputs, bias, dtype=dtype).requires_grad_(False)
    pack_layers(fast := copy.deepcopy(stock))
    assert_alike(fast, stock, torch.randn(rows, 2, inputs, dtype=dtype).transpose(0, 1))


@given(st.integers(1, 70), st.integers(8, 70), st.sampled_from([1e-6, 1, 1e7]), st.sampled_from(list(TOLERANCE)))
def test_weights_are_read_as_fp16_only_where_that_changes_nothing(rows, width, scale, published):
    torch.manual_seed(0)
    stock = nn.Linear(width, 33).requires_grad_(False)
    stock.weight.copy_((scale * stock.weight).to(published))
    pack_layers(fast := copy.deepcopy(stock))
    assert fits_fp16(stock.weight) == (scale == 1 and published == torch.bfloat16)
    assert_alike(fast, stock, torch.randn(rows, 2, width).transpose(0, 1))


def test_a_layer_that_learns_is_not_packed():
    pack_layers(layer := nn.Linear(8, 8))
    assert type(layer) is nn.Linear


@pytest.mark.parametrize("name", ["smollm2", "gemma3"])
def test_attention_by_plain_products_equals_the_fused_kernel(tmp_path, name, monkeypatch):
    model = mini_model(tmp_path, name, "mlp")
    audio, texts = model.projector(model.encode([toy_frames("red fox runs"), toy_frames("owl")])), [[20, 21], [22]]
    fused = model(audio, texts)
    monkeypatch.setattr(attention, "fused_attention_pays", lambda *_: False)
    torch.testing.assert_close(model(audio, texts), fused, atol=1e-4, rtol=1e-4)
    monkeypatch.setattr(attention, "FEW_QUERIES", 0)
    stepper = Stepper(model.decoder, model.device)
    torch.testing.assert_close(model(audio, texts, stepper), fused, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_stepper_keeps_the_opening_and_nothing_else_of_earlier_batches(tmp_path):
    model = mini_model(tmp_path, "gemma3", "mlp")
    stepper, clips = Stepper(model.decoder, model.device), [toy_frames("red fox runs"), toy_frames("owl")]
    for batch in (clips[:1], clips, clips[1:], clips * 5, clips[::-1]):
        audio, texts = model.projector(model.encode(batch)), [[20]] * len(batch)
        model(replace(audio, positions=audio.positions * torch.nan), [[20] * 9] * len(batch), stepper)
        model(audio, [[]] * len(batch), stepper)
        found = stepper.advance([Branch(row, stepper.memory.used[row] - 1, [20]) for row in range(len(batch))])[0]
        torch.testing.assert_close(found, model(audio, texts)[1::2], atol=1e-4, rtol=1e-4)
