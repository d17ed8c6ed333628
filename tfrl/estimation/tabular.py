"""Fitted Q evaluation by a table, which is exact where a log revisits a few states."""

from typing import Self

import numpy as np

from tfrl.dynamics.neighbours import numbered
from tfrl.estimation.comparison import Comparison
from tfrl.estimation.fitted_q import Pair
from tfrl.spaces.leaves import is_image

# The mean count of rows for each pair of a state and an action that a table needs.
_FEWEST_VISITS = 10


class QTable:
    def __init__(self, comparison: Comparison, pairs: np.ndarray, states: np.ndarray) -> None:
        """`pairs` and `states` number each row's, for each kind of `Pair`."""
        self._comparison, self._pairs = comparison, pairs
        self._state_of = np.empty(pairs.max() + 1, np.int64)
        self._state_of[pairs] = states

    @classmethod
    def of(cls, comparison: Comparison) -> Self | None:
        """None if the log is too varied for a table."""
        spaces, steps, rows = comparison.spaces, comparison.steps, len(comparison.chosen)
        if not spaces.actions.discrete or any(map(is_image, spaces.leaves.values())):
            return None
        leaves = [
            np.concatenate([seen, steps.next_observation[name]]).reshape(2 * rows, -1)
            for name, seen in steps.observation.items()
        ]
        states = numbered(np.hstack(leaves)).reshape(2, rows)[[0, 0, 1]]
        actions = np.concatenate([steps.action, comparison.chosen, comparison.next_chosen])
        pairs = numbered(np.column_stack([states.ravel(), actions])).reshape(3, rows)
        is_dense = len(np.unique(pairs[Pair.LOGGED])) * _FEWEST_VISITS <= rows
        return cls(comparison, pairs, states) if is_dense else None

    def __call__(self, pair: Pair, rows: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        steps, gamma = self._comparison.steps, self._comparison.episodes.gamma
        logged, size = self._pairs[Pair.LOGGED], len(self._state_of)
        visits, rewards = (
            np.bincount(logged, minlength=size),
            np.bincount(logged, steps.reward, size),
        )
        moves = (logged * size + self._pairs[Pair.NEXT])[~steps.terminated]
        moves, counts = np.unique(moves, return_counts=True)
        sources, destinations = np.divmod(moves, size)

        order = np.argsort(remaining)
        edges = np.searchsorted(remaining[order], np.arange(1, remaining.max() + 1))
        values, q = np.zeros(len(rows)), np.zeros(size)
        for due in np.split(order, edges)[1:]:
            later = np.bincount(sources, counts * q[destinations], size)
            q = _means(rewards + gamma * later, visits, self._state_of)
            values[due] = q[self._pairs[pair, rows[due]]]
        return values


def _means(sums: np.ndarray, visits: np.ndarray, state_of: np.ndarray) -> np.ndarray:
    """A pair that was never logged gets its state's mean, or else the whole log's."""
    state_sums, state_visits = (np.bincount(state_of, each)[state_of] for each in (sums, visits))
    means = np.full(len(sums), sums.sum() / max(visits.sum(), 1))
    np.divide(state_sums, state_visits, out=means, where=state_visits > 0)
    return np.divide(sums, visits, out=means, where=visits > 0)
