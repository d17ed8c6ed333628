"""The interquartile mean across seeds, and how sure it is."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2000


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest n // 4 of its n values."""
    ordered = np.sort(values)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def bootstrap(values: ArrayLike) -> Interval:
    """With a 95% percentile bootstrap interval, which is NaN for a single value."""
    ordered = np.sort(values)
    if len(ordered) == 1:
        return Interval(float(ordered[0]), math.nan, math.nan)
    resamples = np.random.default_rng(0).choice(ordered, (_RESAMPLES, len(ordered)))
    low, high = np.percentile(interquartile_mean(resamples), [2.5, 97.5])
    return Interval(float(interquartile_mean(ordered)), float(low), float(high))
