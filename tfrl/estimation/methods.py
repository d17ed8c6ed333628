"""Each way to estimate a return, as a sample whose mean is the estimate, or why it is not sound."""

import functools
from typing import NamedTuple

import numpy as np

from tfrl.dynamics.model import LogModel, Visits
from tfrl.estimation import importance
from tfrl.estimation.comparison import Comparison
from tfrl.estimation.fitted_q import FittedQ, Pair, QValues
from tfrl.estimation.intervals import Sample, effective_size
from tfrl.estimation.tabular import QTable

FEWEST_EPISODES = 5
MOST_STRAYED = 0.03
# The importance weights must last for this share of the discounted horizon.
_LEAST_TRUSTED = 0.9
# An event that n tries have not shown may still come 3 times in n.
_RULE_OF_THREE = 3


class Found(NamedTuple):
    """`missed_rate` is how often in an episode something might happen that the log never shows."""

    sample: Sample
    missed_rate: float


class Methods:
    """Each method gives what it `Found`, or a sentence that says why it gives nothing."""

    def __init__(self, comparison: Comparison, updates: int) -> None:
        self._comparison, self._updates = comparison, updates
        self._episodes, self._rewards = comparison.episodes, comparison.steps.reward
        # How much less and more than usual a single step might pay.
        self._step_swing = np.abs(np.subtract(comparison.reward_range, self._rewards.mean()))
        self._returns = self._episodes.discounted_sums(self._rewards)
        returns = self._returns
        self.logged = Sample(returns, self._swing(returns.mean()), self._episodes.count)

    def fitted_q(self, model: LogModel, visits: Visits | None) -> Found | str:
        """Q at the first states, plus its errors on the logged steps that the policy's resemble."""
        episodes, count = self._episodes, self._episodes.count
        if visits is None:
            return model.obstacle
        if visits.strayed_share > MOST_STRAYED:
            return _where_it_strays(model, visits)
        row_weights = np.bincount(visits.rows, visits.weights)
        effective = effective_size(np.bincount(episodes.of_row[visits.rows], visits.weights))
        if effective < FEWEST_EPISODES:
            return (
                f"The steps that the policy would take are like those of only {effective:.0f} "
                f"logged episodes. Log at least {count * FEWEST_EPISODES / effective - count:,.0f} "
                "more, or some in which the operator acts as the policy does."
            )
        rows, remaining = visits.rows, visits.remaining
        later = self._q(Pair.NEXT, rows, remaining - 1) * ~self._comparison.steps.terminated[rows]
        errors = (
            self._rewards[rows] + episodes.gamma * later - self._q(Pair.LOGGED, rows, remaining)
        )
        starts = self._q(Pair.CHOSEN, episodes.firsts, episodes.remaining[episodes.firsts])
        values = starts + count * np.bincount(episodes.of_row[rows], visits.weights * errors, count)

        # The fit and the model err in different ways, so the interval reaches as far as either.
        doubts = np.array([0, starts.mean() - values.mean(), visits.mean_return() - values.mean()])
        strays = float(visits.weights @ visits.strays)
        bias = np.array([-doubts.min(), doubts.max()]) + strays * self._step_swing
        usual_weight = row_weights @ row_weights / row_weights.sum()
        # An unseen outcome would take the place of a reward on which the estimate leans.
        leaned_on = np.average(self._rewards[: len(row_weights)], weights=np.square(row_weights))
        swing = np.abs(np.subtract(self._comparison.reward_range, leaned_on))
        swing = np.maximum(swing, [-errors.min(), errors.max()])
        if self._comparison.steps.terminated.any():  # Then any step might end an episode.
            at_stake = np.average(later, weights=visits.weights)
            swing = np.maximum(swing, [at_stake, -at_stake])
        sample = Sample(values, count * usual_weight * swing, effective, bias)
        return Found(sample, _RULE_OF_THREE * usual_weight + strays)

    def weighted(self, weighting: importance.Weighting) -> Found | str:
        return self._distrust(weighting) or self._of_weights(weighting, weighting.weighted_returns)

    def doubly_robust(self, weighting: importance.Weighting) -> Found | str:
        if reason := self._distrust(weighting):
            return reason
        episodes, rows = self._episodes, np.arange(len(self._rewards))
        q, v = (self._q(pair, rows, episodes.remaining) for pair in (Pair.LOGGED, Pair.CHOSEN))
        values = importance.doubly_robust(episodes, weighting, self._rewards, q, v)
        return self._of_weights(weighting, values)

    @functools.cached_property
    def _q(self) -> QValues:
        return QTable.of(self._comparison) or FittedQ(self._comparison, self._updates)

    def _swing(self, mean: float) -> np.ndarray:
        """An unseen episode may be like the log's extremes, or hold one extreme reward."""
        return np.maximum(
            self._step_swing, [mean - self._returns.min(), self._returns.max() - mean]
        )

    def _distrust(self, weighting: importance.Weighting) -> str:
        annuities = self._episodes.annuities
        if annuities[weighting.trusted_steps] >= _LEAST_TRUSTED * annuities[-1]:
            return ""
        return (
            f"The importance weights hold for {weighting.trusted_steps:,} of "
            f"{self._episodes.horizon:,} steps: too few logged episodes go as the policy would."
        )

    def _of_weights(self, weighting: importance.Weighting, values: np.ndarray) -> Found:
        annuities, swing = self._episodes.annuities, self._swing(values.mean())
        if self._episodes.horizon == 1:
            swing = np.abs(np.subtract(self._comparison.reward_range, values.mean()))
        # The steps after the trusted ones may pay anything.
        rest = np.ptp(
            self._comparison.return_range(annuities[-1] - annuities[weighting.trusted_steps])
        )
        effective = max(weighting.effective_episodes, importance.FEWEST_EFFECTIVE_EPISODES)
        sample = Sample(
            values, weighting.largest * swing, effective, rest + weighting.shortfall * swing
        )
        return Found(sample, _RULE_OF_THREE * weighting.largest / len(values) + weighting.shortfall)


def _where_it_strays(model: LogModel, visits: Visits) -> str:
    causes = np.take(model.neighbours.causes, visits.causes[visits.strays])
    words, counts = np.unique(causes, return_counts=True)
    cause, when = words[counts.argmax()], ""
    if visits.ages.any():
        steps = np.flatnonzero(visits.strays)[causes == cause]
        firsts = steps[np.unique(visits.episodes[steps], return_index=True)[1]]
        when = f", usually from step {np.median(visits.ages[firsts]) + 1:,.0f}"
    return (
        f"The policy would spend {visits.strayed_share:.0%} of its steps outside the log: "
        f"{cause}{when}. Log episodes that go there, or train a policy that stays "
        "nearer to the log."
    )
