"""Three estimates of a policy's return from a log, and a verdict."""

from typing import Annotated, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.matching import conform
from tfrl.errors import InputError
from tfrl.estimation import importance, intervals, report
from tfrl.estimation.comparison import Comparison, compare
from tfrl.estimation.episodes import FOLDS
from tfrl.estimation.fitted_q import FittedQ
from tfrl.estimation.intervals import Interval, Resampler
from tfrl.estimation.report import DOUBLY_ROBUST, FITTED_Q, WEIGHTED, Estimates
from tfrl.estimation.support import unsupported_share
from tfrl.estimation.tabular import fit_table
from tfrl.runtime import devices
from tfrl.settings import Config, Option

_MOST_UNSUPPORTED = 0.1
# Importance sampling stands on its own only if its weights last for this share of the horizon.
_LEAST_TRUSTED = 0.5


class _Arguments(Config):
    gamma: Annotated[float, Option("The discount.", at_least=0, at_most=1)]
    sample: Annotated[bool, Option("Estimate for sampled actions.")]
    updates: Annotated[int, Option("Updates of the fit.", at_least=1)]


class _Fit(NamedTuple):
    """Fitted Q's estimates, and each row's Q(s, a) and V(s) by the fit that left that row out."""

    estimate: Interval
    difference: Interval
    q: np.ndarray
    v: np.ndarray


def obstacle(agent: Agent, dataset: Dataset) -> str | None:
    """Why no estimate can be made at all, if so."""
    if not dataset.has_rewards:
        return "The log has no rewards, so it cannot say what a policy would earn."
    if agent.state_size:
        return "An estimate from a log needs a policy without memory."
    return None


@devices.full_precision()
def estimate_return(
    agent: Agent,
    dataset: Dataset,
    *,
    gamma: float | None = None,
    sample: bool = False,
    updates: int = 20_000,
) -> Estimates:
    """What `agent` would earn from the log's first states, over the log's own horizon.

    Returns a mapping from "fitted_q", "weighted_importance_sampling" and "doubly_robust" to a
    `value` with its 95% interval, `low` to `high`. The last two need logged probabilities, and are
    left out where the log cannot support them. Print it for the verdict.

    Args:
        dataset: Best, episodes that the agent was not trained on. See `hold_out`.
        gamma: The discount, if not the agent's. With 1 the estimate is of the plain return.
        sample: Estimate for sampled actions, in place of the greedy ones.
        updates: Of the network that fits Q. A short horizon takes as few as a tenth of them.
    """
    if not isinstance(dataset, Dataset):
        raise InputError(f"Expected a tfrl.Dataset, got a {type(dataset).__name__}.")
    if not isinstance(agent, Agent):
        raise InputError(f"Expected a tfrl agent, got a {type(agent).__name__}.")
    agent.require_built()
    if reason := obstacle(agent, dataset):
        raise InputError(reason)
    gamma = float(agent.clock.current("gamma", tf.float64)) if gamma is None else gamma
    given = _Arguments(gamma=gamma, sample=sample, updates=updates)
    dataset = conform(dataset, agent.spaces)
    comparison = compare(agent, dataset, given.gamma, sample)
    episodes, rewards = comparison.episodes, comparison.steps.reward
    resampler, logged = Resampler(episodes.count), episodes.discounted_sums(rewards)

    fit = _fit(comparison, logged, given.updates)
    methods, method, difference = {FITTED_Q: fit.estimate}, FITTED_Q, fit.difference
    weighting, trusted = None, 0.0
    if not (refusal := _lack_of_ratios(comparison, dataset, sample)):
        log_ratios = _log_ratios(agent, dataset, comparison, sample)
        weighting = importance.weigh(episodes, log_ratios, rewards, resampler)
        # The share of the discounted horizon for which the weights can be used.
        trusted = episodes.annuities[weighting.trusted_steps] / episodes.annuities[-1]
        refusal = (
            f"The importance weights hold for {weighting.trusted_steps:,} of {episodes.horizon:,} "
            "steps: too few logged episodes go as the policy would."
        )
        if trusted >= _LEAST_TRUSTED:
            methods[WEIGHTED] = _weighted(comparison, weighting)
        if trusted:
            returns = importance.doubly_robust(episodes, weighting, rewards, fit.q, fit.v)
            # Past the trusted steps it rests on the fit, so the fit's margin is added to its own.
            fit_margin = (trusted < 1) * (fit.estimate.high - fit.estimate.value)
            methods[DOUBLY_ROBUST] = resampler.mean(returns).widened(fit_margin)
            if trusted >= _LEAST_TRUSTED:
                method = DOUBLY_ROBUST
                difference = resampler.mean(returns - logged).widened(fit_margin)

    lowest, highest = np.multiply(comparison.reward_range(), episodes.annuities[-1])
    # With too few episodes to resample, any return is possible. Otherwise allow for rounding.
    margin = np.inf if episodes.count < FOLDS else 1e-6 * np.abs(logged).mean()
    own = resampler.mean(logged).widened(margin).within(lowest, highest)
    difference = difference.widened(margin).within(lowest - highest, highest - lowest)
    unsupported = unsupported_share(comparison)
    verdict, reason = _judge(method, difference, episodes.count, unsupported * (trusted < 1))
    return Estimates(
        methods={k: each.widened(margin).within(lowest, highest) for k, each in methods.items()},
        refused={name: refusal for name in (WEIGHTED, DOUBLY_ROBUST) if name not in methods},
        logged=own,
        method=method,
        difference=difference,
        verdict=verdict,
        reason=reason,
        gamma=given.gamma,
        horizon=episodes.horizon,
        episodes=episodes.count,
        effective_sample_size=weighting.effective_episodes if weighting else None,
        action_gap=comparison.action_gap(),
        unsupported_share=unsupported,
    )


def _fit(comparison: Comparison, logged: np.ndarray, updates: int) -> _Fit:
    episodes, steps = comparison.episodes, comparison.steps
    values = fit_table(comparison) or FittedQ(comparison).fit(updates)
    q, v = (each[np.arange(len(each)), episodes.folds] for each in values)
    # Resampling cannot see a bias that every fit shares. Bellman errors on unseen rows can.
    next_v = np.where(steps.ended, 0.0, np.roll(v, -1))
    bias = abs(episodes.discounted_sums(steps.reward + episodes.gamma * next_v - q).mean())
    starts = values.chosen[episodes.firsts]
    used = (episodes.folds[episodes.firsts, None] != np.arange(FOLDS)) | (episodes.count < FOLDS)
    estimate, difference = (
        intervals.jackknife(each.mean(axis=0, where=used)).widened(bias)
        for each in (starts, starts - logged[:, None])
    )
    return _Fit(estimate, difference, q, v)


def _lack_of_ratios(comparison: Comparison, dataset: Dataset, sample: bool) -> str:
    if dataset.action_probabilities is None:
        return "The log does not hold its actions' probabilities."
    if not (sample or comparison.spaces.actions.discrete):
        return "No logged action equals a greedy continuous one, so it needs `sample`."
    return ""


def _log_ratios(agent: Agent, dataset: Dataset, comparison: Comparison, sample: bool) -> np.ndarray:
    logs = np.where((comparison.chosen == comparison.steps.action).all(axis=1), 0.0, -np.inf)
    if sample:
        masks = dataset.action_masks if comparison.spaces.masked else None
        logs = agent.log_probability(dataset.observations, dataset.actions, action_mask=masks)
    return logs - np.log(np.asarray(dataset.action_probabilities))


def _weighted(comparison: Comparison, weighting: importance.Weighting) -> Interval:
    """The interval allows the steps after the trusted ones any reward."""
    annuities, value = comparison.episodes.annuities, weighting.weighted_return
    rest = annuities[-1] - annuities[weighting.trusted_steps]
    low, high = np.quantile(weighting.resampled, intervals.TAILS)
    lowest, highest = np.multiply(comparison.reward_range(), rest)
    return Interval(value, min(low + lowest, value), max(high + highest, value))


def _judge(method: str, difference: Interval, episodes: int, unsupported: float) -> tuple[str, str]:
    if episodes < FOLDS:
        return report.CANNOT_TELL, f"An interval needs at least {FOLDS} episodes."
    if unsupported > _MOST_UNSUPPORTED:
        return report.CANNOT_TELL, (
            f"In {unsupported:.0%} of its states, the log holds no action like the policy's."
        )
    verdict = report.CANNOT_TELL
    if difference.low > 0 or difference.high < 0:
        verdict = report.BETTER if difference.low > 0 else report.WORSE
    return verdict, report.difference_in_words(method, difference)
