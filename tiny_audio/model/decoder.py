"""A transformers causal LM, run on packed tokens."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx.experimental import _config as shapes
from transformers import AutoModelForCausalLM, AutoTokenizer

from tiny_audio.errors import UserError
from tiny_audio.frozen import pack_layers
from tiny_audio.hub import WEIGHTS_ONLY
from tiny_audio.model import attention
from tiny_audio.model.layout import Layout, pack
from tiny_audio.model.norm import fuse_norms

# Logits that the loss holds at once. All of a batch's, over Gemma's 262,144 words, would take many gigabytes.
MAX_LOGITS = {"cpu": 1 << 28, "cuda": 1 << 29}

Scorer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""[N, words] logits and [N, 1] labels -> the summed cross-entropy, and its gradient by the logits."""


class Decoder(nn.Module):
    def __init__(self, lm: Any, tokenizer: Any) -> None:
        super().__init__()
        self.lm, self.tokenizer = lm, tokenizer
        config = lm.config.get_text_config()
        self.cap = getattr(config, "final_logit_softcapping", None)
        self.logit_scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
        self.pad = tokenizer.pad_token_id or 0
        self.per_layer_inputs = bool(getattr(config, "hidden_size_per_layer_input", 0))
        self.vocab_size = lm.get_output_embeddings().out_features
        self.width = lm.get_input_embeddings().embedding_dim
        self.body.set_attn_implementation(attention.NAME)
        self.score: Scorer = score_in_place
        fuse_norms(self.body)

    @classmethod
    def load(cls, folder: Path, dtype: torch.dtype) -> Decoder:
        try:
            lm = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="eager", **WEIGHTS_ONLY)
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
            return cls(lm.requires_grad_(False), tokenizer)
        except Exception as error:  # transformers and safetensors report a bad folder with many types.
            reason = str(error).partition("\n")[0]
            raise UserError(f"{folder} is not a causal LM with a tokenizer and safetensors weights: {reason}") from None

    @property
    def body(self) -> Any:
        """The text layers, without the head or any vision and audio towers."""
        return getattr(self.lm.base_model, "language_model", self.lm.base_model)

    def layer_classes(self) -> set[type[nn.Module]]:
        return {type(module) for module in self.body.modules() if type(module).__name__ in self.lm._no_split_modules}

    def compile_layers(self) -> None:
        """For training on a GPU. Layers of one kind share their compiled code, and so do batches of any size."""
        shapes.use_duck_shape = False  # Else sizes that happen to be equal in the first batch must stay so.
        classes = self.layer_classes()
        for module in self.body.modules():
            if type(module) in classes:
                module.compile(dynamic=True)
        self.score = torch.compile(score_plainly, dynamic=True)

    def embed(self, ids: Tensor) -> Tensor:
        """Through the module, not its weight: Gemma's multiplies by the square root of the width."""
        return self.lm.get_input_embeddings()(ids)

    def forward(self, ids: Tensor, layout: Layout, embeddings: Tensor | None = None) -> Tensor:
        """[N] ids -> [N, width] final states. `embeddings` replaces the ids' own."""
        extra = {"per_layer_inputs": self.body.get_per_layer_inputs(ids[None], None)} if self.per_layer_inputs else {}
        inputs = self.embed(ids) if embeddings is None else embeddings
        # Without a mask of some kind, transformers would wait for the GPU to find where position ids restart.
        unused_mask = ids.new_ones((1, 1, 1, 1), dtype=torch.bool)
        return self.body(
            inputs_embeds=inputs[None].clone(),  # Given a view, the first layer would be compiled apart.
            position_ids=layout.positions[None],
            attention_mask=unused_mask,
            use_cache=False,
            layout=layout,
            **extra,
        ).last_hidden_state[0]

    @property
    def head(self) -> Any:
        return self.lm.get_output_embeddings()

    def head_for(self, tokens: Tensor) -> nn.Module:
        """A frozen copy of the output layer that scores only `tokens`."""
        weight, bias = self.head.weight, self.head.bias
        layer = nn.Linear(weight.shape[1], len(tokens), bias=False, device="meta")
        layer.weight = nn.Parameter(weight[tokens], requires_grad=False)
        if bias is not None:
            layer.bias = nn.Parameter(bias[tokens], requires_grad=False)
        pack_layers(layer)
        return layer

    def logits(self, states: Tensor, head: nn.Module | None = None) -> Tensor:
        logits = (head or self.head)(states).float()
        if self.logit_scale != 1:
            logits = logits * self.logit_scale
        return logits if self.cap is None else torch.tanh(logits / self.cap) * self.cap

    def loss(self, states: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy, summed over [N] labels."""
        if self.cap is None and self.logit_scale == 1 and self.head.bias is None:
            return ChunkedCrossEntropy.apply(states, self.head.weight, labels, self.score, torch.is_grad_enabled())
        return F.cross_entropy(self.logits(states), labels, reduction="sum")

    @torch.no_grad()
    def check_packing(self) -> None:
        """Refuse a model that packing would change, such as one whose layers mix tokens outside attention."""
        ids, device = torch.arange(10, 20, device=self.lm.device), self.lm.device
        try:
            packed = self.logits(self(ids, pack(2, np.array([4, 4]), device))[6:])
            self.body.set_attn_implementation("eager")
            alone = self.lm(torch.cat([ids[:2], ids[6:]])[None], use_cache=False).logits[0, 2:].float()
            self.body.set_attn_implementation(attention.NAME)
            same = (packed - alone).std() < (0.01 if self.lm.dtype == torch.float32 else 0.2) * alone.std()
        except TypeError, ValueError, RuntimeError, IndexError:
            same = False
        if not same or self.body.config._attn_implementation != attention.NAME:
            raise UserError(
                f"A {self.lm.config.model_type} decoder cannot run on packed clips: it needs softmax attention "
                "in every layer, through transformers' attention interface. Choose another decoder."
            )


def score_in_place(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    scores = logits.float()
    loss = -torch.log_softmax(scores, 1, out=scores).gather(1, labels).sum()
    # Denormal probabilities would slow a CPU's matrix products many times over.
    errors = scores.clamp_(min=-40).exp_().scatter_add_(1, labels, scores.new_full(labels.shape, -1.0))
    return loss, errors.to(logits.dtype)


def score_plainly(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Compiled, this makes no copy in fp32."""
    total, right = (
        logits.float().logsumexp(1, keepdim=True),
        torch.arange(logits.shape[1], device=logits.device) == labels,
    )
    return (total - logits.gather(1, labels)).sum(), ((logits - total).exp() - right.float()).to(logits.dtype)


class ChunkedCrossEntropy(torch.autograd.Function):
    """The output layer and its loss in one pass, which turns each chunk of logits into its gradient at once."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, labels: Tensor, score: Scorer, backward: bool) -> Tensor:
        device = states.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        inputs, matrix = states.to(dtype), weight.to(dtype)
        total, state_grads, weight_grad = states.new_zeros((), dtype=torch.float32), [], None
        rows = MAX_LOGITS.get(device, MAX_LOGITS["cpu"]) // len(weight)
        for chunk, wanted in zip(inputs.split(rows), labels[:, None].split(rows), strict=True):
            loss, errors = score(chunk @ matrix.T, wanted)
            total += loss
            if backward:
                state_grads.append(errors @ matrix)
                if ctx.needs_input_grad[1]:
                    part = errors.T @ chunk
                    weight_grad = part.to(weight.dtype) if weight_grad is None else weight_grad.add_(part)
        ctx.grads = torch.cat(state_grads).to(states.dtype) if backward else None, weight_grad
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        grads, ctx.grads = ctx.grads, None
        return *(grad if grad is None else grad.mul_(scale) for grad in grads), None, None, None
