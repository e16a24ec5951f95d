import numpy as np
import pytest

from tiny_audio.scoring.bootstrap import MIN_UNITS, Bootstrap

TRIALS = 4000
TRUE_RATE = 0.10


def speakers(generator, count, systems=1, spread=0.4):
    """Words [count] and errors [count, systems]: unequal speakers, log-normal about one rate for every system."""

    def factors(sigma, shape):
        return generator.lognormal(-(sigma**2) / 2, sigma, shape)

    words = generator.integers(800, 2400, count)
    rates = TRUE_RATE * factors(spread, (count, 1)) * factors(0.1, (count, systems))
    return words, generator.poisson(words[:, None] * rates)


def coverage(count, spread=0.4, trials=TRIALS):
    generator, hits = np.random.default_rng(count), 0
    for trial in range(trials):
        words, errors = speakers(generator, count, spread=spread)
        low, high = Bootstrap(1000, trial).ratio(errors[:, 0], words).ci95
        hits += low <= 100 * TRUE_RATE <= high
    return hits / trials


def false_alarms(count, systems, trials=2000):
    """How often any two of several equal systems differ at the 5% level."""
    generator, alarms = np.random.default_rng(count), 0
    pairs = [(a, b) for a in range(systems) for b in range(a)]
    for trial in range(trials):
        words, errors = speakers(generator, count, systems)
        alarms += any(found.p_value < 0.05 for found in Bootstrap(1000, trial).family(errors, words, pairs))
    return alarms / trials


@pytest.mark.parametrize("count", [10, 20, 30, 40])
def test_intervals_cover_93_to_97_percent(count):
    assert 0.93 <= coverage(count) <= 0.97


@pytest.mark.parametrize(("count", "systems"), [(20, 2), (40, 2), (20, 5)])
def test_equal_systems_differ_about_5_percent_of_the_time(count, systems):
    assert 0.03 <= false_alarms(count, systems) <= 0.07


def test_drawing_distinct_counts_equals_drawing_utterances():
    generator = np.random.default_rng(0)
    words = generator.integers(1, 12, 2000)
    errors = generator.binomial(words, 0.2)
    picks = generator.integers(2000, size=(4000, 2000))
    plain = np.percentile(100 * errors[picks].sum(axis=1) / words[picks].sum(axis=1), [2.5, 97.5])
    assert Bootstrap(4000, 0).ratio(errors, words).ci95 == pytest.approx(plain, abs=0.06)


def test_the_seed_decides_the_interval():
    words, errors = speakers(np.random.default_rng(0), 25)
    first, again, other = (Bootstrap(1000, seed).ratio(errors[:, 0], words) for seed in (1, 1, 2))
    assert first == again != other


def test_too_few_units_give_no_interval():
    words, errors = speakers(np.random.default_rng(0), MIN_UNITS - 1)
    found = Bootstrap(1000, 0).ratio(errors[:, 0], words)
    assert (found.ci95, found.p_value) == (None, None)


def test_a_family_finds_a_real_difference_and_none_between_copies():
    words, errors = speakers(np.random.default_rng(0), 40)
    table = np.column_stack([errors, errors, 2 * errors])
    same, worse = Bootstrap(1000, 0).family(table, words, [(1, 0), (2, 0)])
    assert (same.value, same.p_value) == (0, 1)
    assert worse.ci95[0] > 0 and worse.p_value < 0.01
