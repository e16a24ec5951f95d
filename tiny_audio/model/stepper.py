"""The steps of decoding. On a GPU they replay as CUDA graphs, since a step is a thousand kernels, all brief."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from tiny_audio.model.decoder import Decoder
from tiny_audio.model.layout import Branch, Layout, Memory
from tiny_audio.model.speech import send

Step = Callable[..., Tensor]


class Stepper:
    def __init__(self, decoder: Decoder, num_rows: int, device: torch.device) -> None:
        self.decoder, self.memory = decoder, Memory(num_rows, device)
        self.replays = device.type == "cuda" and recordable(decoder)
        self.graphs: dict[torch.Size, Step | None] = {}

    def advance(self, branches: Sequence[Branch]) -> tuple[Tensor, list[int]]:
        """The states after the branches' tokens, and each branch's first slot."""
        layout, firsts = self.memory.grow(branches, steady=self.replays)
        ids = send(np.concatenate([branch.tokens for branch in branches]), self.memory.device)
        if not self.replays:
            return self.decoder(ids, layout), firsts
        assert layout.slots is not None and layout.distance is not None
        padded, shape = layout.rows.flatten(), layout.distance.shape
        inputs = ids[padded], layout.positions[padded], layout.slots, layout.distance
        # A shape's first step runs unrecorded, which also sizes the memory's stores and warms the kernels up.
        step = self.graphs[shape] or record(self._padded, inputs) if shape in self.graphs else None
        self.graphs = {known: graph for known, graph in self.graphs.items() if known[2] == shape[2]} | {shape: step}
        states = (step or self._padded)(*inputs)[layout.outputs]
        return states, firsts

    def _padded(self, ids: Tensor, positions: Tensor, slots: Tensor, distance: Tensor) -> Tensor:
        places = torch.arange(len(ids), device=ids.device)
        return self.decoder(ids, Layout(positions, places.view(slots.shape), places, self.memory, slots, distance))


def recordable(decoder: Decoder) -> bool:
    """Whether its layers are known never to read a value on the host, cache a cast, or gather a sharded weight."""
    config = decoder.body.config
    return (
        config.model_type in ("llama", "qwen3", "gemma3_text")
        and not re.search("dynamic|longrope", str(config.rope_parameters))
        and not (torch.is_autocast_enabled("cuda") or torch.distributed.is_initialized())
    )


def record(step: Step, inputs: Sequence[Tensor]) -> Step:
    held, graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
    with (
        torch.cuda.device(held[0].device),
        torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"),
    ):
        output = step(*held)

    def replay(*inputs: Tensor) -> Tensor:
        for target, source in zip(held, inputs, strict=True):
            target.copy_(source)
        graph.replay()
        return output

    return replay
