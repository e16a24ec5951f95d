"""The small trainable network that every projector starts with, and its CTC head."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tiny_audio.model.speech import Speech, prosody_dim, send, stack_frames, within
from tiny_audio.records import FrontendSpec

# Speech has about 15 characters a second and bursts of twice that; CTC needs an output for each.
MIN_CTC_RATE_HZ = 37.5
NEIGHBOURS = 16
BYTE_DEVIATION = 256 / math.sqrt(12)


@dataclass(frozen=True)
class Noise:
    """Corruption of the frames in training."""

    frame_mask: float = 0.0
    """Share of the frames that are blanked."""
    mask_s: float = 0.08
    """Length of a blanked span."""
    token: float = 0.0
    """Share of the codes that are swapped for a near neighbour in the codebook."""
    additive: float = 0.0
    """Standard deviation of uniform noise on the standardised inputs."""
    tempo: float = 0.0
    """Features are stretched in time by up to this share either way."""


@dataclass(frozen=True)
class Encoded:
    states: Tensor
    """[B, T, width], zero in the padding."""
    lengths: np.ndarray
    log_probs: Tensor | None
    """[B, T * upsample, units] from the CTC head, if there is one."""
    ctc_lengths: np.ndarray


class Encoder(nn.Module):
    """Embeds a front end's streams, stacks them down to about `rate_hz`, and mixes neighbours with convolutions."""

    code_vectors: Tensor
    neighbours: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        spec: FrontendSpec,
        *,
        width: int,
        layers: int,
        rate_hz: float,
        kernel: int,
        dropout: float,
        id_dim: int,
        vector_dim: int,
        num_units: int,
    ) -> None:
        super().__init__()
        self.spec, self.width, self.noise = spec, width, Noise()
        self.stride = max(1, round(spec.frame_rate_hz / rate_hz))
        self.upsample = math.ceil(MIN_CTC_RATE_HZ * self.stride / spec.frame_rate_hz)
        codes = spec.num_codebooks * spec.codebook_size
        content_dim = spec.feature_dim or spec.num_codebooks * vector_dim
        self.register_buffer("code_vectors", torch.zeros(codes, vector_dim))
        self.register_buffer("neighbours", torch.randint(max(spec.codebook_size, 1), (codes, NEIGHBOURS)))
        self.register_buffer("mean", torch.zeros(content_dim))
        self.register_buffer("deviation", torch.ones(content_dim))
        self.ids = nn.Embedding(codes, id_dim) if codes and id_dim else None
        if self.ids is not None and vector_dim:
            nn.init.normal_(self.ids.weight, std=0.02)  # The vectors lead; ids add what they leave out.
        frame_dim = content_dim + spec.num_codebooks * id_dim + prosody_dim(spec)
        self.input = nn.Linear(frame_dim * self.stride, width)
        self.speaker = nn.Linear(spec.speaker_dim, width) if spec.speaker_dim else None
        self.blocks = nn.ModuleList(ConvBlock(width, kernel, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, self.upsample * num_units) if num_units else None

    @property
    def ctc_rate_hz(self) -> float:
        return self.spec.frame_rate_hz / self.stride * self.upsample

    @torch.no_grad()
    def calibrate(self, code_vectors: np.ndarray | None, features: np.ndarray | None) -> None:
        """Take in the codebooks [num_codebooks, codebook_size, d], or a sample [N, feature_dim] of the features."""
        if code_vectors is not None:
            books = torch.from_numpy(code_vectors).float()
            self.code_vectors.copy_(books.flatten(0, 1))
            nearest = torch.cdist(books, books).topk(NEIGHBOURS + 1, largest=False).indices
            self.neighbours.copy_(nearest[..., 1:].flatten(0, 1))
            sample = books.transpose(0, 1).flatten(1)
        elif features is not None:
            sample = torch.from_numpy(features).float()
        else:
            return
        self.mean.copy_(sample.mean(0))
        self.deviation.copy_(sample.std(0, correction=0).clamp(min=1e-4))

    def forward(self, speech: Speech) -> Encoded:
        noise = self.noise if self.training else Noise()
        frames, lengths = self._embed(speech, noise), speech.lengths
        if noise.tempo:
            frames, lengths = _stretch(frames, lengths, noise.tempo)
        keep = send(within(lengths, frames.shape[1]), frames.device)
        if noise.frame_mask:
            span = max(1, round(noise.mask_s * self.spec.frame_rate_hz))
            starts = torch.rand(len(keep), keep.shape[1] + span - 1, device=keep.device) < noise.frame_mask / span
            keep = keep & ~starts.unfold(1, span, 1).any(-1)
        frames, lengths = stack_frames(frames * keep[..., None], lengths, self.stride)
        states = self.input(frames)
        if self.speaker is not None:
            states = states + self.speaker(F.normalize(speech.speaker))[:, None]
        valid = send(within(lengths, states.shape[1]), states.device)[..., None]
        for block in self.blocks:
            states = block(states, valid)
        states = self.norm(states) * valid
        if self.head is None:
            return Encoded(states, lengths, None, lengths)
        logits = self.head(states).unflatten(2, (self.upsample, -1)).flatten(1, 2)
        return Encoded(states, lengths, logits.float().log_softmax(-1), lengths * self.upsample)

    def _embed(self, speech: Speech, noise: Noise) -> Tensor:
        content, streams = speech.content, [speech.prosody]
        if self.spec.num_codebooks:
            offsets = torch.arange(self.spec.num_codebooks, device=content.device) * self.spec.codebook_size
            if noise.token:
                swaps = self.neighbours[content + offsets, torch.randint_like(content, NEIGHBOURS)]
                content = torch.where(torch.rand(content.shape, device=content.device) < noise.token, swaps, content)
            if self.ids is not None:
                streams.append(self.ids(content + offsets).flatten(2))
            content = self.code_vectors[content + offsets].flatten(2)
        content = (content.float() - self.mean).div_(self.deviation)
        if noise.additive:
            content.add_(_random_bytes(content), alpha=noise.additive / BYTE_DEVIATION)
        streams = [stream for stream in (content, *streams) if stream.shape[2]]
        return torch.cat(streams, dim=2) if len(streams) > 1 else streams[0]


def _stretch(frames: Tensor, lengths: np.ndarray, share: float) -> tuple[Tensor, np.ndarray]:
    """Drop or repeat frames evenly, by one factor for the batch so that its padding stays small."""
    step = 1 + share * (2 * torch.rand(()).item() - 1)
    sources = np.arange(0, frames.shape[1] - 0.999, step).round().astype(np.int64)
    return frames.index_select(1, send(sources, frames.device)), np.searchsorted(sources, lengths)


def _random_bytes(like: Tensor) -> Tensor:
    """Uniform int8. A CPU draws random numbers on one core, and dropout's would take a third of a training step."""
    words = torch.empty(like.numel() // 8 + 1, dtype=torch.int64, device=like.device).random_(-(2**63), None)
    return words.view(torch.int8)[: like.numel()].view(like.shape)


class ConvBlock(nn.Module):
    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.kernel = kernel
        self.norm = nn.LayerNorm(width)
        # A linear map of neighbouring states: a convolution that needs no transposes and no kernel for each length.
        self.mix = nn.Linear(kernel * width, width)
        self.output = nn.Linear(width, width)
        self.dropped = round(256 * dropout)

    def forward(self, states: Tensor, valid: Tensor) -> Tensor:
        padded = F.pad(self.norm(states) * valid, (0, 0, self.kernel // 2, (self.kernel - 1) // 2))
        windows = torch.cat([padded[:, shift : shift + states.shape[1]] for shift in range(self.kernel)], dim=2)
        mixed = F.gelu(self.mix(windows))
        if self.training and self.dropped:
            kept = (_random_bytes(mixed) >= self.dropped - 128).to(mixed.dtype)
            mixed = mixed * kept.mul_(256 / (256 - self.dropped))
        return states + self.output(mixed)
