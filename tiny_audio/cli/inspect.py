"""`tiny-audio inspect`: what shards hold, and their bad rows."""

import argparse
from pathlib import Path

from tiny_audio.errors import UserError

SHOWN_PROBLEMS = 20


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("tiny-audio inspect", description="Describe shards. Exits with 1 if any is bad.")
    parser.add_argument("shards", nargs="+", help="a folder, a Parquet file or a hub data set")
    parser.add_argument("--all", action="store_true", help=f"list every bad row, not the first {SHOWN_PROBLEMS}")
    options = parser.parse_args(arguments)

    from tiny_audio.corpus.survey import format_survey, survey
    from tiny_audio.data.shards import find_shards, require_finished

    found = survey([file for location in options.shards for file in find_shards(location, unfinished=True)])
    print(format_survey(found, None if options.all else SHOWN_PROBLEMS))
    for location in options.shards:
        require_finished(Path(location))
    if found.problems:
        more = " --all lists them all." if len(found.problems) > SHOWN_PROBLEMS and not options.all else ""
        raise UserError(f"Found {len(found.problems):,} bad rows or files. Copy or prepare those shards again.{more}")
