"""Timing two ways of doing the same work, in turn."""

import ctypes
import gc
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4


@dataclass(frozen=True)
class Result:
    work: float
    """Seconds of audio, or utterances."""
    seconds: float | None = None
    """Given by a side that leaves its own start-up out; otherwise the whole call is timed."""
    notes: dict[str, Any] = field(default_factory=dict)


Side = Callable[[], Result]


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Floating-point operations a second in the best of ten products of large square matrices."""
    size, times = 8192 if device.type == "cuda" else 2048, []
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    for _ in range(10):
        start = now()
        torch.nn.functional.linear(matrix, matrix)
        times.append(now() - start)
    return 2 * size**3 / min(times)


def flop_counter() -> FlopCounterMode:
    def packed(shape: torch.Size, *_: Any, out_shape: torch.Size, **__: Any) -> int:
        return 2 * shape[-1] * math.prod(out_shape)

    kernels = torch.ops.mkldnn._linear_pointwise, torch.ops.quantized.linear_dynamic_fp16
    return FlopCounterMode(display=False, custom_mapping=dict.fromkeys(kernels, packed))


def reset_allocator() -> None:
    """Return what the other side freed, and set glibc, which our training tunes, to where its defaults settle."""
    gc.collect()
    libc = ctypes.CDLL(None)
    for option, value in {M_TRIM_THRESHOLD: 64 << 20, M_MMAP_THRESHOLD: 32 << 20, M_MMAP_MAX: 65_536}.items():
        libc.mallopt(option, value)
    libc.malloc_trim(0)


def measure(side: Side) -> tuple[float, int, dict[str, Any]]:
    """Work a second, the process's peak resident megabytes during the call (Linux), and the side's notes."""
    reset_allocator()
    Path("/proc/self/clear_refs").write_text("5")
    start = now()
    result = side()
    seconds = result.seconds or now() - start
    peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return result.work / seconds, int(peak_kb) >> 10, result.notes


def compare(ours: Side, baselines: Sequence[Side], rounds: int) -> dict[str, Any]:
    """The first round tries every form of the baseline, and the others keep its fastest."""
    runs, tried = [measure(ours)], [measure(baseline) for baseline in baselines]
    fastest = max(range(len(tried)), key=lambda index: tried[index][0])
    others = [tried[fastest]]
    for _ in range(rounds - 1):
        runs.append(measure(ours))
        others.append(measure(baselines[fastest]))
    sides = {"ours": _summary(runs), "baseline": _summary(others)}
    return {"ratio": round(sides["ours"]["median"] / sides["baseline"]["median"], 2), **sides}


def _summary(runs: Sequence[tuple[float, int, dict[str, Any]]]) -> dict[str, Any]:
    rates, peaks, notes = zip(*runs, strict=True)
    spread = [round(min(rates), 2), round(max(rates), 2)]
    return {"median": round(statistics.median(rates), 2), "range": spread, "peak_mb": peaks[0], **notes[-1]}
