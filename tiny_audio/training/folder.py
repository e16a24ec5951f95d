"""A run's folder: whose it is, and whether this run may write to it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from tiny_audio.errors import UserError
from tiny_audio.files import atomic

CONFIG = "config.yaml"
# Settings that do not define the experiment, and so may change when it resumes.
INCIDENTAL = ("output_dir", "resume", "wandb", "trainer")


def recipe_hash(config: Mapping[str, Any]) -> str:
    """The same for runs that differ only by seed."""
    recipe = {key: value for key, value in config.items() if key not in (*INCIDENTAL, "seed")}
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:12]


def check_folder(folder: Path, config: Mapping[str, Any]) -> None:
    """Refuse a folder with anything in it, unless it is this same run's and `resume` is set."""
    if not folder.exists() or not any(not path.name.startswith(".") for path in folder.iterdir()):
        return
    if not (folder / CONFIG).is_file() or not config["resume"]:
        remedy = ", or resume=true to continue that run" * (folder / CONFIG).is_file()
        raise UserError(f"{folder} is not empty. Choose another output_dir{remedy}.")
    earlier, now = _flat(yaml.safe_load((folder / CONFIG).read_bytes())), _flat(config)
    for key, value in earlier.items():
        if (key.split(".")[0] not in INCIDENTAL or key == "trainer.max_steps") and now.get(key) != value:
            raise UserError(f"{folder} was started with {key}={value}, not {now.get(key)}. Resume with its settings.")


@contextmanager
def claim_folder(folder: Path, config: Mapping[str, Any], shards: str) -> Iterator[None]:
    """Keep other runs out, and record the resolved config and the fingerprint of the `shards`."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another run is writing to {folder}. Wait for it, or choose another output_dir.") from None
    with lock:
        check_folder(folder, config)
        if (stored := folder / ".shards").exists() and (folder / CONFIG).exists() and stored.read_text() != shards:
            raise UserError(f"The shards have changed since {folder} was started. Restore them, or start a new run.")
        with atomic(stored) as scratch:
            scratch.write_text(shards)
        with atomic(folder / CONFIG) as scratch:
            scratch.write_text(yaml.safe_dump(dict(config), allow_unicode=True, sort_keys=False), encoding="utf-8")
        yield


def _flat(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
