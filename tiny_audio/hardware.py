"""The device and precision to compute in."""

import ctypes
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import torch

from tiny_audio.errors import UserError
from tiny_audio.ranks import local_rank

MOST_LANES = 8  # Each holds one clip's activations.


def pick_device(name: str = "auto") -> torch.device:
    """`auto` and `cuda` share out a machine's GPUs among its ranks."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each shape, and here few shapes recur.
    if name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", local_rank() % torch.cuda.device_count())
    if name == "auto":
        return torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"device={name} was asked for, but torch sees no such GPU. Use device=cpu or auto.")
    return device


def pick_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """`auto` is bf16 where the hardware has instructions for it; emulated, it is many times slower than fp32."""
    if precision == "auto":
        if device.type == "cuda":
            fast = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            fast = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        return torch.bfloat16 if fast else torch.float32
    if precision not in ("bf16", "fp32"):
        raise UserError(
            f"precision={precision} is not supported: use auto, bf16 or fp32. In fp16, Gemma's activations overflow."
        )
    return torch.bfloat16 if precision == "bf16" else torch.float32


def fused_attention_pays(device: torch.device, dtype: torch.dtype, backward: bool = False) -> bool:
    """On a CPU in bf16, plain products are 2 to 4 times as fast, except for a forward pass with AMX."""
    amx = bool(torch.cpu.get_capabilities().get("amx_bf16"))
    return device.type != "cpu" or dtype != torch.bfloat16 or (amx and not backward)


def has_varlen_attention(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None and torch.cuda.get_device_capability(device) >= (8, 0)


@cache
def has_compiler() -> bool:
    """On a GPU, our CTC loss and `torch.compile` need Triton, which needs a C compiler."""
    return bool(find_spec("triton") and (shutil.which("gcc") or shutil.which("clang")))


@contextmanager
def lanes(most: int = MOST_LANES) -> Iterator[int]:
    """How many threads should run a front end at once. Cores are faster on a clip each than all on one."""
    cores = torch.get_num_threads()
    count = min(cores, most, MOST_LANES)
    torch.set_num_threads(cores // count)
    try:
        yield count
    finally:
        torch.set_num_threads(cores)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it returns each to the system, and a CPU then faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
