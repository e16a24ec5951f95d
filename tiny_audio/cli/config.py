"""Running a command under Hydra."""

import atexit
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tiny_audio.cli.main import plain_errors
from tiny_audio.errors import UserError

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout has it beside it.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
OUTPUTS = Path("outputs")

Config = dict[str, Any]
# These take further keys, which their readers check.
OPEN_GROUPS = ("columns", "augment", "lr", "frontend")
KINDS: dict[type, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "a whole number, 0 or more"),
    float: ((int, float), "a number, 0 or more"),
}

OmegaConf.register_new_resolver("demo", lambda name: str(PACKAGE / "demo" / name), replace=True)


def run(name: str, task: Callable[[Config], None], arguments: Sequence[str]) -> None:
    """Call `task` with `conf/<name>.yaml` as plain data, once or for each trial of `--multirun`."""

    def call(config: DictConfig) -> None:
        sys.argv = list(argv)  # Lightning starts its other ranks with the command as it was typed.
        with plain_errors():
            hydra_config = HydraConfig.get()
            choices = [
                each for each in hydra_config.overrides.task if each.split("=")[0] in hydra_config.runtime.choices
            ]
            settings = resolve(config)
            _require_kinds(settings, OmegaConf.to_container(hydra.compose(name, choices), resolve=True))
            task(settings)

    argv, sys.argv = sys.argv, [sys.argv[0], *map(_quoted, arguments)]
    try:
        with patch("argparse.ArgumentParser._check_help"):  # It rejects one of Hydra 1.3's help texts, which is lazy.
            hydra.main(str(CONF), name, version_base="1.3")(call)()
    finally:
        sys.argv = argv


def resolve(config: DictConfig) -> Config:
    try:
        return cast(Config, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise UserError(f"{str(error).splitlines()[0]}. Set it with {error.full_key}=...") from None


def _require_kinds(value: Any, default: Any, key: str = "") -> None:
    """Where a default is a switch or a number, so must its override be; and not negative, unless the default is."""
    if isinstance(default, dict) and isinstance(value, dict):
        if (added := value.keys() - default.keys()) and not key.endswith(OPEN_GROUPS):
            raise UserError(f"{f'{key}.{min(added)}'.lstrip('.')} is not a setting. `--cfg job` lists them all.")
        for name in default.keys() & value.keys():
            _require_kinds(value[name], default[name], f"{key}.{name}".lstrip("."))
    elif type(default) in KINDS:
        types, wanted = KINDS[type(default)]
        if type(value) not in types or not (value >= 0 or default < 0):
            raise UserError(f"{key}={value} must be {wanted}.")


def output_dir(chosen: str | None, command: str) -> Path:
    """The folder that the user chose, or a new one under `outputs/` that no parallel run shares."""
    if chosen is not None:
        return Path(str(chosen)).expanduser()
    OUTPUTS.mkdir(exist_ok=True)
    prefix = f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-"
    folder = OUTPUTS / Path(tempfile.mkdtemp(prefix=prefix, dir=OUTPUTS)).name
    atexit.register(_remove_if_empty, folder.absolute())
    return folder


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _quoted(argument: str) -> str:
    """Quote a value that Hydra's grammar rejects, such as a path with Hindi letters or brackets."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    try:
        OverridesParser.create().parse_override(argument)
    except HydraException:
        listed = value.startswith("[") and value.endswith("]")
        items = (
            QuotedString(item, Quote.single).with_quotes() for item in (value[1:-1].split(",") if listed else [value])
        )
        return f"{key}=[{','.join(items)}]" if listed else f"{key}={next(items)}"
    return argument
