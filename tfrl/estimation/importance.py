"""Importance sampling: logged episodes, weighted by how much likelier the policy makes them.

A step's weight is the product of pi(a | s) / mu(a | s) over its episode so far, where mu is the
logged probability. An episode that has ended keeps its last weight.
"""

from typing import NamedTuple

import numpy as np

from tfrl.dynamics.episodes import Episodes
from tfrl.estimation.intervals import effective_size

FEWEST_EFFECTIVE_EPISODES = 10


class Weighting(NamedTuple):
    """The importance weights, and the estimate that they give.

    Attributes:
        trusted_steps: For how many of an episode's first steps they are fit to use.
        effective_episodes: What the last weights are worth.
        weights: Each row's, and zero after the trusted steps.
        largest: The largest of those.
        shortfall: By how much they average less than 1, beyond what chance explains. That is the
            share of the policy's episodes that the logger would never play.
        weighted_returns: Each episode's part in the sum over t of gamma^t (sum w_t r_t / sum w_t),
            which is their mean.
    """

    trusted_steps: int
    effective_episodes: float
    weights: np.ndarray
    largest: float
    shortfall: float
    weighted_returns: np.ndarray


def weigh(episodes: Episodes, log_ratios: np.ndarray, rewards: np.ndarray) -> Weighting:
    row_weights, returns = np.zeros(len(rewards)), np.zeros(episodes.count)
    logs, running = np.zeros(episodes.count), np.arange(episodes.count)
    trusted, effective, shortfall = 0, 0.0, 0.0
    for age in range(episodes.reach):
        running = running[episodes.lengths[running] > age]
        rows, earned = episodes.firsts[running] + age, np.zeros(episodes.count)
        logs[running] += log_ratios[rows]
        earned[running] = episodes.gamma**age * rewards[rows]
        weights = np.exp(np.minimum(logs, 100))
        effective, mean = effective_size(weights), weights.mean()
        error = weights.std() / np.sqrt(episodes.count)
        # True weights average 1. Wrong probabilities, or actions that are never logged, spoil that.
        if effective < FEWEST_EFFECTIVE_EPISODES - 1e-3 or abs(mean - 1) > 0.02 + 4 * error:
            break
        trusted, shortfall = age + 1, max(shortfall, 1 - mean - 2 * error)
        row_weights[rows], term = weights[running], weights @ earned / weights.sum()
        returns += term + weights / mean * (earned - term)
    return Weighting(trusted, effective, row_weights, row_weights.max(), shortfall, returns)


def doubly_robust(
    episodes: Episodes, weighting: Weighting, rewards: np.ndarray, q: np.ndarray, v: np.ndarray
) -> np.ndarray:
    """Each episode's D_0, where D_t = V_t + rho_t (r_t + gamma D_{t+1} - Q_t) (Jiang and Li 2016).

    After the trusted steps D_t is V_t, so the estimate falls back on the fit.
    """
    earlier_weights = np.where(episodes.ages == 0, 1.0, np.roll(weighting.weights, 1))
    return episodes.discounted_sums(earlier_weights * v + weighting.weights * (rewards - q))
