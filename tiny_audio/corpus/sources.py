"""One way in to every kind of corpus, for `prepare` and for evaluation."""

import hashlib
import heapq
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tiny_audio.audio.find import is_audio, walk
from tiny_audio.columns import SYNONYMS, Columns
from tiny_audio.corpus import folders, manifests, parquet, pcm
from tiny_audio.corpus.clips import Clip, broken_clip
from tiny_audio.errors import UserError
from tiny_audio.hub import HUB_ID
from tiny_audio.languages import canonical

LIBRISPEECH_CONFIGS = ("clean", "other")
MANIFEST_SUFFIXES = manifests.JSON_SUFFIXES + manifests.TABLE_SUFFIXES


@dataclass(frozen=True)
class Source:
    """Clips in a fixed order. Each iteration reads the corpus afresh, and holds only its ids."""

    paths: tuple[str, ...]
    name: str | None
    split: str | None
    files: str | None
    language: str | None
    columns: Columns
    limit: int | None
    seed: int

    def __iter__(self) -> Iterator[Clip]:
        clips = _mark_repeats(clip for path in self.paths for clip in self._labelled(path))
        return clips if self.limit is None else iter(_sample(clips, self.limit, self.seed))

    @property
    def streamed(self) -> bool:
        """The audio comes with the rows, so merely listing the clips reads all of it."""
        return any(_is_dataset(Path(path)) for path in self.paths)

    @property
    def token_folder(self) -> Path | None:
        """The corpus's folder, if every clip comes with its S3 tokens."""
        path = Path(self.paths[0])
        folder = path.parent if path.name in (pcm.META, pcm.SAMPLES) else path
        return folder if len(self.paths) == 1 and pcm.is_packed(folder) and pcm.has_tokens(folder) else None

    def _labelled(self, path: str) -> Iterator[Clip]:
        local = Path(path)
        corpus = local.parent.name if local.is_file() else local.name
        kept, other_splits = False, set()
        for clip in self._read(local):
            found = clip.utterance
            if found.split and not self._takes(found.split):
                other_splits.add(found.split)
                continue
            kept = True
            utterance = replace(
                found,
                text=" ".join(found.text.split()),
                language=canonical(found.language or self.language),
                split=found.split or self.split,
                source=found.source or corpus,
            )
            yield replace(clip, utterance=utterance)
        if other_splits and not kept:
            wanted = "-".join(filter(None, (self.split, self.name if self.name in LIBRISPEECH_CONFIGS else None)))
            raise UserError(f"{path} has no split {wanted!r}. Choose among {', '.join(sorted(other_splits))}.")
        if not kept:
            raise UserError(f"Found no clips in {path}. docs/data.md lists the layouts that are read.")

    def _takes(self, split: str) -> bool:
        """LibriSpeech's folders name the config in the split, as in `test-other`."""
        configs = set(split.split("-")[1:]).intersection(LIBRISPEECH_CONFIGS)
        other_config = self.name in LIBRISPEECH_CONFIGS and configs - {self.name}
        return not other_config and (not self.split or within_split(split, self.split))

    def _read(self, path: Path) -> Iterable[Clip]:
        folder = path if path.is_dir() else path.parent
        if _is_dataset(path):
            return parquet.read_dataset(path.as_posix(), self.name, self.split, self.files, self.columns)
        if pcm.is_packed(folder) and (path.is_dir() or path.name in (pcm.META, pcm.SAMPLES)):
            return pcm.read_packed(folder)
        if (folder / "wav.scp").is_file() and (path.is_dir() or path.name == "wav.scp"):
            return folders.read_kaldi(folder)
        if manifests.is_common_voice(folder) and (path.is_dir() or path.suffix in (".tsv", ".csv")):
            return manifests.read_common_voice(path, self.split, self.columns)
        if path.is_dir():
            return self._read_folder(path)
        if path.suffix.lower() not in MANIFEST_SUFFIXES:
            raise UserError(f"{path} is no manifest ({', '.join(MANIFEST_SUFFIXES)}). Give one, or a corpus's folder.")
        return manifests.read_manifest(path, self.columns)

    def _read_folder(self, folder: Path) -> Iterable[Clip]:
        entries = sorted(folder.iterdir())
        languages = [entry for entry in entries if manifests.is_common_voice(entry)]
        listings = [entry for entry in entries if entry.suffix.lower() in (".jsonl", ".csv", ".tsv", ".parquet")]
        if languages:
            if not (chosen := [entry for entry in languages if self.name in (None, entry.name)]):
                held = ", ".join(entry.name for entry in languages)
                raise UserError(f"{folder} has no language {self.name!r}. Choose among {held}.")
            return (clip for language in chosen for clip in self._read(language))
        if folders.has_transcripts(folder) or not listings:
            return folders.read_folder(folder)
        if len(listings) > 1:
            raise UserError(f"{folder} holds {', '.join(entry.name for entry in listings)}. Give the path of one.")
        return self._read(listings[0])


def open_source(
    path: str | Path | Sequence[str],
    *,
    name: str | None = None,
    split: str | None = None,
    files: str | None = None,
    language: str | None = None,
    columns: Columns | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> Source:
    """The clips of a manifest, a corpus's folder or a hub data set, or of several in turn.

    `name` is a data set's config, and `files` a pattern that picks its files instead. `split` keeps one split. It and
    `language` also label the clips that have none. `limit` is the size of a sample drawn with `seed`.
    """
    unknown = sorted((columns or {}).keys() - SYNONYMS.keys())
    if unknown:
        raise UserError(f"columns.{unknown[0]} is not a role of a column. The roles are {', '.join(SYNONYMS)}.")
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise UserError(f"limit={limit} must be a number of clips, 1 or more, or null for all of them.")
    paths = tuple(_located(str(each)) for each in (path if isinstance(path, list | tuple) else [path]))
    # Hydra reads split=2024 as a number.
    name, split, files, language = (value and str(value) for value in (name, split, files, language))
    return Source(paths, name, split, files, language, dict(columns or {}), limit, seed)


def seeded_key(seed: int, name: str) -> int:
    """A random number that depends on nothing else: not the machine, the order of the rows or the other rows."""
    return int.from_bytes(hashlib.blake2b(f"{seed}:{name}".encode(errors="replace"), digest_size=8).digest())


def _located(path: str) -> str:
    local = Path(path).expanduser()
    if local.exists():
        return os.path.abspath(local)  # noqa: PTH100 (a linked manifest's paths start from the link's folder)
    is_file_name = local.suffix.lower() in (*MANIFEST_SUFFIXES, ".parquet")
    if HUB_ID.fullmatch(path) and not is_file_name and not local.parent.exists():
        return path
    raise UserError(f"{path} does not exist. Give a manifest, a corpus's folder or a hub data set's id.")


def _is_dataset(path: Path) -> bool:
    if not path.is_dir():
        return not path.exists() or path.suffix == ".parquet"
    has_parquet = False
    for _, names in walk(path):
        if any(map(is_audio, names)):
            return False
        has_parquet |= any(name.endswith(".parquet") for name in names)
    return has_parquet and not pcm.is_packed(path) and not (path / "wav.scp").is_file()


def within_split(split: str, wanted: str) -> bool:
    """`train` takes in `train-clean-100` and `train.360`."""
    return re.match(rf"{re.escape(wanted)}($|[-._])", split, re.IGNORECASE) is not None


def _mark_repeats(clips: Iterable[Clip]) -> Iterator[Clip]:
    seen = set()
    for clip in clips:
        key = clip.utterance.id
        yield broken_clip(clip.utterance, f"Duplicate id: an earlier clip is also {key!r}.") if key in seen else clip
        seen.add(key)


def _sample(clips: Iterable[Clip], size: int, seed: int) -> list[Clip]:
    """The clips whose ids draw the smallest keys, in their own order. A smaller sample is part of a larger one."""
    drawn = heapq.nsmallest(size, enumerate(clips), key=lambda item: seeded_key(seed, item[1].utterance.id))
    return [clip for _, clip in sorted(drawn, key=lambda item: item[0])]
