"""The decoder's pass in training on a GPU: padded to a few shapes, and replayed forwards and backwards."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from tiny_audio import replay
from tiny_audio.model.decoder import Decoder
from tiny_audio.model.layout import Layout, pack, power_of_two

ROUND_TOKENS = 256


@dataclass
class _Recording:
    layout: Layout
    forward: Callable[[], None]
    backward: Callable[[], None]


@dataclass
class _Workspace:
    """What the recordings share, so that they take the memory of the largest alone."""

    states: Tensor
    """[most tokens, width]: each replay reads its input here, and leaves its output."""
    gradients: Tensor
    """Those of the weights, end to end."""
    pool: object = field(default_factory=replay.new_pool)
    recordings: dict[tuple[int, ...], _Recording] = field(default_factory=dict)


class TrainingPass:
    """Each call must be followed by its backward pass before the next call."""

    def __init__(self, decoder: Decoder) -> None:
        inside = {*decoder.body.parameters()} - {*decoder.lm.get_input_embeddings().parameters()}
        self.weights = {name: w for name, w in decoder.named_parameters() if w.requires_grad and w in inside}
        self.decoder, self.size = decoder, sum(weight.numel() for weight in self.weights.values())
        self.workspace: _Workspace | None = None

    def __call__(self, embeddings: Tensor, lengths: np.ndarray) -> Tensor:
        """[N, width] embeddings of rows that lie end to end -> their final states."""
        count = len(embeddings)
        fillers = np.ones(power_of_two(len(lengths) + 1) - len(lengths), np.int64)
        fillers[-1] += -(count + len(fillers)) % ROUND_TOKENS
        lengths = np.concatenate([lengths, fillers])
        layout = pack(0, lengths, embeddings.device, width=power_of_two(max(lengths.max(), 2 * ROUND_TOKENS)))
        padded = F.pad(embeddings, (0, 0, 0, int(fillers.sum())))
        if self.workspace is None or len(padded) > len(self.workspace.states):
            self._make_room(padded, layout)
        space, shape = self.workspace, (len(padded), *layout.rows.shape)
        assert space is not None
        if shape not in space.recordings:
            passes = self._passes(space, layout)
            with torch.compiler.set_stance("eager_on_recompile"):  # Compiling cannot be recorded.
                forward, backward = (replay.capture(each, padded.device, space.pool)[0] for each in passes)
            space.recordings[shape] = _Recording(layout, forward, backward)
        recording = space.recordings[shape]
        for name, tensor in vars(layout).items():
            if isinstance(tensor, Tensor):
                getattr(recording.layout, name).copy_(tensor)
        return _Replayed.apply(padded, recording, space, *self.weights.values())[:count]

    def _make_room(self, padded: Tensor, layout: Layout) -> None:
        """Recordings are dropped, since the blocks of memory that they hold are too small for a larger batch."""
        self.workspace = None
        torch.cuda.empty_cache()
        self.workspace = _Workspace(padded.detach().clone(), padded.new_empty(self.size, dtype=torch.float32))
        with replay.side_stream(padded.device):
            for each in self._passes(self.workspace, layout):
                each()  # Compilers and libraries set themselves up on a first call.
        torch.cuda.empty_cache()

    def _passes(self, space: _Workspace, layout: Layout) -> tuple[Callable[[], None], Callable[[], None]]:
        # Autograd would tie the weights themselves to the stream that the rest of the step runs on.
        aliases: dict[str, Tensor] = {name: nn.Parameter(weight.detach()) for name, weight in self.weights.items()}
        states, between = space.states[: len(layout.positions)], []

        @torch.enable_grad()
        def forward() -> None:
            inputs = states.clone().requires_grad_()
            with torch.autocast(states.device.type, torch.bfloat16, cache_enabled=False):
                outputs = functional_call(self.decoder, aliases, (layout.positions, layout, inputs), tie_weights=False)
            states.copy_(outputs.detach())
            between.extend([inputs, outputs])

        @torch.autocast(states.device.type, enabled=False)
        def backward() -> None:
            by_inputs, *by_weights = torch.autograd.grad(between.pop(), [between.pop(), *aliases.values()], states)
            states.copy_(by_inputs)
            if by_weights:
                torch.cat([gradient.flatten() for gradient in by_weights], out=space.gradients)

        return forward, backward


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, recording: _Recording, space: _Workspace, *weights: Tensor) -> Tensor:
        ctx.recording, ctx.space, ctx.weights = recording, space, weights
        states = space.states[: len(inputs)].copy_(inputs)
        recording.forward()
        return states.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        states = ctx.space.states[: len(grad)].copy_(grad)
        ctx.recording.backward()
        parts = ctx.space.gradients.clone().split([weight.numel() for weight in ctx.weights])
        return states.clone(), None, None, *(part.view_as(w) for part, w in zip(parts, ctx.weights, strict=True))
