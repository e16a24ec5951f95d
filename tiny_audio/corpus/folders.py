"""Corpora that a folder's layout describes: Kaldi's, LibriSpeech's, and audio with a text file beside it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tiny_audio.audio.find import first_file, is_audio, walk
from tiny_audio.columns import seconds
from tiny_audio.corpus.clips import Clip, broken_clip, file_clip
from tiny_audio.corpus.tables import text_lines
from tiny_audio.errors import UserError
from tiny_audio.records import Utterance

TEXT_SUFFIXES = (".txt", ".TXT", ".lab", ".normalized.txt")
LIBRISPEECH_SPLIT = re.compile(r"(train|dev|test)(-(clean|other)(-\d+)?)?")


def has_transcripts(root: Path) -> bool:
    """Whether the first folder that has audio also has text for it."""
    folder, names = next(((folder, names) for folder, names in walk(root) if any(map(is_audio, names))), (root, []))
    beside = (_transcript(folder / name).is_file() for name in names if is_audio(name))
    return any(name.endswith(".trans.txt") for name in names) or any(beside)


def read_folder(root: Path) -> Iterator[Clip]:
    for folder, names in walk(root):
        audio = [folder / name for name in names if is_audio(name)]
        chapters = [folder / name for name in names if name.endswith(".trans.txt")]
        if chapters:
            yield from _librispeech_chapter(chapters, audio)
        else:
            yield from (_beside_text(path, root) for path in audio)


def read_kaldi(folder: Path) -> Iterator[Clip]:
    if not (folder / "text").is_file():
        raise UserError(f"{folder} has wav.scp but no file named text. Add it, with an id and a transcript a line.")
    recordings, segments, speakers, genders, languages = (
        dict(_keyed_lines(folder / name)) if (folder / name).is_file() else {}
        for name in ("wav.scp", "segments", "utt2spk", "spk2gender", "utt2lang")
    )
    untranscribed = dict(segments or recordings)
    for key, text in _keyed_lines(folder / "text"):
        untranscribed.pop(key, None)
        speaker = speakers.get(key)
        utterance = Utterance(key, text, languages.get(key), speaker, gender=genders.get(speaker or ""))
        try:
            yield _kaldi_clip(utterance, folder, recordings, segments)
        except UserError as error:
            yield broken_clip(utterance, str(error))
    yield from (broken_clip(Utterance(key, ""), f"{key} is not in {folder / 'text'}.") for key in untranscribed)


def _kaldi_clip(utterance: Utterance, folder: Path, recordings: dict[str, str], segments: dict[str, str]) -> Clip:
    if not segments:
        return file_clip(utterance, _kaldi_path(utterance.id, folder, recordings))
    recording, start, end = [*segments.get(utterance.id, "").split(), "", "", ""][:3]
    start_s, end_s = seconds(start), seconds(end)
    to_the_end = end in ("-1", "-1.0")
    if start_s is None or not (to_the_end or (end_s or 0) > start_s):
        raise UserError(f"{folder / 'segments'} has no recording, start and later end for {utterance.id}.")
    span_s = None if end_s is None else end_s - start_s
    utterance = replace(utterance, recording=recording, duration_s=span_s)
    return file_clip(utterance, _kaldi_path(recording, folder, recordings), start_s, span_s)


def _kaldi_path(recording: str, folder: Path, recordings: dict[str, str]) -> Path:
    entry = recordings.get(recording)
    if not entry:
        raise UserError(f"{recording} is not in {folder / 'wav.scp'}.")
    if entry.endswith("|"):
        raise UserError(f"wav.scp gives a command for {recording}, and commands are never run. Give the file's path.")
    # Kaldi's own paths start from the recipe's folder, which holds data/<name>/wav.scp.
    return first_file(folder / entry, folder.absolute().parent.parent / entry, Path(entry))


def _librispeech_chapter(transcripts: list[Path], audio: list[Path]) -> Iterator[Clip]:
    files = {path.stem: path for path in audio}
    folder = transcripts[0].parent
    subset = folder.resolve().parent.parent.name
    split = subset if LIBRISPEECH_SPLIT.fullmatch(subset) else None
    listed = set()
    for transcript in transcripts:
        for key, text in _keyed_lines(transcript):
            listed.add(key)
            utterance = Utterance(key, text, "en", key.partition("-")[0], "librispeech", key.rpartition("-")[0])
            yield file_clip(replace(utterance, split=split), files.get(key, folder / f"{key}.flac"))
    for key in sorted(files.keys() - listed):
        yield broken_clip(Utterance(key, "", split=split), f"{key} is not in {transcripts[0]}.")


def _beside_text(audio: Path, root: Path) -> Clip:
    utterance = Utterance(audio.relative_to(root).with_suffix("").as_posix(), "")
    transcript = _transcript(audio)
    if not transcript.is_file():
        return broken_clip(utterance, f"{audio} has no transcript. Put it in {transcript.name}, beside the audio.")
    try:
        text = "".join(line for _, line in text_lines(transcript))
    except UserError as error:
        return broken_clip(utterance, str(error))
    return file_clip(replace(utterance, text=text), audio)


def _transcript(audio: Path) -> Path:
    return first_file(*map(audio.with_suffix, TEXT_SUFFIXES), audio.with_name(f"{audio.name}.txt"))


def _keyed_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line's first word, and the rest."""
    for _, line in text_lines(path):
        if fields := line.split(maxsplit=1):
            yield fields[0], "".join(fields[1:]).strip()
