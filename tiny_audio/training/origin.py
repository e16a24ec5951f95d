"""The model that a run starts from: a new projector on a pretrained decoder, or an earlier export."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tiny_audio import hub
from tiny_audio.data.datamodule import Corpus, Reader
from tiny_audio.errors import UserError
from tiny_audio.fingerprints import Seen
from tiny_audio.frontends import code_vectors
from tiny_audio.languages import strip_tags
from tiny_audio.model.decoder import Decoder
from tiny_audio.model.export import load_export
from tiny_audio.model.prompt import build_prompt
from tiny_audio.model.speech_lm import Blueprint, SpeechLM
from tiny_audio.model.spelling import choose_alphabet
from tiny_audio.records import Frames
from tiny_audio.training.module import Listener

CALIBRATION_CLIPS = 32
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Origin:
    build: Callable[[], SpeechLM]
    """Makes the same model each time, in fp32 on the CPU."""
    has_ctc_head: bool
    decoder_name: str | None
    layer_names: set[str]
    seen: Seen | None = None


def new_model(
    name: str, projector: dict[str, Any], instruction: str, corpus: Corpus, listen: Listener, seed: int
) -> Origin:
    decoder = hub.fetch_model(name)
    spec, texts = corpus.index.spec, corpus.sample_texts()
    vectors = code_vectors(spec)
    features = _sample_features(corpus, listen) if spec.feature_dim else None
    first = Decoder.load(decoder, torch.float32)
    first.check_packing()
    prompt = build_prompt(first.tokenizer, first.lm, instruction)
    blueprint = Blueprint(
        spec,
        projector,
        prompt,
        choose_alphabet([*texts, *corpus.characters()]),
        0 if vectors is None else vectors.shape[2],
    )
    torch.manual_seed(seed)
    model = SpeechLM(blueprint, first)
    model.projector.encoder.calibrate(vectors, features)
    if (drafter := model.projector.drafter) is not None:
        drafter.prior.copy_(torch.from_numpy(drafter.speller.prior(texts, first.vocab_size)))
    weights, unused = {name: value.clone() for name, value in model.projector.state_dict().items()}, [model]

    def build() -> SpeechLM:
        if unused:
            return unused.pop()
        again = SpeechLM(blueprint, Decoder.load(decoder, torch.float32))
        again.projector.load_state_dict(weights)
        return again

    return Origin(build, drafter is not None, name, _layer_names(model))


def from_export(location: str, corpus: Corpus) -> Origin:
    export = load_export(location, CPU, torch.float32)
    export.frontend.require_same(corpus.index.spec, f"For the model at {location}, {corpus.path}")
    has_ctc_head = export.model.projector.drafter is not None
    text, alphabet = "".join(map(strip_tags, corpus.sample_texts())), set(export.model.blueprint.alphabet)
    if has_ctc_head and sum(char not in alphabet for char in text) > 0.005 * len(text):
        raise UserError(
            f"The CTC head of {location} cannot write {''.join(sorted(set(text) - alphabet))[:40]!r}, which this "
            "text uses. Train without init, or with the data.text that it was trained with."
        )
    return Origin(
        lambda: load_export(location, CPU, torch.float32).model,
        has_ctc_head,
        export.training.get("decoder"),
        _layer_names(export.model),
        export.seen,
    )


def _layer_names(model: SpeechLM) -> set[str]:
    """What LoRA can adapt: the last part of the name of each layer with a matrix."""
    weights = model.decoder.body.named_parameters()
    return {name.split(".")[-2] for name, weight in weights if weight.ndim == 2 and "." in name}


def _sample_features(corpus: Corpus, listen: Listener) -> np.ndarray:
    reader = Reader(corpus.index)
    clips = (corpus.clip(reader[row][1]) for row in corpus.training[:: len(corpus.training) // CALIBRATION_CLIPS + 1])
    heard = (clip if isinstance(clip, Frames) else listen([clip])[0] for clip in clips)
    return np.concatenate([frames.features for frames in heard if frames.features is not None])
