"""Local folders for things that may live on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path


def fetch(name: str, patterns: Sequence[str], repo_type: str = "model") -> Path:
    """The folder `name`, or a local copy of the hub repository's files that match `patterns`."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, repo_type=repo_type, allow_patterns=list(patterns)))


def fetch_model(name: str) -> Path:
    """A transformers checkpoint's configuration, tokenizer and safetensors weights."""
    return fetch(name, ["*.json", "*.txt", "*.jinja", "*.model", "model*.safetensors"])
