"""Waveforms to frames. A model's libraries are imported only when its front end is built."""

import inspect
from importlib import import_module
from typing import Any

import numpy as np
import torch

from tiny_audio.errors import UserError
from tiny_audio.frontends.base import Encoder, Frontend
from tiny_audio.records import FrontendSpec

__all__ = ["Frontend", "build_frontend", "code_vectors", "restore_frontend"]

# Descriptions arrive in other people's exports, so they choose from this table and never name code themselves.
ENCODERS = {
    "mimi": "mimi.Mimi",
    "s3": "s3.S3",
    "whisper": "whisper.Whisper",
    "glm_asr": "whisper.GlmAsr",
    "wav2vec2": "wav2vec2.Wav2Vec2",
    "granite": "granite.Granite",
    "granite5": "granite.Granite5",
}


def build_frontend(
    kind: str,
    device: str = "auto",
    precision: str = "auto",
    energy: bool = False,
    pitch: str | None = None,
    speaker_model: str | None = None,
    **settings: Any,
) -> Frontend:
    """The front end that a file in conf/frontend describes."""
    return Frontend(_build_encoder(kind, device, precision, settings), energy, pitch, speaker_model)


def restore_frontend(spec: FrontendSpec, device: str = "auto", precision: str = "auto") -> Frontend:
    """The front end behind an export or shards, with only the streams that `spec` names."""
    frontend = Frontend(
        _build_encoder(spec.kind, device, precision, spec.settings), spec.energy, spec.pitch, spec.speaker_model
    )
    spec.require_same(frontend.spec, f"What {spec.settings['model']} now yields")
    return frontend


def code_vectors(spec: FrontendSpec) -> np.ndarray | None:
    """[num_codebooks, codebook_size, d] float32: what each id stands for. None for continuous features."""
    return _encoder_class(spec.kind).code_vectors(spec)


def _build_encoder(kind: str, device: str, precision: str, settings: dict[str, Any]) -> Encoder:
    encoder_class = _encoder_class(kind)
    signature = inspect.signature(encoder_class)
    # Tokenizers take none: they always compute in fp32, since rounding would change ids.
    hardware = {"precision": precision} if "precision" in signature.parameters else {}
    try:
        arguments = signature.bind(device, **settings, **hardware)
    except TypeError as error:
        names = ", ".join(list(signature.parameters)[1:])
        raise UserError(f"The {kind} front end's settings are {names}: {error}.") from None
    with torch.random.fork_rng(devices=[]):  # Training on stored audio loads its front end inside a seeded step.
        return encoder_class(*arguments.args, **hardware)


def _encoder_class(kind: str) -> type[Encoder]:
    if kind not in ENCODERS:
        raise UserError(f"Unknown front end {kind!r}. Use one of {', '.join(ENCODERS)}.")
    module, name = ENCODERS[kind].split(".")
    return getattr(import_module(f"{__name__}.{module}"), name)
