"""What corpora call their columns, and the utterance that a row describes."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tiny_audio.errors import UserError
from tiny_audio.records import Utterance

Row = Mapping[str, Any]
Columns = Mapping[str, str | None]
"""The column that plays each role. The user's None says that no column does."""

# The first name that a source has wins.
SYNONYMS = {
    "id": "id utt_id utterance_id uttid utt segment_id clip_id audio_id key",
    "audio": "audio_filepath audio audio_path audio_file wav wav_path wav_filename path filepath file_path "
    "file_name filename file",
    "text": "text transcript transcription sentence normalized_text txt reference",
    "language": "language lang locale",
    "speaker": "speaker speaker_id spk spk_id client_id",
    "gender": "gender sex",
    "split": "split",
    "source": "dataset ds corpus source",
    "recording": "recording recording_id meeting_id",
    "duration": "duration duration_s dur audio_length_s",
    "offset": "offset start start_s start_time",
    "end": "end end_s end_time",
}


def match_columns(names: Iterable[str], chosen: Columns) -> dict[str, str]:
    """The name that plays each role, whatever its case and spacing. Roles that none plays are left out."""
    by_key = {column_key(name): name for name in names}
    matched = {}
    for role, synonyms in SYNONYMS.items():
        candidates = [column_key(chosen[role] or "")] if role in chosen else synonyms.split()
        found = [by_key[candidate] for candidate in candidates if candidate and candidate in by_key]
        if found:
            matched[role] = found[0]
    return matched


def require_columns(names: Iterable[str], chosen: Columns, where: str) -> dict[str, str]:
    names = list(names)
    matched = match_columns(names, chosen)
    for role in ("audio", "text", *(role for role in chosen if chosen[role])):
        if role not in matched:
            wanted = repr(chosen[role]) if chosen.get(role) else f"for the {role}"
            raise UserError(
                f"{where} has no column {wanted} among {', '.join(names)[:200]!r}. "
                f"Name the right one with +columns.{role}=NAME (+data.columns.{role}=NAME to evaluate)."
            )
    return matched


def read_utterance(fields: Row, fallback_id: str) -> Utterance:
    """`fields` is a row keyed by role."""
    labels = ("language", "speaker", "gender", "split", "source", "recording")
    return Utterance(
        id=label(fields.get("id")) or fallback_id,
        text=label(fields.get("text")) or "",
        duration_s=seconds(fields.get("duration")),
        **{role: label(fields.get(role)) for role in labels},  # type: ignore[arg-type]
    )


def label(value: object) -> str | None:
    # pandas writes a missing value as NaN, the one value that differs from itself.
    return None if value is None or value != value else str(value).strip() or None


def seconds(value: object) -> float | None:
    """None unless `value` is a time in seconds, with a decimal point or comma."""
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())
