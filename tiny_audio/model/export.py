"""Exports: a whole recogniser as safetensors and JSON, which loads without running any code of its own."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch

from tiny_audio import hub
from tiny_audio.errors import UserError
from tiny_audio.fingerprints import Seen
from tiny_audio.model.card import model_card
from tiny_audio.model.decoder import Decoder
from tiny_audio.model.prompt import Prompt
from tiny_audio.model.speech_lm import Blueprint, SpeechLM
from tiny_audio.records import FrontendSpec

FORMAT_VERSION = 1
DESCRIPTION = "tiny_audio.json"


@dataclass(frozen=True)
class Export:
    model: SpeechLM
    decoding: dict[str, Any]
    """The recipe's decoding options."""
    training: dict[str, Any]
    """How it was trained: `seed`, `recipe` (a hash of the other settings), and what the model card shows."""
    seen: Seen

    @property
    def frontend(self) -> FrontendSpec:
        return self.model.blueprint.frontend


def is_export(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()


def save_export(export: Export, folder: Path) -> None:
    """Write a new folder, which appears whole or not at all."""
    scratch = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    model, decoder = export.model, export.model.decoder
    # Weights that training left alone usually came as bf16, and go back to it without loss.
    narrow = {weight.data_ptr(): _narrowed(weight.data) for weight in decoder.lm.parameters()}
    weights = {name: narrow.get(weight.data_ptr(), weight) for name, weight in decoder.lm.state_dict().items()}
    own = {name: value for name, value in model.state_dict().items() if not name.startswith("decoder.")}
    description = {"version": FORMAT_VERSION, **asdict(model.blueprint)}
    description |= {"decoding": export.decoding, "training": export.training}
    try:
        decoder.lm.generation_config = type(decoder.lm.generation_config)(eos_token_id=list(model.prompt.stops))
        decoder.lm.save_pretrained(scratch / "decoder", state_dict=weights)
        decoder.tokenizer.save_pretrained(scratch / "decoder")
        safetensors.torch.save_file(own, scratch / "projector.safetensors")
        safetensors.numpy.save_file(vars(export.seen), scratch / "seen.safetensors")
        (scratch / "README.md").write_text(model_card(description), encoding="utf-8")
        (scratch / DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")
        scratch.rename(folder)
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot write {folder}: {error}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _narrowed(weight: torch.Tensor) -> torch.Tensor:
    return narrow if torch.equal((narrow := weight.bfloat16()).to(weight.dtype), weight) else weight


def load_export(location: str | Path, device: torch.device, dtype: torch.dtype) -> Export:
    """Load an export from its folder, its run's folder or a hub id. `dtype` is the decoder's."""
    folder = hub.fetch(str(location), ["decoder/*", "*.safetensors", DESCRIPTION])
    folder = folder / "model" if is_export(folder / "model") else folder
    if not is_export(folder):
        raise UserError(f"{location} is not an export: it has no {DESCRIPTION}. Training writes one to DIR/model.")
    try:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        if stored["version"] > FORMAT_VERSION:
            raise UserError(f"its format is version {stored['version']}, newer than this release's. Upgrade tiny_audio")
        frontend, prompt = FrontendSpec(**stored["frontend"]), Prompt(**stored["prompt"])
        blueprint = Blueprint(frontend, stored["projector"], prompt, stored["alphabet"], stored["vector_dim"])
        model = SpeechLM(blueprint, Decoder.load(folder / "decoder", dtype))
        own = safetensors.torch.load_file(folder / "projector.safetensors")
        model.scale.copy_(own.pop("scale"))
        model.projector.load_state_dict({name.removeprefix("projector."): value for name, value in own.items()})
        seen = Seen(**safetensors.numpy.load_file(folder / "seen.safetensors"))
        decoding, training = stored["decoding"], stored["training"]
    except (ValueError, KeyError, TypeError, RuntimeError, OSError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot load the export {folder}: {error}") from None
    return Export(model.to(device).eval(), decoding, training, seen)
