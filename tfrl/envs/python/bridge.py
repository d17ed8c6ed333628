"""A bridge is the one interface to a batch of environments that Python steps, of any kind."""

import abc
import contextlib
import copy
import functools
from typing import NamedTuple, TypeAlias

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.envs import checks
from tfrl.envs.info import InfoMetrics
from tfrl.envs.layers import WrapperKind, attribute_of
from tfrl.envs.python.copies import Copies, EnvInterface, Maker, Runner, columns_of
from tfrl.spaces.leaves import MASK, Nested
from tfrl.spaces.spaces import Observation, Spaces

# NumPy from Gymnasium's environments, and tensors from those in TensorFlow.
Array: TypeAlias = np.ndarray | tf.Tensor


class StepResult(NamedTuple):
    """What one step did to each environment."""

    reward: Array
    terminated: Array
    truncated: Array
    # False where an environment spent this step on a reset, which is no experience.
    valid: Array
    # Where the step led, even if the episode ended there.
    next_observation: Observation
    # What to act on next: after an episode's end, the start of another.
    observation: Observation
    # [N, 2, keys]: the tracked values of `info`, then whether each was given. None if none was.
    info: Array | None = None

    @property
    def lost(self) -> Array:
        """Where a worker was replaced. The episode was cut before this step, which never came."""
        return self.truncated & ~self.valid


class Bridge(abc.ABC):
    """Returns fresh arrays, which have been checked against the spaces."""

    # Whether a step can be `lost`.
    replaces_workers = False
    # Those around each copy, if that is known.
    wrappers: tuple[WrapperKind, ...] | None = None

    def __init__(self, spaces: Spaces, num_envs: int, time_limit: int | None) -> None:
        self.spaces, self.num_envs, self.time_limit = spaces, num_envs, time_limit
        self._check_values = checks.ValueChecks(spaces.observation)
        self._keys: list[str] = []
        self._opened = contextlib.ExitStack()

    @abc.abstractmethod
    def reset(self, seed: int) -> Observation:
        """Start new episodes. Environment i is seeded with `seed` + i."""

    @abc.abstractmethod
    def step(self, actions: Nested, running: np.ndarray | None = None) -> StepResult:
        """Environments that are not `running` may be left alone, and their rows mean nothing."""

    def track_info(self, info_metrics: InfoMetrics) -> None:
        """Choose the keys of `info` that each `StepResult` holds."""
        self._keys = [metric.key for metric in info_metrics]

    def find(self, name: str) -> Nested:
        """The environment's own method of this name, or None."""
        return None

    def get_attr(self, name: str) -> Nested:
        """One copy's attribute, under any wrappers, or an `AttributeError`."""
        raise AttributeError("these environments have no attributes to set.")

    def set_attr(self, name: str, value: Nested) -> None:
        """Give every copy its own copy of `value`, for an attribute that `get_attr` has found."""
        raise NotImplementedError

    def close(self) -> None:
        """Release whatever tfrl opened. A user's own object stays open."""
        self._opened.close()

    def _checked(self, observation: Observation, over: np.ndarray | bool = False) -> Observation:
        """`observation`, with any mask that it holds. Rows that are `over` need no action."""
        self._check_values(observation)
        if self.spaces.mask_observed:
            observation = self.spaces.with_mask(observation, np)
        if MASK in observation:
            checks.require_choice(observation[MASK], self.spaces.actions.choices, over)
        return observation


def overlay(base: Observation, rows: np.ndarray, other: Observation) -> Observation:
    """A copy of `base`, with these `rows` from `other`."""
    merged = {name: base[name].copy() for name in other}
    for name, values in merged.items():
        values[rows] = other[name][rows]
    return merged


class CopyBridge(Bridge):
    """Copies of an environment, which `runner` steps. `make` is None for a user's own object."""

    def __init__(self, runner: Runner, interface: EnvInterface, make: Maker | None) -> None:
        super().__init__(interface.spaces, len(runner.records), interface.time_limit)
        self.wrappers, self.replaces_workers = interface.wrappers, runner.replaces_workers
        self._runner, self._make = runner, make
        if make:
            self._opened.callback(runner.close)
        self._columns = columns_of(runner.records)
        self._actions = columns_of(runner.records["action"])
        self._reached, self._fresh = (columns_of(runner.records[k]) for k in ("reached", "fresh"))

    @property
    def first(self) -> gymnasium.Env:
        """A copy in this process. If all are in workers, which are slow to reach, one is made."""
        return self._runner.envs[0] if isinstance(self._runner, Copies) else self._spare

    @functools.cached_property
    def _spare(self) -> gymnasium.Env:
        assert self._make is not None
        return self._opened.enter_context(self._make())

    def track_info(self, info_metrics: InfoMetrics) -> None:
        super().track_info(info_metrics)
        self._runner.run("track_info", self._keys)

    def reset(self, seed: int) -> Observation:
        self._runner.run("reset", seed)
        return self._checked({name: values.copy() for name, values in self._fresh.items()})

    def step(self, actions: Nested, running: np.ndarray | None = None) -> StepResult:
        columns = self._columns
        for name, part in self.spaces.actions.flatten(actions).items():
            self._actions[name][:] = part
        columns["idle"][:] = running is not None and ~running
        self._runner.run("step")
        reward, terminated, truncated = (
            columns[name].copy() for name in ("reward", "terminated", "truncated")
        )
        checks.require_finite("reward", reward)
        ended = terminated | truncated
        reached = {name: values.copy() for name, values in self._reached.items()}
        reached = observation = self._checked(reached, ended)
        if np.count_nonzero(ended):
            observation = self._checked(overlay(reached, ended, self._fresh))
        info = None
        if np.count_nonzero(informed := columns["informed"]):
            info = np.where(informed[:, None, None], columns["info"][..., : len(self._keys)], 0.0)
        return StepResult(
            reward, terminated, truncated, ~columns["lost"], reached, observation, info
        )

    def find(self, name: str) -> Nested:
        return attribute_of(self.first, name)

    def get_attr(self, name: str) -> Nested:
        try:
            return self.first.get_wrapper_attr(name)
        except AttributeError as error:  # It names the outermost wrapper, which may be tfrl's.
            kind = type(self.first.unwrapped).__name__
            raise AttributeError(f"{kind} has no attribute {name!r}.") from error

    def set_attr(self, name: str, value: Nested) -> None:
        if not isinstance(self._runner, Copies):
            # First, so that a value which the environment refuses reaches no worker.
            self._spare.set_wrapper_attr(name, copy.deepcopy(value))
        self._runner.run("set_attr", name, value)
