"""Training text, made consistent across sources."""

import unicodedata

import regex

from tiny_audio.errors import UserError
from tiny_audio.languages import strip_tags

STYLES = ("plain", "verbatim")
TAG = regex.compile(r"(</?[a-z]{2,3}>)")
# Marks that are spoken, or change what a word or number says, stay: don't, 3.5, 10:30, 50%, $5.
SILENT = regex.compile(r"(?!(?<=\w)'(?=\w)|(?<=\d)[.,:/](?=\d)|[%&+\p{Sc}])[\p{P}\p{S}]")


def training_text(text: str, style: str, keep_tags: bool) -> str:
    """`plain` is lower case without punctuation, in any script: vowel signs and other combining marks are letters."""
    if style not in STYLES:
        raise UserError(f"data.text={style} is not one of {', '.join(STYLES)}.")
    text = unicodedata.normalize("NFC", text if keep_tags else strip_tags(text))
    if style == "plain":
        parts = TAG.split(text.lower().replace("’", "'"))
        parts[::2] = (SILENT.sub(" ", part) for part in parts[::2])
        text = regex.sub(r"\s+(?=</)|(?<=<([a-z]{2,3})>)\s+(?=.*</\1>)", "", "".join(parts))
    return " ".join(text.split())
