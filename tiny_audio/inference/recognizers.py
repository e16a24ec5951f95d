"""A model's name to a recogniser: one of our exports, or a transformers checkpoint."""

import hashlib
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

from tiny_audio import hub
from tiny_audio.errors import UserError
from tiny_audio.frontends import Frontend, restore_frontend
from tiny_audio.frozen import pack_layers
from tiny_audio.hardware import pick_device, pick_dtype
from tiny_audio.inference.decoding import DecodeOptions, Decoder
from tiny_audio.inference.pretrained import PretrainedRecognizer
from tiny_audio.model.export import is_export, load_export
from tiny_audio.records import Frames, Hypothesis, Waveform


class ExportRecognizer:
    def __init__(self, folder: Path, device: str, precision: str, decoding: dict[str, Any]) -> None:
        self.device, self.precision, place = device, precision, pick_device(device)
        self.export = load_export(folder, place, pick_dtype(place, precision))
        pack_layers(self.export.model.decoder)
        self.options = DecodeOptions(**{**self.export.decoding, **decoding})
        self.decoder = Decoder(self.export.model, self.options)

    @cached_property
    def frontend(self) -> Frontend:
        """Loaded on first use: shards need none."""
        return restore_frontend(self.export.frontend, self.device, self.precision)

    def recognize(
        self, clips: Sequence[Waveform | Frames], languages: Sequence[str | None], word_times: bool
    ) -> list[Hypothesis]:
        waveforms = [clip for clip in clips if isinstance(clip, Waveform)]
        encoded = iter(self.frontend.encode(waveforms) if waveforms else [])
        return self.decoder.decode([clip if isinstance(clip, Frames) else next(encoded) for clip in clips], word_times)


def find_model(name: str) -> Path:
    """The local folder of an export, a training run's export, or a transformers checkpoint."""
    if is_export(run_export := Path(name).expanduser() / "model"):
        return run_export
    folder = hub.fetch(name, ["*.json"])
    if is_export(folder):
        return hub.fetch(name, ["*.safetensors", "decoder/*", "decoder/*.safetensors"])
    if not (folder / "config.json").is_file():
        raise UserError(f"{name} is not an export, a finished training run or a transformers checkpoint.")
    return hub.fetch_model(name)


def fingerprint(folder: Path) -> str:
    """Tells a model from another that was later saved in its place."""
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.json"), *folder.rglob("*.safetensors")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def load_recognizer(
    folder: Path, device: str = "auto", precision: str = "auto", **decoding: Any
) -> ExportRecognizer | PretrainedRecognizer:
    """`decoding` overrides an export's own `DecodeOptions`; None keeps a value."""
    overrides = {name: value for name, value in decoding.items() if value is not None}
    known = [field.name for field in fields(DecodeOptions)]
    if unknown := overrides.keys() - set(known):
        raise UserError(f"{', '.join(sorted(unknown))} is not among the decoding options: {', '.join(known)}.")
    if is_export(folder):
        return ExportRecognizer(folder, device, precision, overrides)
    if overrides:
        raise UserError(f"Decoding options apply to exports, and this model is not one. Remove {', '.join(overrides)}.")
    place = pick_device(device)
    return PretrainedRecognizer(folder, place, pick_dtype(place, precision))
