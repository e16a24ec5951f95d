"""CUDA graphs. A pass over one clip is hundreds of kernels, each done sooner than Python can launch the next."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

Function = Callable[..., Tensor]


def can_record(device: torch.device) -> bool:
    """Autocast would free the weights that it has cast, and FSDP those that it has gathered."""
    return device.type == "cuda" and not (torch.is_autocast_enabled("cuda") or torch.distributed.is_initialized())


class Replays:
    """Runs one function of tensors, recorded once for each set of shapes. Threads may share it.

    The function must read no value on the host, and running it twice must do no harm.
    """

    def __init__(self, unrecorded: int = 0) -> None:
        """The first `unrecorded` calls with a shape run as they are, in case it does not come again."""
        self.unrecorded, self.lock = unrecorded, threading.Lock()
        self.calls: Counter[tuple[torch.Size, ...]] = Counter()
        self.graphs: dict[tuple[torch.Size, ...], Function] = {}
        self.pool = torch.cuda.graph_pool_handle() if torch.cuda.is_available() else None

    def __call__(self, function: Function, *inputs: Tensor) -> Tensor:
        if not can_record(inputs[0].device):
            return function(*inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        with self.lock:
            if self.calls[shapes] == self.unrecorded:
                if not self.graphs:
                    torch.cuda.empty_cache()  # Nothing else frees the pools of graphs that are gone.
                self.graphs[shapes] = record(function, inputs, self.pool)
            self.calls[shapes] += 1
            return self.graphs.get(shapes, function)(*inputs)


def record(function: Function, inputs: Sequence[Tensor], pool: object) -> Function:
    held, graph, device = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph(), inputs[0].device
    (stream := _side_stream(device)).wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), torch.cuda.stream(stream):
        function(*held)  # Libraries set themselves up on a first call, which cannot be recorded.
        graph.capture_begin(pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
        output = function(*held)
        graph.capture_end()
    torch.cuda.current_stream(device).wait_stream(stream)

    def replay(*inputs: Tensor) -> Tensor:
        for target, source in zip(held, inputs, strict=True):
            target.copy_(source)
        graph.replay()
        return output.clone()  # The pool's other graphs write over it.

    return replay


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
