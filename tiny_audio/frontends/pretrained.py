"""Loading one part of a transformers checkpoint: safetensors only, and never the checkpoint's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers.utils import logging as transformers_logging

from tiny_audio import hub
from tiny_audio.errors import UserError


@contextmanager
def checkpoint(model: str, kind: str) -> Iterator[Path]:
    """The folder of `model`, with errors made short and transformers, which lists every unused weight, silenced."""
    folder = hub.fetch_model(model)
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    if bars:
        transformers_logging.disable_progress_bar()
    try:
        yield folder
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{model} is not a {kind} checkpoint in safetensors ({cause}). Check frontend.model.") from None
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()


def load_config(folder: Path, *model_types: str) -> Any:
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type not in model_types:
        raise ValueError(f"its type is {config.model_type}")
    return config


def load_weights(model_class: Any, folder: Path, config: Any, **options: Any) -> Any:
    """`from_pretrained`, except that weights absent from the files are an error rather than left random."""
    model, report = model_class.from_pretrained(
        folder, config=config, output_loading_info=True, **hub.WEIGHTS_ONLY, **options
    )
    # wav2vec2's mask vector serves only in pre-training, and fine-tuned checkpoints leave it out.
    if missing := sorted(set(report["missing_keys"]) - {"masked_spec_embed"}):
        raise ValueError(f"it lacks {missing[0]}")
    return model.requires_grad_(False)
