"""The front end of ThinkSpark's shards. They do not say which of two pitch methods made them, but their values do."""

from collections.abc import Sequence

import numpy as np

from tiny_audio.records import FrontendSpec, thinkspark_spec

SAMPLE_RATE = 24_000


def describe_published(f0_by_shard: Sequence[np.ndarray]) -> FrontendSpec:
    """The description of shards with these f0 values. It names a pitch method only if all of them fit the same one."""
    methods = {_pitch_method(f0) for f0 in f0_by_shard}
    return thinkspark_spec(methods.pop() if len(methods) == 1 else None)


def _pitch_method(f0: np.ndarray) -> str | None:
    """Both methods return the sample rate over a whole number of samples; only one interpolates, only one returns 0."""
    voiced = f0[f0 != 0].astype(np.float64)
    if not len(voiced):
        return None
    lags = SAMPLE_RATE / voiced
    whole = np.abs(lags - lags.round()) < 1e-3
    if whole.all() and lags.min() > 59.5 and lags.max() < 342.5 and len(voiced) < len(f0):
        return "autocorrelation"
    if whole.mean() > 0.2 and lags.min() > 6.5 and lags.max() < 283.5 and len(voiced) == len(f0):
        return "nccf"
    return None
