"""Loading one part of a transformers checkpoint: safetensors only, and never the checkpoint's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers.utils import logging as transformers_logging

from tiny_audio.errors import UserError


@contextmanager
def reading(folder: Path, what: str) -> Iterator[None]:
    """Silence transformers, which would list every weight that we leave behind, and shorten its errors."""
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{folder} is not a {what} checkpoint in safetensors ({cause}). Check frontend.model."
        ) from None
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()


def load_weights(model_class: Any, folder: Path, **options: Any) -> Any:
    """`from_pretrained`, except that weights absent from the files are an error rather than left random."""
    model, report = model_class.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True, **options
    )
    # wav2vec2's mask vector serves only in pre-training, and fine-tuned checkpoints leave it out.
    if missing := sorted(set(report["missing_keys"]) - {"masked_spec_embed"}):
        raise ValueError(f"it lacks {missing[0]}")
    return model.requires_grad_(False)
