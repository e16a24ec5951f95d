"""Local folders for things that may live on the Hugging Face hub."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from urllib.parse import quote

from tiny_audio.errors import UserError

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
TIMEOUT_S = 10
LONGEST_WAIT_S = 86_400
# For `from_pretrained` on a folder. By default it also downloads kernels from the hub, and runs them.
WEIGHTS_ONLY = {"use_safetensors": True, "trust_remote_code": False, "use_kernels": False, "local_files_only": True}

logger = logging.getLogger(__name__)


def fetch(name: str, patterns: Sequence[str], repo_type: str = "model") -> Path:
    """The folder `name`, or a local copy of the hub repository's files that match `patterns`."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    _require_hub_id(name)
    from huggingface_hub import constants, errors, hf_hub_download, snapshot_download

    # The cache comes first: a start then needs no network, and a sweep's trials all get the same revision.
    unfinished = Path(constants.HF_HUB_CACHE, ".locks", "tiny_audio", quote(f"{repo_type}/{name}/{patterns[-1]}", ""))
    with suppress(errors.LocalEntryNotFoundError):
        folder = Path(snapshot_download(name, repo_type=repo_type, allow_patterns=[*patterns], local_files_only=True))
        if any(folder.glob(patterns[-1])) and not unfinished.exists():
            return folder
    files = [file for file in reachable(name, repo_type) if any(fnmatch(file, pattern) for pattern in patterns)]
    if not files:
        raise UserError(f"{name} on the hub has no file like {' or '.join(patterns)}. Check the name.")
    logger.info("Downloading %s", name)
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    unfinished.touch()
    # File by file, as transformers does: some mirrors lack the listing that a whole snapshot needs.
    download = partial(hf_hub_download, name, repo_type=repo_type)
    try:
        folder = Path(download(files[0])).parents[files[0].count("/")]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(partial(download, revision=folder.name), files[1:]))
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise _explain(name, error.__cause__ if isinstance(error, FileNotFoundError) else error) from None
    unfinished.unlink(missing_ok=True)
    return folder


def fetch_model(name: str) -> Path:
    """A transformers checkpoint's configuration, tokenizer and safetensors weights."""
    return fetch(name, ["*.json", "*.txt", "*.jinja", "*.model", "model*.safetensors"])


def reachable(name: str, repo_type: str = "model") -> list[str]:
    """The repository's files. Asks once, with a time limit: the hub's client would retry for minutes."""
    _require_hub_id(name)
    from huggingface_hub import HfApi, constants

    # Every download starts here. People set these huge to mean no limit, and httpcore2 2.19 overflows past 24 days.
    for setting in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, setting, min(getattr(constants, setting), LONGEST_WAIT_S))
    try:
        found = HfApi().repo_info(name, repo_type=repo_type, timeout=TIMEOUT_S)
    except Exception as error:  # The client's transport errors share no base class with its own.
        raise _explain(name, error) from None
    return [file.rfilename for file in found.siblings or []]  # type: ignore[union-attr]


def _require_hub_id(name: str) -> None:
    if not HUB_ID.fullmatch(name) or Path(name).parent.is_dir():
        raise UserError(f"{name} is not a folder, nor a hub id of the form owner/name.")


def _explain(name: str, error: BaseException | None) -> UserError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        cause = f"the hub refused access (HTTP {status}): it is gated, private, misspelt or blocked on this network"
        remedy = "Accept its terms on its hub page and run `hf auth login`"
    elif status == 404:
        cause, remedy = "there is no such folder, and the hub does not have it (HTTP 404)", "Check the spelling"
    else:
        cause = f"the hub cannot be reached ({f'HTTP {status}' if status else type(error).__name__})"
        remedy = "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE"
    return UserError(f"Cannot get {name}: {cause}. {remedy}, or give the path of a local copy instead.")
