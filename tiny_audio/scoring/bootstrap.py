"""Bootstrap intervals for error rates and their differences. Arrays have an entry per resampled unit.

A rate is a ratio of two sums, so units with equal counts are interchangeable, and a resample can be one multinomial
draw over the distinct counts. A hundred thousand utterances have about a thousand of those.
"""

from dataclasses import dataclass

import numpy as np

from tiny_audio.scoring.counts import percent

MIN_UNITS = 10
"""With fewer units there is no interval."""
_MULTINOMIAL_COST = 12
"""How many single units can be drawn in the time of one multinomial cell."""
_BLOCK_CELLS = 500_000


@dataclass(frozen=True)
class Estimate:
    """In percent. The p-value is two-sided, against a true value of zero."""

    value: float
    ci95: list[float] | None = None
    p_value: float | None = None
    percentile: list[float] | None = None
    """The plain percentile interval that other tools print. With 30 speakers it covers only about 92%."""


@dataclass(frozen=True)
class Bootstrap:
    resamples: int
    seed: int

    def ratio(self, errors: np.ndarray, lengths: np.ndarray) -> Estimate:
        """A rate and its interval; given one system's errors minus another's, their paired difference."""
        value = percent(errors, lengths)
        units = np.count_nonzero(lengths)
        if units < MIN_UNITS:
            return Estimate(value)
        generator = np.random.default_rng(self.seed)
        plain = self._resample(errors[:, None], lengths, generator)[:, 0]
        draws = value + (plain - value) * self._student_factors(int(units), generator)
        beyond_zero = min(np.count_nonzero(draws <= 0), np.count_nonzero(draws >= 0))
        ci95, percentile = np.percentile([draws, plain], [2.5, 97.5], axis=1).T.tolist()
        return Estimate(value, ci95, self._share(2 * int(beyond_zero) + 1), percentile)

    def family(self, errors: np.ndarray, lengths: np.ndarray, pairs: list[tuple[int, int]]) -> list[Estimate]:
        """For errors [units, systems], each pair's difference, with intervals and p-values that hold all at once.

        This is the max-t method: a difference is judged against the largest standardised one in each resample. Unlike
        Holm's, it allows for the overlap between pairs, and needs no more resamples as a sweep grows.
        """
        units = int(np.count_nonzero(lengths))
        if len(pairs) == 1 or units < MIN_UNITS:
            return [self.ratio(errors[:, a] - errors[:, b], lengths) for a, b in pairs]
        generator = np.random.default_rng(self.seed)
        noise = (self._resample(errors, lengths, generator) - 100 * errors.sum(axis=0) / lengths.sum()).T.copy()
        largest, spreads = np.zeros(self.resamples), []
        for a, b in pairs:
            difference = noise[a] - noise[b]
            spreads.append(max(float(difference.std()), 1e-9))
            largest = np.maximum(largest, np.abs(difference) / spreads[-1])
        largest *= self._student_factors(units, generator)
        critical = float(np.percentile(largest, 95))
        estimates = []
        for (a, b), spread in zip(pairs, spreads, strict=True):
            value = percent(errors[:, a] - errors[:, b], lengths)
            p_value = self._share(int(np.count_nonzero(largest >= abs(value) / spread)))
            estimates.append(Estimate(value, [value - critical * spread, value + critical * spread], p_value))
        return estimates

    def _resample(self, errors: np.ndarray, lengths: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """[resamples, systems] rates, with every system on the same units."""
        table = np.column_stack([lengths, errors]).astype(np.float64)
        distinct, repeats = np.unique(table, axis=0, return_counts=True)
        units = len(table)

        def draw(size: int) -> np.ndarray:
            if _MULTINOMIAL_COST * len(distinct) < units:
                return generator.multinomial(units, repeats / units, size) @ distinct
            picks = generator.integers(units, size=(size, units)) + units * np.arange(size)[:, None]
            return np.bincount(picks.ravel(), minlength=size * units).reshape(size, units) @ table

        block = max(1, _BLOCK_CELLS // units)
        sums = np.concatenate([draw(min(block, self.resamples - done)) for done in range(0, self.resamples, block)])
        return 100 * sums[:, 1:] / np.maximum(sums[:, :1], 1)

    def _student_factors(self, units: int, generator: np.random.Generator) -> np.ndarray:
        """Resampling takes the units' spread as known. These widen it as Student's t widens the normal."""
        return np.sqrt(units / generator.chisquare(units - 1, self.resamples))

    def _share(self, count: int) -> float:
        """The observed sample counts as a resample, so a p-value is never zero."""
        return min(1.0, (count + 1) / (self.resamples + 1))
