"""Train and evaluate small speech-LLM recognisers."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiny_audio.inference.transcriber import Transcriber


def load(model: str | os.PathLike[str], device: str = "auto", precision: str = "auto", **decoding: Any) -> Transcriber:
    """A transcriber for an export, a training run, a hub id or a transformers recogniser.

    `decoding` overrides the export's own options, as in `mode="ctc"`.
    """
    # Imported here, so that commands which need no model start at once.
    from tiny_audio.inference.recognizers import find_model, load_recognizer
    from tiny_audio.inference.transcriber import Transcriber

    return Transcriber(load_recognizer(find_model(os.fspath(model)), device, precision, **decoding))
