"""`tiny-audio transcribe`."""

import argparse
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path

from tqdm import tqdm

from tiny_audio.errors import UserError
from tiny_audio.files import atomic
from tiny_audio.inference.transcriber import LEAD_IN_S, End, Job, Transcriber, as_recording
from tiny_audio.inference.transcript import FORMATS, Segment, Transcript, render

logger = logging.getLogger(__name__)


def main(arguments: list[str]) -> None:
    options = _parser().parse_intermixed_args(arguments)
    targets = _targets(options.files, options.output_dir, options.format)
    from tiny_audio.inference.recognizers import find_model, load_recognizer

    recognizer = load_recognizer(find_model(options.model), options.device, options.precision, mode=options.mode)
    transcriber = Transcriber(recognizer, lead_in_s=options.lead_in)
    jobs = (Job(name, as_recording(name), options.language) for name in options.files)
    events = chain.from_iterable(transcriber.batches(jobs, word_times=options.format != "txt"))
    # On a terminal the text itself shows progress.
    events = tqdm(events, unit=" chunks", leave=False, disable=None if targets or not sys.stdout.isatty() else True)
    failures = 0
    for job, own_events in groupby(events, lambda pair: pair[0]):
        pieces = _pieces(job.name, (event for _, event in own_events), options.format)
        try:
            if targets:
                with atomic(targets[job.name]) as scratch, scratch.open("w", encoding="utf-8") as file:
                    file.writelines(pieces)
            else:
                _print(pieces, _label(job.name, options.format) if len(options.files) > 1 else "")
        except _Unreadable as error:
            logger.error("error: %s", error)
            failures += 1
    if failures:
        sys.exit(f"error: {failures} of {len(options.files)} files could not be transcribed.")


class _Unreadable(Exception):
    """One file's fault, which does not stop the others."""


def _pieces(name: str, events: Iterable[Segment | End], format_name: str) -> Iterator[str]:
    def segments() -> Iterator[Segment]:
        for event in events:
            if isinstance(event, Segment):
                if event.runaway:
                    logger.warning("%s: stopped a repetition loop in the chunk at %.1f s", name, event.start_s)
                yield event
            elif event.error:
                raise _Unreadable(event.error)

    if format_name == "json":
        yield json.dumps({"file": name, **Transcript(tuple(segments())).to_dict()}, ensure_ascii=False) + "\n"
    else:
        yield from render(segments(), format_name)


def _print(pieces: Iterable[str], label: str) -> None:
    piece = "\n"
    try:
        for piece in pieces:
            print(label + piece, end="", flush=True)
            label = ""
    finally:
        if not piece.endswith("\n"):
            print()


def _label(name: str, format_name: str) -> str:
    return {"txt": f"{name}\t", "json": ""}.get(format_name, f"==> {name} <==\n")


def _targets(files: list[str], folder: Path | None, format_name: str) -> dict[str, Path]:
    if folder is None:
        return {}
    owners: dict[Path, str] = {}
    for name in files:
        target = folder / f"{Path(name).stem}.{format_name}"
        if target.exists():
            raise UserError(f"{target} exists and is never overwritten. Remove it, or choose another --output-dir.")
        if owners.setdefault(target, name) != name:
            raise UserError(f"{owners[target]} and {name} would both be written to {target}. Transcribe them apart.")
    return {name: target for target, name in owners.items()}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tiny-audio transcribe", description="Transcribe recordings of any length.")
    parser.add_argument("files", nargs="+", metavar="FILE", help="audio or video")
    parser.add_argument("--model", required=True, help="an export, a training run, a hub id or a transformers model")
    parser.add_argument("--format", choices=FORMATS, default="txt")
    parser.add_argument("--output-dir", type=Path, help="write one file for each recording here, and print nothing")
    parser.add_argument("--mode", help="search, greedy or ctc (default: the export's own)")
    parser.add_argument("--language", help="for models that are told the language, such as Whisper")
    parser.add_argument("--lead-in", type=float, default=LEAD_IN_S, metavar="SECONDS", help="default: %(default)s")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--precision", default="auto", help="auto, bf16 or fp32")
    return parser
