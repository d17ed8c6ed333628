"""Fitted Q evaluation by a table, which is exact where a log revisits a few states."""

import numpy as np

from tfrl.estimation.comparison import Comparison
from tfrl.estimation.episodes import FOLDS
from tfrl.estimation.fitted_q import Values
from tfrl.spaces.leaves import is_image

# The mean count of rows for each pair of a state and an action that a table needs.
_FEWEST_VISITS = 10


def fit_table(comparison: Comparison) -> Values | None:
    """None if the log is too varied for a table."""
    spaces, steps, episodes = comparison.spaces, comparison.steps, comparison.episodes
    if not spaces.actions.discrete or any(map(is_image, spaces.leaves.values())):
        return None
    rows = len(steps.reward)
    leaves = [
        np.concatenate([seen, steps.next_observation[name]]).reshape(2 * rows, -1)
        for name, seen in steps.observation.items()
    ]
    states, next_states = _numbered(np.hstack(leaves)).reshape(2, rows)
    all_states = np.r_[states, states, next_states]
    all_actions = np.concatenate([steps.action, comparison.chosen, comparison.next_chosen])
    pairs = _numbered(np.column_stack([all_states, all_actions]))
    logged, chosen, following = pairs.reshape(3, rows)
    if len(np.unique(logged)) * _FEWEST_VISITS > rows:
        return None
    state_of = np.empty(size := pairs.max() + 1, np.int64)
    state_of[pairs] = all_states

    order = np.argsort(episodes.remaining)
    edges = np.searchsorted(episodes.remaining[order], np.arange(2, episodes.reach + 1))
    rows_by_remaining = np.split(order, edges)
    values = Values(*np.empty((2, rows, FOLDS)))
    for fold in range(FOLDS):
        used = episodes.folds != fold
        visits = np.bincount(logged[used], minlength=size)
        rewards = np.bincount(logged[used], steps.reward[used], size)
        going_on = used & ~steps.terminated
        moves, counts = np.unique((logged * size + following)[going_on], return_counts=True)
        sources, destinations = np.divmod(moves, size)
        q = np.zeros(size)
        for due in rows_by_remaining:
            sums = rewards + episodes.gamma * np.bincount(sources, counts * q[destinations], size)
            q = _means(sums, visits, state_of)
            values.logged[due, fold], values.chosen[due, fold] = q[logged[due]], q[chosen[due]]
    return values


def _numbered(rows: np.ndarray) -> np.ndarray:
    """Equal rows get equal numbers, counted from zero."""
    whole = np.ascontiguousarray(rows).view(np.dtype((np.void, rows[0].nbytes)))
    return np.unique(whole.ravel(), return_inverse=True)[1]


def _means(sums: np.ndarray, visits: np.ndarray, state_of: np.ndarray) -> np.ndarray:
    """A pair that was never logged gets its state's mean, or else the whole log's."""
    state_sums, state_visits = (np.bincount(state_of, each)[state_of] for each in (sums, visits))
    means = np.full(len(sums), sums.sum() / visits.sum())
    np.divide(state_sums, state_visits, out=means, where=state_visits > 0)
    return np.divide(sums, visits, out=means, where=visits > 0)
