"""A log's episodes: where they lie, how long each could have gone on, and holding some out."""

import dataclasses
import math
import numbers

import numpy as np
import tensorflow as tf

from tfrl.datasets.dataset import Dataset
from tfrl.errors import InputError

# Each fit of Q leaves one of this many parts of the log out.
FOLDS = 5
_NEGLIGIBLE_DISCOUNT = 1e-7
_ROW_FIELDS = (
    *("observations", "actions", "rewards", "next_observations", "terminated", "truncated"),
    *("action_masks", "next_action_masks", "action_probabilities"),
)


class Episodes:
    """An episode's horizon is its length if it was cut off, or else the longest episode's.

    Attributes:
        firsts, lengths: Each episode's first row, and its count of rows.
        of_row, ages: Each row's episode, and the steps before it there.
        remaining: The steps from each row to its episode's horizon, itself included.
        reach: The longest horizon, without any steps that the discount makes negligible.
        annuities: What a reward of 1 a step is worth over 0, 1, ... `reach` steps.
        folds: The part of the log that each row is in. With enough episodes, each stays whole.
    """

    def __init__(self, dataset: Dataset, gamma: float) -> None:
        rows, lasts = len(dataset), np.flatnonzero(dataset.terminated | dataset.truncated)
        self.gamma, self.count = gamma, len(lasts)
        self.lengths = np.diff(lasts, prepend=-1)
        self.firsts = lasts - self.lengths + 1
        self.of_row = np.repeat(np.arange(self.count), self.lengths)
        self.ages = np.arange(rows) - self.firsts[self.of_row]
        self.horizon = self.reach = int(self.lengths.max())
        if gamma < 1:
            self.reach = min(self.reach, 1 + int(math.log(_NEGLIGIBLE_DISCOUNT, gamma or 1e-30)))
        self.annuities = np.r_[0, np.cumsum(gamma ** np.arange(self.reach))]
        horizons = np.where(dataset.truncated[lasts], self.lengths, self.horizon)
        self.remaining = np.minimum(horizons[self.of_row] - self.ages, self.reach)
        self.folds = np.arange(rows) * FOLDS // rows
        if self.count >= FOLDS:
            self.folds = (_shuffled(self.count) % FOLDS)[self.of_row]

    def discounted_sums(self, values: np.ndarray) -> np.ndarray:
        """Each episode's sum of gamma^t values_t."""
        return np.add.reduceat(values * self.gamma**self.ages, self.firsts, dtype=np.float64)


def hold_out(dataset: Dataset, share: float) -> tuple[Dataset, Dataset]:
    """Split a log into episodes to train on, and a `share` of them to estimate the return from.

    The same log is always split in the same way, and a smaller share is part of a larger one.
    """
    if not isinstance(dataset, Dataset):
        raise InputError(f"Expected a tfrl.Dataset, got a {type(dataset).__name__}.")
    if not isinstance(share, numbers.Real) or not 0 < share < 1:
        raise InputError(f"The share to hold out must lie between 0 and 1, not {share!r}.")
    episodes = Episodes(dataset, 1.0)
    if not 0 < (count := round(share * episodes.count)) < episodes.count:
        raise InputError(
            f"Holding out {share:g} of {episodes.count:,} episodes leaves one side with none. "
            "Change the share, or log more episodes."
        )
    held = _shuffled(episodes.count) < count

    def part(chosen: np.ndarray) -> Dataset:
        rows, returns = chosen[episodes.of_row], dataset.episode_returns
        fields = {
            name: tf.nest.map_structure(lambda column: column[rows], columns)
            for name in _ROW_FIELDS
            if (columns := getattr(dataset, name)) is not None
        }
        # A log also has returns for episodes too short to hold a transition.
        returns = returns[chosen] if len(returns) == episodes.count else np.empty(0)
        return dataclasses.replace(dataset, **fields, episode_returns=returns)

    return part(~held), part(held)


def _shuffled(count: int) -> np.ndarray:
    # Unlike a Generator's, this stream is the same in every release of NumPy.
    return np.random.RandomState(0).permutation(count)
