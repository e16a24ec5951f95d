"""The recogniser: a projector whose outputs are scattered into a decoder's prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiny_audio import hardware
from tiny_audio.errors import UserError
from tiny_audio.model.decoder import Decoder
from tiny_audio.model.encoder import Encoded, Encoder
from tiny_audio.model.layout import pack
from tiny_audio.model.projectors import PROJECTORS, Drafter, Projected, Projector
from tiny_audio.model.prompt import Prompt
from tiny_audio.model.search import SearchOptions
from tiny_audio.model.speech import collate, send
from tiny_audio.model.spelling import Speller
from tiny_audio.model.stepper import Stepper
from tiny_audio.model.training_pass import TrainingPass
from tiny_audio.records import Frames, FrontendSpec


@dataclass(frozen=True)
class Blueprint:
    """Everything but the weights and the decoder, as plain data."""

    frontend: FrontendSpec
    projector: dict[str, Any]
    """As in conf/projector: `kind`, `encoder`, `ctc_head`, `draft` and the kind's own settings."""
    prompt: Prompt
    alphabet: str
    vector_dim: int
    """Size of the front end's code vectors."""


class SpeechLM(nn.Module):
    scale: Tensor

    def __init__(self, blueprint: Blueprint, decoder: Decoder) -> None:
        super().__init__()
        self.blueprint, self.prompt, self.decoder = blueprint, blueprint.prompt, decoder
        self.projector = _build_projector(blueprint, decoder)
        self.training_pass: TrainingPass | None = None
        with torch.no_grad():
            sample = decoder.embed(torch.linspace(0, decoder.vocab_size - 1, 1024).long()).float()
        # Positions far from the size of the decoder's embeddings are ignored, or drown the prompt.
        self.register_buffer("scale", sample.square().mean().sqrt())

    @property
    def device(self) -> torch.device:
        return self.scale.device

    def encode(self, clips: Sequence[Frames]) -> Encoded:
        return self.projector.encoder(collate(clips, self.blueprint.frontend, self.device))

    def forward(self, audio: Projected, texts: Sequence[Sequence[int]], stepper: Stepper | None = None) -> Tensor:
        """Run each clip's prompt and text. Returns the states that predict each token of a text and the one after."""
        prompt, device = self.prompt, self.device
        # Variable-length attention reads whole rows where they lie. Elsewhere the rows share one opening.
        shared = 0 if stepper is None and hardware.has_varlen_attention(device) else len(prompt.opening)
        rows = [[*prompt.ids(n), *text][shared:] for n, text in zip(audio.lengths, texts, strict=True)]
        lengths = np.array([len(row) for row in rows])
        ids = np.concatenate([prompt.opening[:shared], *rows]).astype(np.int64)
        placeholders = ids == prompt.placeholder
        if placeholders.sum() != len(audio.positions):
            raise ValueError(
                f"The prompts have {placeholders.sum()} placeholders for {len(audio.positions)} positions."
            )
        tokens = send(np.where(placeholders, self.decoder.pad, ids), device)
        embeddings, positions = self.decoder.embed(tokens), audio.positions * self.scale
        if audio.anchors is not None:
            positions = positions + self.decoder.embed(send(np.array(audio.anchors, np.int64), device))
        embeddings = _MaskedScatter.apply(embeddings, placeholders, positions.to(embeddings.dtype))
        if stepper is not None:
            states = stepper.begin(tokens, embeddings, shared, lengths)
        elif self.training_pass is not None and torch.is_grad_enabled():
            states = self.training_pass(embeddings, lengths)
        else:
            states = self.decoder(tokens, pack(shared, lengths, device), embeddings)
        ends = shared + lengths.cumsum()
        wanted = np.concatenate([np.arange(end - len(text) - 1, end) for end, text in zip(ends, texts, strict=True)])
        return states.index_select(0, send(wanted, device))

    def loss(self, audio: Projected, texts: Sequence[Sequence[int]]) -> Tensor:
        """Cross-entropy summed over the texts' tokens and each text's end."""
        labels = np.array([token for text in texts for token in (*text, self.prompt.stops[0])], np.int64)
        return self.decoder.loss(self(audio, texts), send(labels, self.device))


class _MaskedScatter(torch.autograd.Function):
    """Of rows, by a mask on the host. torch's own gradient would wait for the GPU to count the mask."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, mask: np.ndarray, source: Tensor) -> Tensor:
        ctx.places = send(np.flatnonzero(mask), rows.device)
        return rows.masked_scatter(send(mask, rows.device)[:, None], source)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:  # type: ignore[override]
        return grad.index_fill(0, ctx.places, 0), None, grad.index_select(0, ctx.places)


def _build_projector(blueprint: Blueprint, decoder: Decoder) -> Projector:
    settings = dict(blueprint.projector)
    kind, shape, ctc_head, draft = (settings.pop(key) for key in ("kind", "encoder", "ctc_head", "draft"))
    if kind not in PROJECTORS:
        raise UserError(f"Unknown projector {kind!r}. Choose from {', '.join(PROJECTORS)}.")
    if kind == "ctc" and not ctc_head:
        raise UserError("The ctc projector cannot do without its head. Leave projector.ctc_head=true.")
    num_units = len(blueprint.alphabet) + 1 if ctc_head else 0
    encoder = Encoder(blueprint.frontend, vector_dim=blueprint.vector_dim, num_units=num_units, **shape)
    speller = Speller(blueprint.alphabet, decoder.tokenizer, blueprint.prompt.stops[0])
    drafter = Drafter(speller, decoder.vocab_size, SearchOptions(**draft)) if ctc_head else None
    return PROJECTORS[kind](encoder, drafter, decoder.width, **settings)
