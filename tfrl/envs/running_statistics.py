"""Refusing wrappers that keep running statistics, such as Gymnasium's `NormalizeObservation`.

No file keeps such statistics and each new copy starts them afresh, so a score would be of another
task than the one learned. A user's own wrapper is judged by what it does: a clone of it plays one
episode of a stand-in environment, after one earlier episode or after another.
"""

import collections
import copy
import itertools
import random
import types
import warnings
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import vector, wrappers
from gymnasium.vector import VectorEnv

from tfrl.envs.layers import layers
from tfrl.errors import InputError
from tfrl.spaces.leaves import Nested, leaves, pick
from tfrl.spaces.sequences import pad, padded

_REMEDIES = {
    "observations": "Remove it: tfrl's own normaliser, `normalize_observations`, is saved and "
    "exported with the agent.",
    "rewards": "Remove it and use tfrl's own normaliser, `normalize_rewards`, or move it to "
    "`training_wrappers`, which scores leave out.",
}
_NORMALIZERS: dict[str, Any] = {
    "observations": (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation),
    "rewards": (wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
}
_TRANSFORMS = (
    *(gymnasium.ObservationWrapper, gymnasium.RewardWrapper),
    *(vector.VectorObservationWrapper, vector.VectorRewardWrapper),
)
_GENERATORS = np.random.Generator | np.random.RandomState | random.Random
_EARLIER_STEPS, _LATER_STEPS = 16, 32
# A plain wrapper that has changed nothing in this many steps is stopped, since it may be a logger.
_STEPS_TO_SHOW_A_CHANGE = 3
# Noise from outside the wrapper does not give the same two results this many times over.
_REPEATS = 10
# Gymnasium samples a Sequence with four items on average.
_MOST_SAMPLED_ITEMS = 100


def refuse(env: gymnasium.Env | VectorEnv, shaping: Iterable[gymnasium.Env] = ()) -> None:
    """Raise if a wrapper of `env` keeps any. Those among `shaping` may keep them of rewards."""
    unscored = set(map(id, shaping))
    for layer in list(layers(env))[:-1]:
        for part in _parts_with_statistics(layer):
            if part != "rewards" or id(layer) not in unscored:
                raise InputError(
                    f"The wrapper {type(layer).__name__} changes {part} by statistics of earlier "
                    f"episodes, so a score would not be true. {_REMEDIES[part]}"
                )


def _parts_with_statistics(layer: Any) -> list[str]:
    for part, kinds in _NORMALIZERS.items():
        if isinstance(layer, kinds):
            return [part] if layer.update_running_mean else []
    if type(layer).__module__.startswith(("gymnasium.", "tfrl.")):
        if not type(layer).__name__.startswith("Transform"):
            return []
    elif not isinstance(layer, _TRANSFORMS) and not _holds_amounts(layer):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            return _parts_that_remember(layer)
    except Exception:  # It cannot be cloned, or it needs more than the stand-in has.
        return []


def _holds_amounts(holder: object, depth: int = 3) -> bool:
    """Whether its attributes have room for a statistic."""
    values = [value for name, value in getattr(holder, "__dict__", {}).items() if name != "env"]
    kinds = float | np.floating | np.ndarray | list | dict | collections.deque
    return any(isinstance(v, kinds) or (depth and _holds_amounts(v, depth - 1)) for v in values)


def _parts_that_remember(layer: Any) -> list[str]:
    """Those whose last value differs with the earlier episode, and with nothing else."""
    first, second = _play(layer, earlier=1), _play(layer, earlier=2)
    parts = [part for part in first if not _close(first[part], second[part])]
    for earlier, expected in [(1, first), (2, second)] * _REPEATS:
        again = _play(layer, earlier) if parts else {}
        parts = [part for part in parts if _close(again[part], expected[part])]
    return parts


def _play(layer: Any, earlier: int) -> dict[str, np.ndarray]:
    """The last observation and reward that a clone gives. Empty if it only passes them on."""
    stand_in = (_VectorStandIn if isinstance(layer, VectorEnv) else _StandIn)(layer.env)
    clone, actions = _clone(layer, stand_in), copy.deepcopy(layer.action_space)
    actions.seed(0)
    action, changes = actions.sample(), isinstance(layer, _TRANSFORMS)
    for script, steps in ((earlier, _EARLIER_STEPS), (0, _LATER_STEPS)):
        # Reset the wrapper's random generators, or their progress would pass for a statistic.
        noise = {name: each for name, each in vars(layer).items() if isinstance(each, _GENERATORS)}
        vars(clone).update(copy.deepcopy(noise))
        stand_in.follow(script)
        clone.reset(seed=0)
        for step in range(1, steps + 1):
            given = _as_arrays(clone, *clone.step(action)[:2])
            inner = _as_arrays(stand_in, *stand_in.last)
            changes |= not all(_close(given[part], inner[part]) for part in given)
            if step == _STEPS_TO_SHOW_A_CHANGE and not changes:
                return {}
    return given


def _clone(layer: Any, inner: object) -> Any:
    """A deep copy of one wrapper, around `inner`, with its own copy of what its functions keep."""
    memo: dict[int, Any] = {id(each): inner for each in layers(layer.env)}
    clone = copy.deepcopy(layer, memo)
    for name, value in vars(layer).items():
        if isinstance(value, types.FunctionType) and (cells := value.__closure__):
            kept = tuple(types.CellType(copy.deepcopy(cell.cell_contents, memo)) for cell in cells)
            parts = value.__code__, value.__globals__, None, value.__defaults__, kept
            vars(clone)[name] = types.FunctionType(*parts)
    return clone


def _as_arrays(env: Any, observation: Nested, reward: Nested) -> dict[str, np.ndarray]:
    space = padded(env.observation_space, _MOST_SAMPLED_ITEMS)
    parts = [np.ravel(pick(pad(space, observation), path)) for path in leaves(space)]
    return {"observations": np.concatenate(parts), "rewards": np.array(reward, ndmin=1)}


def _close(these: np.ndarray, those: np.ndarray) -> bool:
    return these.shape == those.shape and np.allclose(these, those, 1e-4, 1e-6, equal_nan=True)


class _Scripted:
    """Has the spaces of `real`, and gives seeded observations and rewards whatever is done."""

    def __init__(self, real: Any) -> None:
        self.observation_space = copy.deepcopy(real.observation_space)
        self.action_space = copy.deepcopy(real.action_space)
        self.metadata = real.metadata
        self._shape: tuple[int, ...] = ()
        if isinstance(real, VectorEnv):
            self.single_observation_space = real.single_observation_space
            self.single_action_space = real.single_action_space
            self.num_envs, self._shape = real.num_envs, (real.num_envs,)

    def follow(self, script: int) -> None:
        self.observation_space.seed(script)
        rewards = np.random.default_rng(script).uniform(2, 5, (3, *self._shape)) * 3**script
        turns = [(self.observation_space.sample(), reward) for reward in rewards]
        # The script is finite, so a wrapper that steps until some event raises and does not hang.
        self._turns = itertools.islice(itertools.cycle(turns), 2000)

    def reset(self, *, seed: int | None = None, options: Nested = None) -> tuple[Nested, dict]:
        self.np_random = np.random.default_rng(0)
        return self.step(None)[::4]

    def step(self, action: Nested) -> Nested:
        self.last, no = next(self._turns), np.zeros(self._shape, bool)[()]
        return *copy.deepcopy(self.last), no, no, collections.defaultdict(float)


class _StandIn(_Scripted, gymnasium.Env):
    pass


class _VectorStandIn(_Scripted, VectorEnv):
    pass
