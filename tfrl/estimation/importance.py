"""Importance sampling: logged episodes, weighted by how much likelier the policy makes them.

A step's weight is the product of pi(a | s) / mu(a | s) over its episode so far, where mu is the
logged probability. An episode that has ended keeps its last weight.
"""

from typing import NamedTuple

import numpy as np

from tfrl.estimation.episodes import Episodes
from tfrl.estimation.intervals import Resampler

FEWEST_EFFECTIVE_EPISODES = 10


class Weighting(NamedTuple):
    """The importance weights, and the estimate that they give.

    Attributes:
        trusted_steps: For how many of an episode's first steps they are fit to use.
        effective_episodes: (sum w)^2 / sum w^2 of the last weights.
        weights: Each row's, and zero after the trusted steps.
        weighted_return: The sum over t of gamma^t (sum w_t r_t / sum w_t).
        resampled: That sum over the trusted steps, in each resample.
    """

    trusted_steps: int
    effective_episodes: float
    weights: np.ndarray
    weighted_return: float
    resampled: np.ndarray


def weigh(
    episodes: Episodes, log_ratios: np.ndarray, rewards: np.ndarray, resampler: Resampler
) -> Weighting:
    row_weights, terms, resampled = np.zeros(len(rewards)), [], np.zeros(resampler.count)
    trusted, effective, shares = 0, 0.0, np.ones(episodes.count)
    logs, running = np.zeros(episodes.count), np.arange(episodes.count)
    for age in range(episodes.reach):
        running = running[episodes.lengths[running] > age]
        rows, earned = episodes.firsts[running] + age, np.zeros(episodes.count)
        logs[running] += log_ratios[rows]
        earned[running] = episodes.gamma**age * rewards[rows]
        effective = 0.0
        if np.isfinite(largest := logs.max()):
            shares = np.exp(logs - largest)
            effective = float(shares.sum() ** 2 / np.square(shares).sum())
        terms.append(shares @ earned / shares.sum())
        if trusted == age and effective >= FEWEST_EFFECTIVE_EPISODES - 1e-3 and _average_one(logs):
            trusted += 1
            row_weights[rows] = np.exp(logs[running])
            totals = np.maximum(resampler.sums(shares), np.finfo(float).tiny)
            resampled += resampler.sums(shares * earned) / totals
    return Weighting(trusted, effective, row_weights, sum(terms), resampled)


def doubly_robust(
    episodes: Episodes, weighting: Weighting, rewards: np.ndarray, q: np.ndarray, v: np.ndarray
) -> np.ndarray:
    """Each episode's D_0, where D_t = V_t + rho_t (r_t + gamma D_{t+1} - Q_t) (Jiang and Li 2016).

    After the trusted steps D_t is V_t, so the estimate falls back on the fit.
    """
    earlier_weights = np.where(episodes.ages == 0, 1.0, np.roll(weighting.weights, 1))
    return episodes.discounted_sums(earlier_weights * v + weighting.weights * (rewards - q))


def _average_one(log_weights: np.ndarray) -> bool:
    """True weights average 1. Wrong probabilities, or actions that are never logged, spoil that."""
    weights = np.exp(np.minimum(log_weights, 100))
    return bool(abs(weights.mean() - 1) <= 0.02 + 4 * weights.std() / np.sqrt(len(weights)))
