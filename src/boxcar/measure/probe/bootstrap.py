"""Confidence intervals from resampling whole rounds. Samples in a round are not independent."""

import numpy as np

from boxcar.core.arrays import Array

CONFIDENCE = 0.99
MIN_ROUNDS = 5
_RESAMPLES = 2000


def resampled(rounds: Array, percentile: float, random: np.random.Generator) -> Array:
    """The percentile of each of many draws from the rounds."""
    draws = random.choice(rounds, (_RESAMPLES, len(rounds)))
    return np.asarray(np.percentile(draws, percentile, axis=1))


def interval(estimates: Array) -> tuple[float, float]:
    tail = (1 - CONFIDENCE) / 2
    low, high = np.quantile(estimates, [tail, 1 - tail])
    return float(low), float(high)
