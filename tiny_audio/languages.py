"""Language codes, and the tags that mark languages inside code-switched text."""

import re
from functools import cache

import langcodes

_NAMES = {"english": "en", "hindi": "hi", "gujarati": "gu"}
_TAG = re.compile(r"</?([a-z]{2,3})>")


@cache
def canonical(code: str | None) -> str | None:
    """The shortest code of a language, without region or script: `eng`, `en-US` and `en_us` are all `en`."""
    primary = re.search(r"[^\W\d_]+", (code or "").lower())
    if primary is None:
        return None
    try:
        return langcodes.Language.get(primary[0]).prefer_macrolanguage().language
    except ValueError:
        return _NAMES.get(primary[0], primary[0])


def strip_tags(text: str) -> str:
    """`<en>one</en> <hi>दो</hi>` -> `one दो`. Markers such as `<unk>`, which are never closed, stay."""

    def replace(tag: re.Match[str]) -> str:
        is_language = len(canonical(tag[1]) or "") == 2 or f"</{tag[1]}>" in text
        return " " if is_language else tag[0]

    return " ".join(_TAG.sub(replace, text).split())
