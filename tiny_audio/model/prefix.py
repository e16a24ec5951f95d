"""CTC prefix probabilities, compiled: how likely it is that a clip's text starts with these characters.

A prefix's state is `mass[2, T + 1]`: the probability that the first t outputs spell exactly the prefix and end in a
letter (row 0) or a blank (row 1). It is negligible outside a band of a few letters, so only the band is kept; with the
last unit and the UTF-8 decoder's state, the band's ends make up `marks`.
"""

import numpy as np
from numba import njit

from tiny_audio.model.spelling import BLANK, SPACE, TokenTrie

START, STOP, LAST, PENDING = range(4)
NEGLIGIBLE = 1e-7


@njit(cache=True, nogil=True)
def empty_prefix(probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`probs` is [units, T]."""
    mass = np.zeros((2, probs.shape[1] + 1))
    mass[1, 0], stop = 1.0, 1
    while stop <= probs.shape[1] and mass[1, stop - 1] > NEGLIGIBLE:
        mass[1, stop] = mass[1, stop - 1] * probs[BLANK, stop - 1]
        stop += 1
    return mass, np.array([0, stop, BLANK, 0])


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _chance(probs: np.ndarray, mass: np.ndarray, marks: np.ndarray, unit: int) -> float:
    """Probability of the prefix followed by `unit`."""
    differs, total = 1.0 if unit != marks[LAST] else 0.0, 0.0
    for t in range(marks[START], min(marks[STOP], probs.shape[1])):
        total += (mass[1, t] + differs * mass[0, t]) * probs[unit, t]
    return total


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _ending(mass: np.ndarray, marks: np.ndarray) -> float:
    """Probability that the prefix is the whole text."""
    return mass[0, -1] + mass[1, -1] if marks[STOP] == mass.shape[1] and not marks[PENDING] else 0.0


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _append(
    probs: np.ndarray, mass: np.ndarray, marks: np.ndarray, unit: int, scale: float, new: np.ndarray, ends: np.ndarray
) -> None:
    """Write the state of the prefix followed by `unit` to `new` and `ends`, with its mass multiplied by `scale`."""
    differs, letter, blank = 1.0 if unit != marks[LAST] else 0.0, 0.0, 0.0
    start, stop = marks[START] + 1, marks[START] + 1
    for t in range(marks[START], probs.shape[1]):
        arriving = (mass[1, t] + differs * mass[0, t]) * scale if t < marks[STOP] else 0.0
        letter, blank = (letter + arriving) * probs[unit, t], (letter + blank) * probs[BLANK, t]
        new[0, t + 1], new[1, t + 1] = letter, blank
        if letter + blank > NEGLIGIBLE:
            stop = t + 2
        elif t >= marks[STOP]:
            break
        elif stop == start:
            start = stop = t + 2
    ends[START], ends[STOP], ends[LAST], ends[PENDING] = start, stop, unit, 0


@njit(cache=True, nogil=True, fastmath=True)
def _chance_of_any(probs: np.ndarray, mass: np.ndarray, marks: np.ndarray, units: np.ndarray) -> float:
    """Probability of the prefix followed by one of the units from `units[0]` to `units[1]`."""
    total = 0.0
    for unit in range(units[0], units[1] + 1):
        total += _chance(probs, mass, marks, unit)
    return total


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _at_last_letter(values: np.ndarray, mass: np.ndarray, marks: np.ndarray) -> float:
    """The mean of [T + 1] `values` over where the prefix's last letter may be."""
    total, weight = 1e-30 * values[marks[START]], 1e-30  # The empty prefix has no letter.
    for t in range(marks[START], marks[STOP]):
        total, weight = total + mass[0, t] * values[t], weight + mass[0, t]
    return total / weight


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def next_tokens(
    probs: np.ndarray, masses: np.ndarray, marks: np.ndarray, trie: TokenTrie, floor: float, progress: np.ndarray
) -> np.ndarray:
    """Every token that follows one of the prefixes with a probability above `floor`, and the end of the text.

    A row holds the prefix's index, the token's trie node (-1 for the end), its log-probability, its number of units,
    the probability that a word ends with it, and `progress` where it ends.
    """
    deepest = trie.depth.max() + 1
    # Indexed by the number of whole units so far in the token:
    mass, ends, chances = np.empty((deepest, 2, masses.shape[2])), np.empty((deepest, 4), np.int64), np.ones(deepest)
    # Indexed by its bytes so far:
    units, pending = np.zeros(deepest, np.int64), np.zeros(deepest, np.int64)
    found, count = np.empty((1024 + len(masses), 6)), 0
    for prefix in range(len(masses)):
        mass[0], ends[0], pending[0], chances[0] = masses[prefix], marks[prefix], marks[prefix, PENDING], 1.0
        if pending[0]:  # The first bytes of this letter have been paid for.
            chances[0] /= _chance_of_any(probs, mass[0], ends[0], trie.letters[pending[0]])
        node = 0
        while node < len(trie.byte):
            depth = trie.depth[node]
            unit, level, step = trie.decode[pending[depth - 1], trie.byte[node]], units[depth - 1], 0.0
            if unit > 0:
                step = _chance(probs, mass[level], ends[level], unit)
            elif unit < 0:
                step = _chance_of_any(probs, mass[level], ends[level], trie.letters[-unit])
            chance = chances[level] * step
            if chance < floor:
                node = trie.skip[node]
                continue
            if unit > 0:
                _append(probs, mass[level], ends[level], unit, 1 / step, mass[level + 1], ends[level + 1])
                level += 1
                chances[level] = chance
            units[depth], pending[depth] = level, max(-unit, 0)
            if trie.token[node] >= 0:
                boundary = _chance(probs, mass[level], ends[level], SPACE) + _ending(mass[level], ends[level])
                made = _at_last_letter(progress, mass[level], ends[level])
                found[count] = float(prefix), float(node), np.log(chance), float(level), boundary * (unit > 0), made
                count += 1
                if count + len(masses) >= len(found):
                    found = np.concatenate((found, found))
            node += 1
        whole = _ending(masses[prefix], marks[prefix])
        if whole > 0:
            found[count] = float(prefix), -1.0, np.log(whole), 0.0, 1.0, progress[-1]
            count += 1
    return found[:count]


@njit(cache=True, nogil=True)
def follow(probs: np.ndarray, mass: np.ndarray, marks: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Append `units` to a prefix in place.

    Returns the probability of each unit given those before it, then of the text's end; and where each unit peaks.
    """
    chances, peaks = np.zeros(len(units) + 1), np.full(len(units), probs.shape[1] - 1)
    new, ends = np.empty_like(mass), marks.copy()
    for index, unit in enumerate(units):
        chances[index] = _chance(probs, mass, marks, unit)
        if chances[index] == 0:  # No outputs are left.
            return chances, peaks
        _append(probs, mass, marks, unit, 1 / chances[index], new, ends)
        start, stop = ends[START], ends[STOP]
        mass[:, start:stop], marks[:] = new[:, start:stop], ends
        peaks[index] = start - 1 + np.argmax(new[0, start:stop])
    chances[-1] = _ending(mass, marks)
    return chances, peaks


@njit(cache=True, nogil=True)
def extend(probs: np.ndarray, masses: np.ndarray, marks: np.ndarray, trie: TokenTrie, nodes: np.ndarray) -> None:
    """Append to each prefix, in place, the token at its trie node."""
    for prefix, target in enumerate(nodes):
        units, count, pending, node = np.empty(trie.depth[target], np.int64), 0, marks[prefix, PENDING], 0
        while node <= target:
            if trie.skip[node] <= target:
                node = trie.skip[node]
                continue
            units[count] = trie.decode[pending, trie.byte[node]]
            pending = max(-units[count], 0)
            count += not pending
            node += 1
        follow(probs, masses[prefix], marks[prefix], units[:count])
        marks[prefix, PENDING] = pending
