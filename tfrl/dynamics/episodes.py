"""A log's episodes: where they lie, and how long each could have gone on."""

import math

import numpy as np

from tfrl.datasets.dataset import Dataset

# What is fitted to a log is checked on one of this many parts of it, which the fit left out.
FOLDS = 5
_NEGLIGIBLE_DISCOUNT = 1e-7


class Episodes:
    """An episode's *horizon* is the step at which it was cut off, or would have been.

    Attributes:
        firsts, lengths: Each episode's first row, and its count of rows.
        of_row, ages: Each row's episode, and the steps before it there.
        remaining: The steps from each row to its episode's horizon, itself included.
        reach: The longest horizon, without any steps that the discount makes negligible.
        annuities: What a reward of 1 a step is worth over 0, 1, ... `reach` steps.
        folds: The part of the log that each row is in. With enough episodes, each stays whole.
    """

    def __init__(self, dataset: Dataset, gamma: float) -> None:
        rows, random = len(dataset), np.random.default_rng(0)
        self.gamma, self.lengths = gamma, dataset.episode_lengths
        self.count, self.firsts = len(self.lengths), np.cumsum(self.lengths) - self.lengths
        self.of_row = np.repeat(np.arange(self.count), self.lengths)
        self.ages = np.arange(rows) - self.firsts[self.of_row]
        self.horizon = self.reach = int(self.lengths.max())
        if gamma < 1:
            self.reach = min(self.reach, 1 + int(math.log(_NEGLIGIBLE_DISCOUNT, gamma or 1e-30)))
        self.annuities = np.r_[0, np.cumsum(gamma ** np.arange(self.reach))]
        is_cut = dataset.truncated[self.firsts + self.lengths - 1]
        horizons = _horizons(self.lengths, is_cut, random)
        self.remaining = np.minimum(horizons[self.of_row] - self.ages, self.reach)
        self.folds = np.arange(rows) * FOLDS // rows
        if self.count >= FOLDS:
            self.folds = (random.permutation(self.count) % FOLDS)[self.of_row]

    def discounted_sums(self, values: np.ndarray) -> np.ndarray:
        """Each episode's sum of gamma^t values_t."""
        return np.add.reduceat(values * self.gamma**self.ages, self.firsts, dtype=np.float64)


def _horizons(lengths: np.ndarray, is_cut: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An episode that terminated draws one from the cuts that could still have come.

    Their chances are Kaplan and Meier's, since a termination hides the cut that was to follow.
    """
    ends = np.bincount(lengths)
    cuts, longer = np.bincount(lengths[is_cut], minlength=len(ends)), len(lengths) - np.cumsum(ends)
    uncut = np.cumprod(1 - cuts / np.maximum(cuts + longer, 1))
    drawn = np.searchsorted(-uncut, -uncut[lengths - 1] * random.random(len(lengths)))
    return np.where(is_cut, lengths, np.clip(drawn, lengths, lengths.max()))
