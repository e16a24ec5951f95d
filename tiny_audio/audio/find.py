"""Finding audio files in folders."""

import os
from collections.abc import Iterator
from pathlib import Path

AUDIO_SUFFIXES = "wav flac mp3 ogg oga opus m4a aac wma aif aiff sph amr mka mp4 mkv mov webm avi"


def is_audio(name: str) -> bool:
    return Path(name).suffix[1:].lower() in AUDIO_SUFFIXES.split()


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under `root`, linked ones too, with its files' names: sorted, and with nothing hidden."""
    visited = set()
    for folder, children, names in os.walk(root, followlinks=True):
        visited.add(Path(folder).resolve())
        children[:] = sorted(
            name for name in children if name[0] != "." and Path(folder, name).resolve() not in visited
        )
        yield Path(folder), sorted(name for name in names if name[0] != ".")


def first_file(*places: Path) -> Path:
    """The first of `places` that is a file, or else the first."""
    return next(filter(os.path.isfile, places), places[0])
