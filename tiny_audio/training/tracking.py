"""Weights & Biases, only for those who have set it up."""

import netrc
import os
from urllib.parse import urlparse

from tiny_audio.errors import UserError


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
    except (OSError, netrc.NetrcParseError):
        return False
