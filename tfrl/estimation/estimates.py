"""Three estimates of a policy's return from a log, and a verdict."""

from typing import Annotated

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfrl.agent import inspection
from tfrl.agent.agent import Agent
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.identities import identify
from tfrl.datasets.matching import conform
from tfrl.datasets.splitting import select, with_origin
from tfrl.dynamics.model import LogModel, spaces_to_judge_in
from tfrl.errors import InputError
from tfrl.estimation import importance, verdicts
from tfrl.estimation.comparison import Comparison, compare
from tfrl.estimation.intervals import Interval, Sample
from tfrl.estimation.methods import FEWEST_EPISODES, Found, Methods
from tfrl.estimation.report import DOUBLY_ROBUST, FITTED_Q, METHODS, WEIGHTED, Estimates
from tfrl.runtime import devices
from tfrl.settings import Config, Option

NO_REWARDS = "The log has no rewards, so it cannot say what a policy would earn."
_ALL_TRAINED_ON = (
    "The agent has learned from all of these episodes, or was chosen by them, and so has fitted "
    "their luck. Judge it on new ones, or set some aside with `holdout` (tfrl.hold_out)."
)


class _Arguments(Config):
    gamma: Annotated[float, Option("The discount.", at_least=0, at_most=1)]
    sample: Annotated[bool, Option("Estimate for sampled actions.")]
    updates: Annotated[int, Option("Updates of the fit.", at_least=1)]
    include_trained: Annotated[bool, Option("Use the episodes that the agent learned from too.")]


def obstacle(agent: Agent, dataset: Dataset) -> str | None:
    """Why no estimate can be made at all, if so."""
    if not dataset.has_rewards:
        return NO_REWARDS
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
    reward_range: ArrayLike | None = None,
    include_trained: bool = False,
) -> Estimates:
    """What `agent` would earn from the log's first states, over the log's own horizon.

    Returns a mapping from "fitted_q", "weighted_importance_sampling" and "doubly_robust" to a
    `value` with its 95% interval, `low` to `high`. A method is left out where the log cannot
    support it. Print it for the verdict.

    Args:
        gamma: The discount, if not the agent's. With 1 the estimate is of the plain return.
        sample: Estimate for sampled actions, in place of the greedy ones.
        updates: Of the network that fits Q. A short horizon takes as few as a tenth of them.
        reward_range: The least and the most that one step can pay, if the log may not show them.
        include_trained: Also use the episodes that the agent learned from, which flatter it.
    """
    if not isinstance(dataset, Dataset):
        raise InputError(
            f"Expected a tfrl.Dataset, got a {type(dataset).__name__}. See load_dataset."
        )
    if not isinstance(agent, Agent):
        raise InputError(f"Expected a tfrl agent, got a {type(agent).__name__}.")
    agent.require_built()
    if reason := obstacle(agent, dataset):
        raise InputError(reason)
    gamma = float(agent.clock.current("gamma", tf.float64)) if gamma is None else gamma
    given = _Arguments(gamma=gamma, sample=sample, updates=updates, include_trained=include_trained)
    spaces = spaces_to_judge_in(agent.spaces, dataset)
    dataset = conform(with_origin(dataset), spaces)
    extremes = checked_range(dataset, reward_range)
    usable = agent.trainer.seen.unseen(identify(dataset)) | include_trained
    if usable.any() and not usable.all():
        dataset = select(dataset, usable)

    model = LogModel(spaces, dataset, given.gamma)
    comparison, episodes = compare(agent, dataset, model, sample, extremes), model.episodes
    methods = Methods(comparison, given.updates)
    visits = None if model.obstacle else model.play(agent.policy(sample))
    weighting = _weighting(agent, dataset, comparison, sample)
    found: dict[str, Found | str]
    if not usable.any():
        found = dict.fromkeys(METHODS, _ALL_TRAINED_ON)
    elif episodes.count < FEWEST_EPISODES:
        found = dict.fromkeys(METHODS, _too_few(episodes.count))
    else:
        found = {FITTED_Q: methods.fitted_q(model, visits)}
        for name, method in ((WEIGHTED, methods.weighted), (DOUBLY_ROBUST, methods.doubly_robust)):
            found[name] = weighting if isinstance(weighting, str) else method(weighting)

    lowest, highest = comparison.return_range(episodes.annuities[-1])
    rounding = 1e-6 * np.abs(methods.logged.values).mean()

    def interval(of: Sample) -> Interval:
        margin = rounding if episodes.count >= FEWEST_EPISODES else np.inf
        return of.interval().widened(margin, margin)

    sound = {name: each for name, each in found.items() if isinstance(each, Found)}
    returns = {name: interval(each.sample).within(lowest, highest) for name, each in sound.items()}
    if {FITTED_Q, DOUBLY_ROBUST} <= sound.keys() and _apart(
        returns[FITTED_Q], returns[DOUBLY_ROBUST]
    ):
        found[FITTED_Q] = "It disagrees with the weighted estimates, which assume less."
        del sound[FITTED_Q], returns[FITTED_Q]
    gains = {name: interval(each.sample.minus(methods.logged)) for name, each in sound.items()}
    refused = {name: each for name, each in found.items() if isinstance(each, str)}
    method_used = verdicts.method_for(gains)
    verdict, reason = verdicts.CANNOT_TELL, refused.get(FITTED_Q, "")
    if method_used:
        (used, missed), gain = sound[method_used], gains[method_used]
        verdict, reason = verdicts.judge(method_used, gain, used.bias, episodes.count, missed)
    return Estimates(
        methods=returns,
        refused=refused,
        logged=interval(methods.logged).within(lowest, highest),
        method=method_used,
        difference=gains[method_used] if method_used else None,
        verdict=verdict,
        reason=reason,
        gamma=given.gamma,
        horizon=episodes.horizon,
        episodes=episodes.count,
        skipped_episodes=int((~usable).sum()) if usable.any() else 0,
        reward_range=extremes,
        effective_sample_size=None if isinstance(weighting, str) else weighting.effective_episodes,
        action_gap=comparison.action_gap(),
        unsupported_share=visits.strayed_share if visits else None,
        strays=visits.strays_by_step() if visits else {},
    )


def checked_range(dataset: Dataset, given: ArrayLike | None) -> tuple[float, float]:
    """`given`, or else the range of the rewards in the whole log that `dataset` is a part of."""
    assert dataset.origin
    lowest, highest = dataset.origin.reward_range
    if given is None:
        return lowest, highest
    try:
        low, high = map(float, np.asarray(given, np.float32))
    except (TypeError, ValueError):
        low = high = np.nan
    if not (np.isfinite([low, high]).all() and low <= high):
        raise InputError(f"`reward_range` takes two numbers, the lower first, not {given!r}.")
    if lowest < low or highest > high:
        raise InputError(
            f"`reward_range` is {low:g} to {high:g}, but the log's rewards run from {lowest:g} to "
            f"{highest:g}."
        )
    return low, high


def _too_few(episodes: int) -> str:
    return (
        f"An interval needs at least {FEWEST_EPISODES} episodes, and there are {episodes}. Log "
        "more, or cut long ones with `max_episode_steps`."
    )


def _apart(first: Interval, second: Interval) -> bool:
    return first.low > second.high or second.low > first.high


def _weighting(
    agent: Agent, dataset: Dataset, comparison: Comparison, sample: bool
) -> importance.Weighting | str:
    if dataset.action_probabilities is None:
        return "The log does not hold its actions' probabilities."
    if not (sample or comparison.spaces.actions.discrete):
        return "No logged action equals a greedy continuous one, so it needs `sample`."
    logs = np.where((comparison.chosen == comparison.steps.action).all(axis=1), 0.0, -np.inf)
    if sample:
        # The log may hold choices that the agent does not know, and so would never make.
        taken, sizes = comparison.steps.action, agent.spaces.actions.choices
        is_known = (taken[:, : len(sizes)] < sizes).all(axis=1)
        known = agent.spaces.actions.to_env(np.where(is_known[:, None], taken, comparison.chosen))
        seen = comparison.steps.observation | {"state": np.zeros((len(taken), 0), np.float32)}
        logs = np.where(is_known, inspection.log_probability(agent, seen, known), -np.inf)
    ratios = logs - np.log(dataset.action_probabilities)
    return importance.weigh(comparison.episodes, ratios, comparison.steps.reward)
