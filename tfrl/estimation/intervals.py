"""95% intervals, from resampling a log's episodes."""

import math
from typing import Self

import numpy as np

from tfrl.estimation.episodes import FOLDS

TAILS = (0.025, 0.975)
# Student's t at 97.5%, for FOLDS - 1 degrees of freedom.
_STUDENT = 2.776
_MOST_GROUPS = 256


class Interval(dict[str, float]):
    """A `value` between `low` and `high`. They are its attributes and its keys, as in JSON."""

    def __init__(self, value: float, low: float, high: float) -> None:
        self.value, self.low, self.high = float(value), float(low), float(high)
        super().__init__(vars(self))

    def widened(self, margin: float) -> Self:
        return type(self)(self.value, self.low - margin, self.high + margin)

    def within(self, lowest: float, highest: float) -> Self:
        return type(self)(*np.clip([self.value, self.low, self.high], lowest, highest))


class Resampler:
    """Draws episodes with replacement. Many episodes are drawn in groups, to bound the cost."""

    count = 2000

    def __init__(self, episodes: int) -> None:
        random, groups = np.random.default_rng(0), min(episodes, _MOST_GROUPS)
        self._groups = random.permutation(episodes) % groups
        self._draws = random.multinomial(groups, np.full(groups, 1 / groups), self.count) * 1.0

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Of one value for each episode, in each resample."""
        return self._draws @ np.bincount(self._groups, values)

    def mean(self, values: np.ndarray) -> Interval:
        """By the studentised bootstrap, which allows for the skew that importance weights give."""
        mean = values.mean()
        parts = np.bincount(self._groups, values - mean)
        if not (spread := parts.std()):
            return Interval(mean, mean, mean)
        means = self._draws @ parts / len(parts)
        variances = self._draws @ np.square(parts) / len(parts) - np.square(means)
        scores = means / np.sqrt(np.maximum(variances, 1e-12 * spread**2))
        # Either can be too short on one side, so the plain bootstrap's interval is included.
        shifts = np.r_[np.quantile(-scores * spread, TAILS), np.quantile(means, TAILS)]
        shifts *= len(parts) / len(values)
        return Interval(mean, mean + shifts.min(), mean + shifts.max())


def jackknife(estimates: np.ndarray) -> Interval:
    """From FOLDS estimates, each of which left one fold out."""
    mean, margin = estimates.mean(), _STUDENT * math.sqrt((FOLDS - 1) * estimates.var())
    return Interval(mean, mean - margin, mean + margin)
