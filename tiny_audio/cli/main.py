"""The `tiny-audio` command. It imports only the subcommand that was asked for."""

import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tiny_audio.errors import UserError

COMMANDS = {
    "prepare": "turn a speech corpus into shards: source=PATH frontend=NAME output_dir=DIR",
    "inspect": "describe shards and list their bad rows: SHARDS",
    "train": "train a recogniser: [experiment=NAME] [data.path=SHARDS] [output_dir=DIR]",
    "evaluate": "decode and score a data set: [data=NAME] [data.path=PATH] [model=M] [baseline=RUN]",
    "transcribe": "transcribe recordings: FILE... --model M [--format txt|json|srt|vtt]",
    "score": "score transcripts against references: REF HYP [--baseline HYP]",
}
USAGE = "\n".join(
    ["usage: tiny-audio COMMAND [ARGUMENTS]; tiny-audio COMMAND --help", ""]
    + [f"  {name:<11}{summary}" for name, summary in COMMANDS.items()]
)


def main(argv: Sequence[str] | None = None) -> None:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return
    if command not in COMMANDS:
        sys.exit(f"error: unknown command {command!r}\n{USAGE}")
    _quieten_libraries()
    with plain_errors():
        importlib.import_module(f"tiny_audio.cli.{command}").main(arguments)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with one line for what the user can put right: bad input, a missing file, a full disk."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _quieten_libraries() -> None:
    """Leave standard error to our own messages, which go through the `tiny_audio` logger."""
    quiet = {
        "TRANSFORMERS_VERBOSITY": "error",
        "DATASETS_VERBOSITY": "error",
        "HF_HUB_VERBOSITY": "error",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "WANDB_QUIET": "true",
    }
    for name, value in quiet.items():
        os.environ.setdefault(name, value)
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    logger = logging.getLogger("tiny_audio")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
