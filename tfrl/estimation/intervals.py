"""95% intervals that allow for an outcome too rare to be in the sample."""

from typing import NamedTuple, Self

import numpy as np
from scipy import stats

_TAIL, _DRAWS, _MOST_GROUPS = 0.025, 4000, 256


class Interval(dict[str, float]):
    """A `value` between `low` and `high`. They are its attributes and its keys, as in JSON."""

    def __init__(self, value: float, low: float, high: float) -> None:
        self.value, self.low, self.high = float(value), float(low), float(high)
        super().__init__(vars(self))

    def widened(self, below: float, above: float) -> Self:
        return type(self)(self.value, self.low - below, self.high + above)

    def within(self, lowest: float, highest: float) -> Self:
        return type(self)(*np.clip([self.value, self.low, self.high], lowest, highest))


class Sample(NamedTuple):
    """Values whose mean is an estimate, one for each episode.

    Attributes:
        unseen: How far below and above the mean one further episode might have been.
        effective: How many episodes the values are worth.
        bias: How far the truth may lie below and above, whatever the sample's luck.
    """

    values: np.ndarray
    unseen: np.ndarray
    effective: float
    bias: np.ndarray = np.zeros(2)

    def minus(self, other: Self) -> Self:
        """The difference from another sample of the same episodes."""
        return type(self)(
            self.values - other.values,
            self.unseen + other.unseen[::-1],
            min(self.effective, other.effective),
            self.bias + other.bias[::-1],
        )

    def interval(self) -> Interval:
        """The Bayesian bootstrap, with one more episode that is as far out as `unseen` allows.

        For a rate this is Clopper and Pearson's exact interval. Learned-Miller and Thomas 2019,
        "A New Confidence Interval for the Mean of a Bounded Random Variable".
        """
        random, count, mean = np.random.default_rng(0), len(self.values), self.values.mean()
        # Many episodes are weighted in groups, to bound the cost.
        groups = min(count, _MOST_GROUPS)
        sums = np.bincount(random.permutation(count) % groups, self.values - mean)
        weights, extra = random.exponential(size=(_DRAWS, groups)), random.exponential(size=_DRAWS)
        # The bootstrap takes a small sample's spread for certain, and Student's t does not.
        stretch = stats.t.ppf(_TAIL, max(self.effective - 1, 1)) / stats.norm.ppf(_TAIL)
        shifts, total = stretch * weights @ sums, weights.mean(axis=1) * count + extra
        below = np.quantile((extra * self.unseen[0] - shifts) / total, 1 - _TAIL)
        above = np.quantile((extra * self.unseen[1] + shifts) / total, 1 - _TAIL)
        return Interval(mean, mean - below, mean + above).widened(*self.bias)


def effective_size(weights: np.ndarray) -> float:
    """How many equal weights would give as steady a mean: (sum w)^2 / sum w^2."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0
