"""Running a command under Hydra."""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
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

OmegaConf.register_new_resolver("demo", lambda name: str(PACKAGE / "demo" / name), replace=True)


def run(name: str, task: Callable[[Config], None], arguments: Sequence[str]) -> None:
    """Call `task` with `conf/<name>.yaml` as plain data, once or for each trial of `--multirun`."""

    def call(config: DictConfig) -> None:
        with plain_errors():
            task(resolve(config))

    argv, sys.argv = sys.argv, [sys.argv[0], *map(_quoted, arguments)]
    try:
        hydra.main(str(CONF), name, version_base="1.3")(call)()
    finally:
        sys.argv = argv


def resolve(config: DictConfig) -> Config:
    try:
        return cast(Config, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise UserError(f"{str(error).splitlines()[0]}. Set it with {error.full_key}=...") from None


def output_dir(chosen: str | None, command: str) -> Path:
    """The folder that the user chose, or a new one under `outputs/` that no parallel run shares."""
    if chosen is not None:
        return Path(str(chosen)).expanduser()
    OUTPUTS.mkdir(exist_ok=True)
    prefix = f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-"
    return OUTPUTS / Path(tempfile.mkdtemp(prefix=prefix, dir=OUTPUTS)).name


def _quoted(argument: str) -> str:
    """Quote a value that Hydra's grammar rejects, such as a path with Hindi letters or brackets."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    try:
        OverridesParser.create().parse_override(argument)
    except HydraException:
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return argument
