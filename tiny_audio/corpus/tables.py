"""Rows of JSON Lines, CSV and TSV files, as programs and spreadsheets save them."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tiny_audio.columns import Columns, Row, match_columns, require_columns
from tiny_audio.errors import UserError

SEPARATORS = "\t,;|"
HEADER_WITHIN_LINES = 20
MAX_LINE_CHARS = 10_000_000
QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Every line with its number, from 1."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), ""), 1):
                if len(line) == MAX_LINE_CHARS:
                    raise UserError(
                        f"{path} line {number} is over {MAX_LINE_CHARS:,} characters. Give one clip a line."
                    )
                yield number, line
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None


def json_rows(path: Path) -> Iterator[tuple[int, Row]]:
    for number, line in text_lines(path):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except ValueError as error:
            raise UserError(f"{path} line {number} is not JSON ({error}). Give one whole object a line.") from None
        if not isinstance(row, dict):
            raise UserError(f"{path} line {number} is not a JSON object. Give one object a line, with no list around.")
        yield number, row


def table_rows(path: Path, chosen: Columns) -> Iterator[tuple[int, Row]]:
    """The rows under the first line that names an audio and a text column. Every value stays a string."""
    header_line, separator, header = _find_header(path, chosen)
    matched = require_columns(header, chosen, str(path))
    for name in matched.values():
        if header.count(name) > 1:
            raise UserError(f"{path} has two columns named {name!r}. Rename or delete one.")
    needed = 1 + max(header.index(matched[role]) for role in ("audio", "text"))
    width = 1 + max(index for index, name in enumerate(header) if name)
    lines = islice(text_lines(path), header_line - 1, None)
    rows = _tab_cells(lines) if separator == "\t" else _csv_cells(lines, separator, path)
    for number, cells in rows:
        if not "".join(cells).strip() or [cell.strip() for cell in cells] == header:
            continue
        broken_by_line_end = len(cells) < width and cells[-1].startswith('"') and cells[-1].count('"') % 2
        if len(cells) < needed or broken_by_line_end or "".join(cells[width:]).strip():
            raise UserError(
                f"{path} line {number} has {len(cells)} cells under a header of {width}. "
                f"Give one clip a row, and no {separator!r} or line break inside a cell that is not quoted CSV."
            )
        yield number, dict(zip(header, cells, strict=False))


def _find_header(path: Path, chosen: Columns) -> tuple[int, str, list[str]]:
    """The likeliest header's line number, separator and names."""
    candidates = [
        (number, separator, [name.strip().strip("\"'").strip() for name in line.split(separator)])
        for number, line in islice(text_lines(path), HEADER_WITHIN_LINES)
        for separator in SEPARATORS
        if line.strip()
    ]
    if not candidates:
        raise UserError(f"{path} is empty. It needs a header that names an audio and a text column, then the clips.")
    return max(candidates, key=lambda candidate: len({"audio", "text"} & match_columns(candidate[2], chosen).keys()))


def _csv_cells(lines: Iterator[tuple[int, str]], separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    first, _ = next(lines)
    csv.field_size_limit(MAX_LINE_CHARS)
    reader = csv.reader((line for _, line in lines), delimiter=separator, strict=True, skipinitialspace=True)
    number = first + 1
    try:
        for cells in reader:
            # Two stray quotes make valid CSV out of the rows between them.
            if any(re.search(rf"\n.*\.\w{{3,4}}{re.escape(separator)}", cell) for cell in cells):
                raise csv.Error("a cell runs into the next row")
            yield number, cells
            number = first + 1 + reader.line_num
    except csv.Error as error:
        raise UserError(
            f'{path} line {number} has an unbalanced quote ({error}). Quote the cell, and double each " inside it.'
        ) from None


def _tab_cells(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
    """A row is one line, whatever its quotes: sentences open quotations that they never close."""
    _, header = next(lines)
    # Common Voice does not quote its cells, so a sentence keeps its quotes unless a spreadsheet doubled them.
    literal = "client_id" in header.lower() and '"' not in header

    def unquote(cell: str) -> str:
        quoted = QUOTED.fullmatch(cell)
        return quoted[1].replace('""', '"') if quoted and (not literal or '""' in quoted[1]) else cell

    for number, line in lines:
        yield number, [unquote(cell) for cell in line.rstrip("\n").split("\t")]
