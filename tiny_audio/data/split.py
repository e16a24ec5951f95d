"""Which rows are trained on and which validate. Published shards have no validation split, so a hash picks one."""

from collections.abc import Sequence

import numpy as np

from tiny_audio.fingerprints import UNKNOWN, fingerprints
from tiny_audio.records import Utterance

TRAIN, VALIDATION, UNUSED = 0, 1, 2
DEFAULT_SHARE = 0.02
# With fewer, holding out one speaker would cost over a tenth of the training data.
MIN_SPEAKERS = 10

KEYS = np.dtype([("id", "u8"), ("speaker", "u8"), ("origins", "u8", 2), ("label", "u1")])


def split_keys(
    ids: Sequence[str],
    speakers: Sequence[str | None],
    origins: Sequence[Sequence[str] | None],
    splits: Sequence[str | None],
) -> np.ndarray:
    """All that `assign_sides` needs to know of some rows, at 33 bytes a row."""
    keys = np.zeros(len(ids), KEYS)
    keys["id"], keys["speaker"] = fingerprints(ids), fingerprints(speakers)
    for column, end in enumerate((0, -1)):
        keys["origins"][:, column] = fingerprints(made_from[end] if made_from else None for made_from in origins)
    labels = {split: labelled_side(split) for split in set(splits)}
    keys["label"] = [labels[split] for split in splits]
    return keys


def labelled_side(split: str | None) -> int:
    """The side that a source's own name for a split stands for."""
    split = (split or "").lower()
    if split.startswith(("dev", "validation")) or split in ("val", "valid"):
        return VALIDATION
    return UNUSED if split.startswith(("test", "eval")) else TRAIN


def assign_sides(keys: np.ndarray, share: float = DEFAULT_SHARE) -> np.ndarray:
    """[N] of TRAIN, VALIDATION or UNUSED. No id is on both sides, and no copy of a held-out clip is trained on."""
    labels = keys["label"]
    # Labels divide a corpus only if they differ: someone who trains on a dev set alone means to.
    sides = labels.copy() if (labels != labels[0]).any() else np.full_like(labels, TRAIN)
    derived = keys["origins"][:, 0] != UNKNOWN
    if not (sides == VALIDATION).any() and (candidates := (sides == TRAIN) & ~derived).any():
        speakers = keys["speaker"]
        by_speaker = (speakers != UNKNOWN) & (len(np.unique(speakers[speakers != UNKNOWN])) >= MIN_SPEAKERS)
        place = np.where(by_speaker, speakers, keys["id"]) / 2.0**64
        sides[(sides == TRAIN) & (place <= max(share, place[candidates].min())) & (by_speaker | ~derived)] = VALIDATION
    held = keys["id"][sides != TRAIN]
    related = np.isin(keys["id"], held) | np.isin(keys["origins"], held).any(axis=1)
    repeats = np.ones(len(keys), bool)
    validating = np.flatnonzero((sides == VALIDATION) & ~derived)
    repeats[validating[np.unique(keys["id"][validating], return_index=True)[1]]] = False
    sides[related & repeats] = UNUSED
    return sides


def held_out(utterances: Sequence[Utterance]) -> np.ndarray:
    """[N] bool: the rows that a run on these utterances validates on, at the default share."""
    columns = ([getattr(utterance, name) for utterance in utterances] for name in ("id", "speaker", "origins", "split"))
    return assign_sides(split_keys(*columns), DEFAULT_SHARE) == VALIDATION
