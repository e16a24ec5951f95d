"""Which rows make up each batch. It follows from the index alone, so a resumed run skips ahead without reading."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from tiny_audio.data.index import ShardIndex
from tiny_audio.errors import UserError

# Row groups drawn at random, up to this size, are in memory together, and their rows are mixed.
WINDOW_BYTES = 256 << 20
# Lengths are jittered by this share before sorting, so that batches differ from pass to pass.
JITTER = 0.04


def repeats(index: ShardIndex, rows: np.ndarray, weights: Sequence[float] | None, temperature: float) -> np.ndarray:
    """[N]: how often, on average, a pass draws each row of the index. A pass is as long as `rows` are.

    Within a shard set, a language's share of the audio follows its hours to the power 1 / `temperature`. The sets'
    shares follow `weights`, or their hours.
    """
    if temperature <= 0:
        raise UserError(f"data.temperature={temperature} must be above 0.")
    numbers = isinstance(weights, Sequence) and all(isinstance(w, int | float) and w >= 0 for w in weights)
    if weights is not None and not (numbers and len(weights) == len(index.locations) and any(weights)):
        raise UserError(f"data.weights={weights} must list a positive weight for each of the paths in data.path.")
    seconds = np.zeros((len(index.locations), len(index.languages)))
    cells = index.shard_set[rows], index.language[rows]
    np.add.at(seconds, cells, index.duration_s[rows])
    tempered = (seconds / seconds.max()) ** (1 / temperature)
    sets = seconds.sum(1) if weights is None else np.array(weights) * seconds.any(1)
    shares = tempered / np.maximum(tempered.sum(1, keepdims=True), 1e-300) * (sets / sets.sum())[:, None]
    expected = np.zeros(len(index.side))
    expected[rows] = (shares[cells] * seconds.sum() / np.maximum(seconds[cells], 1e-9)).round(9)
    return expected


def batches(
    index: ShardIndex, expected: np.ndarray, batch_s: float, min_clips: int, seed: Sequence[int]
) -> Iterator[np.ndarray]:
    """An endless, seeded stream of batches of similar lengths, each up to `batch_s` seconds with its padding."""
    left_over = np.zeros(0, np.int64)
    for number in count():
        random = np.random.default_rng([*seed, number])
        for window in _windows(index, (expected + random.random(len(expected))).astype(np.int64), random):
            rows = np.concatenate([left_over, window])
            rows = rows[np.argsort(-index.duration_s[rows] * random.uniform(1 - JITTER, 1, len(rows)))]
            cut, start = [], 0
            while len(rows) - start >= min_clips:
                longest = index.duration_s[rows[start]] / (1 - JITTER)
                cut.append(rows[start : (start := start + max(int(batch_s / max(longest, 0.01)), min_clips))])
            left_over = rows[start:]
            yield from (cut[place] for place in random.permutation(len(cut)))


def _windows(index: ShardIndex, draws: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """One pass in windows of equal size. A row drawn several times gets a separate visit to its group for each."""
    visits = [(group, visit) for group in index.groups for visit in range(draws[group.rows].max())]
    order = random.permutation(len(visits))
    filled = np.cumsum([visits[place][0].size_bytes for place in order])
    for window in np.split(order, np.searchsorted(filled, _even_cuts(filled[-1] if len(filled) else 0))):
        chosen = (visits[place] for place in window)
        if rows := [group.rows.start + np.flatnonzero(draws[group.rows] > visit) for group, visit in chosen]:
            yield np.concatenate(rows)


def _even_cuts(total: int) -> np.ndarray:
    return np.linspace(0, total, -(-total // WINDOW_BYTES) + 1)[1:-1]
