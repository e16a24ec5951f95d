"""Where metrics go: CSV always, and Weights & Biases only for those who have set it up."""

import netrc
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from tiny_audio.errors import UserError
from tiny_audio.files import atomic


def wandb_enabled(setting: str | bool = "auto") -> bool:
    """Whether to log to W&B. It never prompts for a login.

    `auto` needs a sign meant for this run (WANDB_PROJECT, WANDB_MODE or a sweep): a key left by some other project
    is no reason to upload transcripts.
    """
    mode = os.environ.get("WANDB_MODE", "")
    if setting not in ("auto", True, False):
        raise UserError(f"wandb={setting} is not one of auto, true and false.")
    asked = mode or "WANDB_PROJECT" in os.environ or "WANDB_SWEEP_ID" in os.environ
    if setting is False or mode == "disabled" or (setting == "auto" and not asked):
        return False
    if mode in ("offline", "dryrun") or _logged_in():
        return True
    if setting is True:
        raise UserError("wandb=true needs a login. Run `wandb login`, or set WANDB_API_KEY or WANDB_MODE=offline.")
    return False


def _logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except OSError, netrc.NetrcParseError:
        return False


@contextmanager
def training_loggers(folder: Path, config: dict[str, Any], use_wandb: bool) -> Iterator[list[Any]]:
    """CSV always. The W&B run's id is kept in the folder, so that a resumed run continues it."""
    from lightning.pytorch.loggers import CSVLogger, WandbLogger

    csv = CSVLogger(folder, name="logs")
    if not use_wandb:
        yield [csv]
        return
    if not (stored := folder / "wandb_run_id").exists():
        with atomic(stored) as scratch:
            scratch.write_text(os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6))
    project = os.environ.get("WANDB_PROJECT", "tiny_audio")
    tracker = WandbLogger(folder.name, folder, id=stored.read_text(), project=project, resume="allow", config=config)
    with tracker.experiment:
        yield [csv, tracker]
