"""Reading transcripts (JSON Lines, tables, Kaldi text, sclite trn) and matching them by id."""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from tiny_audio.columns import SYNONYMS, column_key
from tiny_audio.errors import UserError

HYPOTHESES = "hypotheses.jsonl"
MAX_TEXT_CHARS = 500_000
"""About nine hours of speech in one row. Aligning takes time that grows with the square of the length."""

Lines = list[tuple[int, str]]
Records = Iterator[tuple[int, dict[str, Any]]]

_TEXTS = ("reference", "hypothesis", "text")
_LABELS = ("id", "language", "speaker", "recording", "source", "error")
_NUMBERS = ("duration_s", "decode_s", "runaways")
_ALIASES = {name: role for role, names in SYNONYMS.items() for name in names.split()}
_ALIASES |= dict.fromkeys(SYNONYMS["duration"].split(), "duration_s")
_ALIASES |= {"reference": "reference", "ref": "reference", "hyp": "hypothesis", "pred_text": "hypothesis"}
_TRN = re.compile(r"(.*\s)?\(([^\s()]+)\)\s*")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    reference: str | None = None
    hypothesis: str | None = None
    text: str | None = None
    """A reference or a hypothesis, according to the file's place in the command."""
    language: str | None = None
    speaker: str | None = None
    recording: str | None = None
    source: str | None = None
    error: str | None = None
    duration_s: float | None = None
    decode_s: float | None = None
    runaways: float | None = None


@dataclass(frozen=True)
class Transcripts:
    name: str
    rows: dict[str, Row]
    run: dict[str, Any] = field(default_factory=dict)
    """What an evaluation recorded about the model and data."""

    def has(self, role: str) -> bool:
        return any(getattr(row, role) is not None for row in self.rows.values())

    def texts(self, role: str, ids: list[str]) -> list[str]:
        """The rows' references or hypotheses. A failed decode is an empty hypothesis."""
        key = role if self.has(role) else "text"
        texts = ["" if role == "hypothesis" and self.rows[id].error else getattr(self.rows[id], key) for id in ids]
        if None in texts:
            raise UserError(f'{self.name}: {ids[texts.index(None)]!r} has no "{role}". Give it one, even if empty.')
        return texts

    def require_same_rows(self, other: Transcripts) -> None:
        """A comparison is made on the whole set and on one set of references, or not at all."""
        for whole, part in ((self, other), (other, self)):
            if missing := [id for id in whole.rows if id not in part.rows]:
                raise UserError(
                    f"{part.name} lacks {len(missing):,} of the {len(whole.rows):,} ids in {whole.name}: "
                    f"{_some(missing)}. Both need the same ids; an id with no text is an empty transcript."
                )
        if other is not self and other.has("reference"):
            ids = list(self.rows)
            pairs = zip(ids, self.texts("reference", ids), other.texts("reference", ids), strict=True)
            if changed := [id for id, ours, theirs in pairs if ours.split() != theirs.split()]:
                raise UserError(
                    f"{other.name} has other references than {self.name} for {_some(changed)}. "
                    "Evaluate every system on the same data."
                )


def read_transcripts(path: Path) -> Transcripts:
    """A file in any of the formats, or an evaluation's folder."""
    file = path / HYPOTHESES if path.is_dir() else path
    report, run = file.with_name("report.json"), {}
    if file.name == HYPOTHESES and report.is_file():
        try:
            run = dict(json.loads(report.read_bytes()).get("run", {}))
        except ValueError, AttributeError, TypeError:
            raise UserError(f"{report} is damaged. Delete it: the scores need only {HYPOTHESES}.") from None
    return Transcripts(str(path), read_rows(file), run)


def read_rows(path: Path) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for number, record in _records(path):
        try:
            row = _row(record)
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
        if rows.setdefault(row.id, row) is not row:
            raise UserError(f"{path}, line {number}: the id {row.id!r} is repeated. Give each row its own id.")
    if not rows:
        raise UserError(f"{path} holds no transcripts. Give a file with an id and a text on each line.")
    return rows


def _some(ids: list[str]) -> str:
    return ", ".join(repr(id[:80]) for id in ids[:3]) + (", ..." if len(ids) > 3 else "")


@lru_cache(maxsize=256)
def _field_names(names: tuple[str, ...]) -> list[str]:
    """Of several names for one field, its own is used, or else the first in `SYNONYMS`. The rest become blank."""
    keys = list(map(column_key, names))
    fields = [_ALIASES.get(key, key) for key in keys]
    winners = {field: key for key, field in reversed(_ALIASES.items()) if key in keys} | {
        key: key for key, field in zip(keys, fields, strict=True) if key == field
    }
    return [field if winners[field] == key else "" for key, field in zip(keys, fields, strict=True)]


def _row(record: dict[str, Any]) -> Row:
    values: dict[str, Any] = {}
    for key, value in record.items():
        if value is None or value is False:
            continue
        if key in _TEXTS:
            if not isinstance(value, str) or len(value) > MAX_TEXT_CHARS:
                raise ValueError(f'"{key}" must be a string of at most {MAX_TEXT_CHARS:,} characters.')
            values[key] = value
        elif key in _LABELS:
            values[key] = str(value).strip() or None
        elif key in _NUMBERS and value != "":
            values[key] = _number(key, value)
    if not values.get("id"):
        raise ValueError('the row has no "id". Rows are matched by id, so give each one.')
    return Row(**values)


def _number(key: str, value: Any) -> float:
    try:
        if 0 <= float(value) < math.inf:
            return float(value)
    except ValueError, TypeError, OverflowError:
        pass
    raise ValueError(f'"{key}" is {value!r}. Write a number from zero up, such as 2.5.')


def _records(path: Path) -> Records:
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = [(number, line.rstrip("\n")) for number, line in enumerate(file, 1) if line.strip(" \t\n,;\xa0")]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Give a transcript file or an evaluation's folder.") from None
    if not lines:
        return iter(())
    if path.suffix.lower() in (".jsonl", ".json") or re.match(r'\s*\{\s*"', lines[0][1]):
        return _json_lines(path, lines)
    sample = [line for _, line in lines[:100]]
    separator = _separator(sample)
    looks_like_trn = separator != "\t" and sum(bool(_TRN.fullmatch(line)) for line in sample) > 0.9 * len(sample)
    if path.suffix.lower() == ".trn" or looks_like_trn:
        return _trn(path, lines)
    return _table(path, lines, separator)


def _separator(lines: list[str]) -> str:
    """What follows the id on most lines. Only a table with tabs can have ids with spaces or commas in them."""
    after_id = (re.search(r"[,;| ]", line.strip()) for line in lines if "\t" not in line)
    votes = Counter({"\t": sum("\t" in line for line in lines)})
    votes.update(found[0] for found in after_id if found)
    return votes.most_common(1)[0][0]


def _json_lines(path: Path, lines: Lines) -> Records:
    for number, line in lines:
        try:
            found = json.loads(line)
            record = dict(zip(_field_names(tuple(found.keys())), found.values(), strict=True))
        except ValueError, AttributeError, RecursionError:
            raise UserError(f"{path}, line {number} is not a JSON object. Put one whole object on each line.") from None
        yield number, record


def _trn(path: Path, lines: Lines) -> Records:
    for number, line in lines:
        if not (found := _TRN.fullmatch(line)):
            raise UserError(f"{path}, line {number} has no id. In a trn file, each line is `the words (id)`.")
        yield number, {"id": found[2], "text": found[1] or ""}


def _cells(path: Path, lines: Lines, separator: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in lines:
        if separator == " ":
            yield number, line.split(maxsplit=1) or [""]
        elif separator == "\t":
            # Most TSV is written without quoting, so a quote is syntax only when it encloses the whole cell.
            cells = [(cell, _QUOTED.fullmatch(cell)) for cell in line.split("\t")]
            yield number, [quoted[1].replace('""', '"') if quoted else cell for cell, quoted in cells]
        else:
            try:
                yield number, next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise UserError(f"{path}, line {number}: {error}. Use tabs or JSON Lines.") from None


def _table(path: Path, lines: Lines, separator: str) -> Records:
    """Id and text, or any columns under a header. What stands above a header is a title."""
    rows = list(_cells(path, lines, separator))
    columns = ["id", "text"]
    for index, (_, cells) in enumerate(rows[:5]):
        names = _field_names(tuple(cells))
        if "id" in names and any(name in _TEXTS for name in names):
            columns, rows = names, rows[index + 1 :]
            break
    for number, cells in rows:
        if any(map(str.strip, cells[len(columns) :])) or (len(cells) == 1 and len(cells[0].split()) > 1):
            raise UserError(
                f"{path}, line {number} does not have the columns {', '.join(columns)}, separated by {separator!r}. "
                "Mend or remove the line, or name the columns in a header row."
            )
        yield number, dict(zip(columns, cells + [""] * len(columns), strict=False))
