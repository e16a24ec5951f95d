"""Bootstrap intervals for error rates and their differences. Arrays have an entry per resampled unit.

A rate is a ratio of two sums, so units with equal counts are interchangeable, and a resample is one multinomial draw
over the distinct counts. A hundred thousand utterances have about a thousand of those.
"""

from dataclasses import dataclass

import numpy as np

from tiny_audio.scoring.counts import percent

MIN_UNITS = 10
"""With fewer units there is no interval."""
MANY_UNITS = 30
"""With fewer, the percentile interval covers too little and is widened as Student's t widens the normal one."""
_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class Estimate:
    """In percent. The p-value is two-sided, against a true value of zero."""

    value: float
    ci95: list[float] | None = None
    p_value: float | None = None


@dataclass(frozen=True)
class Bootstrap:
    resamples: int
    seed: int

    def ratio(self, errors: np.ndarray, lengths: np.ndarray) -> Estimate:
        """A rate and its percentile interval; given one system's errors minus another's, their paired difference."""
        value = percent(errors, lengths)
        units = np.count_nonzero(lengths)
        if units < MIN_UNITS:
            return Estimate(value)
        generator = np.random.default_rng(self.seed)
        draws = self._resample(errors[:, None], lengths, generator)[:, 0]
        if units < MANY_UNITS:
            draws = value + (draws - value) * self._student_factors(int(units), generator)
        beyond_zero = min(np.count_nonzero(draws <= 0), np.count_nonzero(draws >= 0))
        return Estimate(value, np.percentile(draws, [2.5, 97.5]).tolist(), self._share(2 * int(beyond_zero) + 1))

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
        distinct, repeats = np.unique(np.column_stack([lengths, errors]), axis=0, return_counts=True)
        block = max(1, _BLOCK_CELLS // len(distinct))
        sums = np.concatenate(
            [
                generator.multinomial(len(lengths), repeats / len(lengths), min(block, self.resamples - done))
                @ distinct.astype(np.float64)
                for done in range(0, self.resamples, block)
            ]
        )
        return 100 * sums[:, 1:] / np.maximum(sums[:, :1], 1)

    def _student_factors(self, units: int, generator: np.random.Generator) -> np.ndarray:
        """Resampling treats the units' spread as known. Scaling each resample by these puts its uncertainty back."""
        return np.sqrt(units / generator.chisquare(units - 1, self.resamples))

    def _share(self, count: int) -> float:
        """The observed sample counts as a resample, so a p-value is never zero."""
        return min(1.0, (count + 1) / (self.resamples + 1))
