"""Judging validations and final scores by a run's `cost_limits`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfrl.agent.agent import Agent
from tfrl.envs.config import EnvConfig
from tfrl.errors import InputError

# With fewer, the best of many validations would owe its low costs to luck.
VALIDATION_EPISODES = 100
_STANDARD_ERRORS = 2
# Looking after each round gives chance many tries, so stopping early takes more than a verdict.
_PLAIN_ERRORS = 3
# A close call takes at most nine more rounds of episodes, and two steps for each that trained.
_MOST_FURTHER_ROUNDS, _FURTHER_STEPS = 9, 2
_STANDINGS = {True: "keeps", None: "may be on either side of", False: "BREAKS"}
# Costs are summed from float32 numbers.
_ROUNDING = 1e-6

Limits = Mapping[str, float]
Verdicts = dict[str, dict[str, Any]]


def require_scored(agent: Agent, env: EnvConfig) -> None:
    """A cost that only a training wrapper gives would look like zero in every score."""
    episodes = agent.episodes(env, 1, log_info=dict.fromkeys(agent.cost_limits, "sum"))
    for key in agent.cost_limits:
        if episodes[f"info_{key}"].isna().all():
            raise InputError(
                f"`cost_limits` is judged without `training_wrappers`, and then no step gives "
                f"info[{key!r}]. Give it at every step, in the environment or in `wrappers`."
            )


def excess(logs: Mapping[str, float], limits: Limits) -> float:
    """How far a validation's mean costs are over their limits, each as a share of its limit."""
    over = [(logs[f"val_info_{key}"] - limit) / (abs(limit) or 1) for key, limit in limits.items()]
    # A key that no step gave is NaN, and has cost nothing.
    return sum(share for share in over if share > _ROUNDING)


def merit(logs: Mapping[str, float], limits: Limits) -> tuple[float, float]:
    """Orders validations: by how nearly they keep the limits, and then by their return."""
    return -excess(logs, limits), logs["val_return"]


def further_rounds(
    agent: Agent, env: EnvConfig, seed: int, count: int, length: float, trained: int
) -> Iterator[pd.DataFrame]:
    """What follows a round of `count` episodes from `seed` on, as far as `trained` steps pay."""
    affordable = int(_FURTHER_STEPS * trained / (count * length))
    sums = dict.fromkeys(agent.cost_limits, "sum")
    for place in range(1, 1 + min(affordable, _MOST_FURTHER_ROUNDS)):
        yield agent.episodes(env, count, seed=seed + place * count, log_info=sums)


def costs_until_plain(rounds: Iterable[pd.DataFrame], limits: Limits) -> pd.DataFrame:
    """Each episode's costs, by key, from as many `rounds` as tell them from the limits."""
    costs = pd.DataFrame(columns=list(limits), dtype=float)
    for played in rounds:
        named = pd.DataFrame({key: played[f"info_{key}"] for key in limits}).fillna(0)
        costs = pd.concat([costs, named], ignore_index=True)
        kept = [each["kept"] for each in judge(costs, limits, _PLAIN_ERRORS).values()]
        if False in kept or all(kept):
            break
    return costs


def judge(costs: pd.DataFrame, limits: Limits, errors: float = _STANDARD_ERRORS) -> Verdicts:
    """Each limit is "kept" or not, or that is None if it lies within the mean's sampling error."""
    verdicts = {}
    for key, limit in limits.items():
        mean, count = float(costs[key].mean()), len(costs)
        error = errors * math.sqrt(_variance(costs[key].to_numpy(), limit) / count)
        is_plain = _is_within(mean + error, limit) == _is_within(mean - error, limit)
        verdicts[key] = {
            "limit": limit,
            "mean": mean,
            "error": error,
            "episodes": count,
            "kept": _is_within(mean, limit) if is_plain else None,
        }
    return verdicts


def _variance(costs: np.ndarray, limit: float) -> float:
    """A rare cost's own variance grows with its count, so a lucky sample would look precise too.

    As in Wilson's interval, it is then that of such events at the rate that the limit allows.
    """
    seen = float(costs.var(ddof=1)) if len(costs) > 1 else 0.0
    if costs.min() < 0:
        return seen
    event = float(costs @ costs / costs.sum()) if costs.any() else 1.0
    at_limit = max(limit * (event - limit), 0)
    return max(seen, at_limit) if costs.mean() <= limit else min(seen, at_limit)


def none_broken(result: Mapping[str, Any]) -> bool:
    """Whether a run's scored agent is within sampling error of every limit that the run has."""
    return all(verdict["kept"] is not False for verdict in result.get("costs", {}).values())


def describe(verdicts: Verdicts) -> str:
    lines = [
        f"{key}: {each['mean']:.4g} an episode (sampling error {each['error']:.2g} over "
        f"{each['episodes']} episodes), which {_STANDINGS[each['kept']]} its limit of "
        f"{each['limit']:g}"
        for key, each in verdicts.items()
    ]
    if any(each["kept"] is None for each in verdicts.values()):
        lines.append("A higher `final_episodes` makes the error smaller.")
    return "\n".join(lines)


def _is_within(cost: float, limit: float) -> bool:
    return cost <= limit + _ROUNDING * abs(limit)
