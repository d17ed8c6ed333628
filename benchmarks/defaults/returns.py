"""A policy's expected return on a task, and the two returns between which scores run."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Sequence

from benchmarks.defaults.tasks import Task
from benchmarks.runners.protocol import SCORING_SEED, Policy


def expected_return(task: Task, policy: Policy) -> float:
    """Exact where the task lists its outcomes, and otherwise the mean over seeded episodes."""
    env = task.make()
    if not hasattr(env.unwrapped, "P"):
        return played_return(task, policy, task.episodes)
    states = np.arange(len(env.unwrapped.P))
    observe = getattr(env.unwrapped, "observe", int)
    actions = policy(np.array([observe(state) for state in states]))
    return _backward_induction(task, env, lambda values: values[states, actions])


def played_return(task: Task, policy: Policy, episodes: int) -> float:
    """It is minus infinity if a mean cost is over its limit by more than two standard errors."""
    limits = task.settings.get("cost_limits", {})
    costs = {key: np.zeros(episodes) for key in limits}
    playing = {row: task.make() for row in range(episodes)}
    # Rows stay after their episodes end, since a compiled policy is traced for each batch size.
    observations = [env.reset(seed=SCORING_SEED + row)[0] for row, env in playing.items()]
    space = playing[0].observation_space
    total = 0.0
    while playing:
        actions = _rows(policy(_batch(space, observations)))
        for row, env in list(playing.items()):
            observations[row], reward, terminated, truncated, info = env.step(actions[row])
            total += float(reward)
            for key in limits:
                costs[key][row] += info[key]
            if terminated or truncated:
                playing.pop(row).close()
    for key, limit in limits.items():
        if costs[key].mean() - 2 * costs[key].std() / np.sqrt(episodes) > limit:
            return -np.inf
    return total / episodes


def _batch(space: gymnasium.Space, rows: list[Any]) -> Any:
    """As `predict` takes it. The rows of a Sequence differ in length, so they stay a list."""
    if isinstance(space, Dict):
        return {key: _batch(part, [row[key] for row in rows]) for key, part in space.items()}
    return list(rows) if isinstance(space, Sequence) else np.array(rows)


def _rows(actions: Any) -> Any:
    """A batch of Dict actions as a list of them."""
    if not isinstance(actions, dict):
        return actions
    rows = zip(*map(_rows, actions.values()), strict=True)
    return [dict(zip(actions, row, strict=True)) for row in rows]


def _backward_induction(
    task: Task, env: gymnasium.Env, choose: Callable[[np.ndarray], np.ndarray]
) -> float:
    """The return up to the time limit. `choose` takes values [states, actions] to [states]."""
    table, choices = env.unwrapped.P, env.action_space.n
    outcomes = [
        (state * choices + action, *outcome)
        for state in range(len(table))
        for action in range(choices)
        for outcome in table[state][action]
    ]
    pair, chance, following, reward, terminated = map(np.array, zip(*outcomes, strict=True))
    values = np.zeros(len(table))
    for _ in range(task.time_limit or env.spec.max_episode_steps):
        gains = chance * (reward + np.where(terminated, 0, values[following]))
        values = choose(np.bincount(pair, gains).reshape(-1, choices))
    return float(env.unwrapped.initial_state_distrib @ values)


@functools.cache
def best_return(task: Task) -> float:
    """The published figure, or else the return of the problem's rule, or else the optimum."""
    if task.published:
        return task.published[0]
    env = task.make()
    if hasattr(env.unwrapped, "rule"):
        return expected_return(task, env.unwrapped.rule)
    return _backward_induction(task, env, lambda values: values.max(axis=1))


def constant_return(task: Task) -> float:
    """The best constant action's return: of every choice, or of 61 points in a Box or Dict."""
    env = task.make()
    space = env.action_space
    if isinstance(space, Dict):
        space.seed(0)
        actions = [space.sample() for _ in range(61)]
    elif not task.continuous:
        actions = np.arange(space.n)
    elif space.shape == (1,):
        actions = np.linspace(space.low, space.high, 61)
    else:
        space.seed(0)
        actions = [(space.low + space.high) / 2, *(space.sample() for _ in range(60))]
    policies = [functools.partial(_repeat, action) for action in actions]
    if len(policies) > 10:  # A tenth of the episodes is enough to rule most of them out.
        policies.sort(key=lambda policy: played_return(task, policy, task.episodes // 10))
        policies = policies[-3:]
    return max(expected_return(task, policy) for policy in policies)


def _repeat(action: Any, observations: Any) -> Any:
    if isinstance(action, dict):
        return {key: _repeat(part, observations) for key, part in action.items()}
    if isinstance(observations, dict):
        return _repeat(action, next(iter(observations.values())))
    return np.stack([action] * len(observations))
