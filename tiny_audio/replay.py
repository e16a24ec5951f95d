"""CUDA graphs. A pass over one clip is hundreds of kernels, each done sooner than Python can launch the next."""

import gc
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
        self.pool = new_pool()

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
    held, device = [tensor.clone() for tensor in inputs], inputs[0].device
    with side_stream(device):
        function(*held)  # Libraries set themselves up on a first call, which cannot be recorded.
    run, output = capture(lambda: function(*held), device, pool)

    def replay(*inputs: Tensor) -> Tensor:
        for target, source in zip(held, inputs, strict=True):
            target.copy_(source)
        run()
        return output.clone()  # The pool's other graphs write over it.

    return replay


def capture[T](function: Callable[[], T], device: torch.device, pool: object) -> tuple[Callable[[], None], T]:
    """What replays the function's kernels, and its result, which has no values until then."""
    graph = torch.cuda.CUDAGraph()
    with side_stream(device), _no_collection():
        graph.capture_begin(pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
        try:
            return graph.replay, function()
        finally:
            graph.capture_end()


def new_pool() -> object:
    return torch.cuda.graph_pool_handle() if torch.cuda.is_available() else None


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """The default stream cannot be recorded."""
    (stream := _stream(device)).wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream(device).wait_stream(stream)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an old graph or kernel would break the recording."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
