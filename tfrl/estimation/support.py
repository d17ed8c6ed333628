"""Whether a log holds actions like a policy's, in states like those where it would take them."""

import math

import numpy as np
import tensorflow as tf

from tfrl.estimation.comparison import Comparison

_STATES_CHECKED = 500
_NEIGHBOURS = 100
# The neighbours are sought among at most this many rows, and this many numbers in all.
_MOST_ROWS, _MOST_NUMBERS = 50_000, 2**25
# Continuous actions this close are alike, with the bounds at -1 and 1.
_NEAR = 0.1


def unsupported_share(comparison: Comparison) -> float:
    """The share of logged states where nothing like the policy's action was logged nearby.

    A continuous action is alike if it is as near to a neighbour's as 99% of the logged ones are.
    Beside choices, only the neighbours that made the same choices count.
    """
    steps, choices = comparison.steps, len(comparison.spaces.actions.choices)
    size = _states(comparison, np.arange(1)).size
    order = np.random.default_rng(0).permutation(len(steps.action))
    rows = order[: min(_MOST_ROWS, max(_MOST_NUMBERS // size, 2))]
    states = _states(comparison, rows)
    actions, chosen, norms = steps.action[rows], comparison.chosen[rows], np.square(states).sum(1)
    count = min(_NEIGHBOURS, len(rows) // 10 + 1, len(rows) - 1)

    policy_gaps: list[float] = []
    logged_gaps: list[float] = []
    for row in range(min(_STATES_CHECKED, len(rows))):
        distances = norms - 2 * (states @ states[row])
        # Every tie counts, since discrete states recur.
        near = distances <= np.partition(distances, count)[count] + 1e-6
        near[row] = True
        if comparison.spaces.actions.discrete:
            policy_gaps.append(not (actions[near] == chosen[row]).any(axis=0).all())
            continue
        policy_gaps.append(_nearest(actions[near], chosen[row], choices))
        near[row] = False
        if math.isfinite(gap := _nearest(actions[near], actions[row], choices)):
            logged_gaps.append(gap)
    usual = np.quantile(logged_gaps, 0.99) if logged_gaps else 0
    return float(np.mean(np.array(policy_gaps) > max(usual, _NEAR)))


def _states(comparison: Comparison, rows: np.ndarray) -> np.ndarray:
    seen = {name: leaf[rows] for name, leaf in comparison.steps.observation.items()}
    leaves = tf.nest.flatten(comparison.preprocessor.states(seen))
    return np.hstack([np.reshape(leaf, [len(rows), -1]) for leaf in leaves])


def _nearest(actions: np.ndarray, action: np.ndarray, choices: int) -> float:
    """The first `choices` columns must be equal, and the distance is that of the others."""
    gaps = (actions - action)[(actions == action)[:, :choices].all(axis=1), choices:]
    return math.sqrt(np.square(gaps).mean(axis=1).min(initial=np.inf))
