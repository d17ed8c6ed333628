"""Judging validations and final scores by a run's `cost_limits`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfrl.agent.agent import Agent
from tfrl.envs.config import EnvConfig
from tfrl.errors import InputError

# With fewer, the best of many validations would owe its low costs to luck.
VALIDATION_EPISODES = 100
_STANDARD_ERRORS = 2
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


def surer_costs(
    logs: Mapping[str, float], limits: Limits, rounds: Iterable[pd.DataFrame]
) -> dict[str, float]:
    """A validation's costs, pooled with further `rounds` of as many episodes as it played.

    It takes rounds only until it is plain whether the limits are kept.
    """
    bounds = pd.Series({f"info_{key}": limit for key, limit in limits.items()})
    means = first = pd.Series({name: logs[f"val_{name}"] for name in bounds.index}).fillna(0)
    further: list[pd.DataFrame] = []
    for played in rounds:
        further.append(played[bounds.index].fillna(0))
        costs = pd.concat(further)
        means = (first + len(further) * costs.mean()) / (1 + len(further))
        errors = _STANDARD_ERRORS * costs.std() / np.sqrt(len(played) + len(costs))
        if (means - errors > bounds).any() or (means + errors <= bounds).all():
            break
    return {f"val_{name}": float(mean) for name, mean in means.items()}


def judge(episodes: pd.DataFrame, limits: Limits) -> Verdicts:
    """A limit is kept unless the episodes' mean cost is over it by more than its sampling error."""
    verdicts = {}
    for key, limit in limits.items():
        costs = episodes[f"info_{key}"].fillna(0).to_numpy()
        mean = float(costs.mean())
        error = _STANDARD_ERRORS * float(costs.std() / np.sqrt(max(len(costs) - 1, 1)))
        kept = _is_within(mean - error, limit)
        verdicts[key] = {"limit": limit, "mean": mean, "error": error, "kept": kept}
    return verdicts


def are_kept(result: Mapping[str, Any]) -> bool:
    """Whether a run's scored agent keeps every limit that the run has."""
    return all(verdict["kept"] for verdict in result.get("costs", {}).values())


def describe(verdicts: Verdicts) -> str:
    return "\n".join(
        f"{key}: {each['mean']:.4g} an episode (sampling error {each['error']:.2g}), which "
        f"{_standing(each)} its limit of {each['limit']:g}"
        for key, each in verdicts.items()
    )


def _standing(verdict: Mapping[str, Any]) -> str:
    if not verdict["kept"]:
        return "BREAKS"
    return "keeps" if _is_within(verdict["mean"], verdict["limit"]) else "is within that error of"


def _is_within(cost: float, limit: float) -> bool:
    return cost <= limit + _ROUNDING * abs(limit)
