"""Clips' frames as padded tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tiny_audio.records import Frames, FrontendSpec


@dataclass(frozen=True)
class Speech:
    lengths: np.ndarray
    """[B] frames. Lengths stay on the host, so that nothing waits for the GPU to learn a shape."""
    content: Tensor
    """[B, T, num_codebooks] codes or [B, T, feature_dim] features."""
    prosody: Tensor
    """[B, T, prosody_dim(spec)]."""
    speaker: Tensor
    """[B, speaker_dim]."""


def prosody_dim(spec: FrontendSpec) -> int:
    return int(spec.energy) + 2 * (spec.pitch is not None)


def collate(clips: Sequence[Frames], spec: FrontendSpec, device: torch.device) -> Speech:
    """Pad the streams that `spec` names. Any other stream of the clips is ignored."""
    lengths = np.array([len(clip) for clip in clips])
    shape = (len(clips), lengths.max())
    content = np.zeros((*shape, spec.feature_dim or spec.num_codebooks), np.float16 if spec.feature_dim else np.int64)
    prosody = np.zeros((*shape, prosody_dim(spec)), np.float32)
    speaker = np.zeros((len(clips), spec.speaker_dim), np.float32)
    for row, clip in enumerate(clips):
        content[row, : len(clip)] = np.asarray(clip.features if spec.feature_dim else clip.codes)
        if spec.energy:
            assert clip.energy is not None
            # Relative to the clip's peak, so that gain does not matter; floored, so that digital silence is no outlier.
            prosody[row, : len(clip), 0] = np.maximum(clip.energy - clip.energy.max(), -6) / 2 + 1
        if spec.pitch is not None:
            assert clip.f0 is not None
            voiced = (clip.f0 > 1) & (clip.f0 < 500)  # Above that, it is the tracker's noise.
            prosody[row, : len(clip), -2] = np.log(np.where(voiced, clip.f0, 150) / 150)
            prosody[row, : len(clip), -1] = voiced
        if spec.speaker_dim:
            assert clip.speaker_vector is not None
            speaker[row] = clip.speaker_vector
    return Speech(lengths, *(send(array, device) for array in (content, prosody, speaker)))


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to `device` without waiting for the work queued on it."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def within(lengths: np.ndarray, size: int) -> np.ndarray:
    """[B, size] bool: True where a row has content."""
    return np.arange(size) < lengths[:, None]


def stack_frames(frames: Tensor, lengths: np.ndarray, stride: int) -> tuple[Tensor, np.ndarray]:
    """Join neighbours: [B, T, D] -> [B, ceil(T / stride), stride * D]. Padding must be zero."""
    if surplus := -frames.shape[1] % stride:
        frames = F.pad(frames, (0, 0, 0, surplus))
    return frames.unflatten(1, (-1, stride)).flatten(2), -(-lengths // stride)


def unpad(padded: Tensor, lengths: np.ndarray) -> Tensor:
    """[B, T, D] -> [sum(lengths), D]."""
    return padded.flatten(0, 1).index_select(0, send(np.flatnonzero(within(lengths, padded.shape[1])), padded.device))
