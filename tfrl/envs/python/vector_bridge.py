"""The bridge to a `VectorEnv` in any autoreset mode, and frame stacking on top of one."""

import copy
import dataclasses
import re
from collections.abc import Sequence

import gymnasium
import numpy as np
from gymnasium import vector
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.envs import checks, running_statistics
from tfrl.envs.config import time_limit_of
from tfrl.envs.info import InfoMetrics
from tfrl.envs.layers import (
    action_space_of,
    attribute_of,
    kinds_around,
    layers,
    of_copies,
    one_copy,
)
from tfrl.envs.python import atari, pools
from tfrl.envs.python.bridge import Bridge, StepResult, overlay
from tfrl.envs.python.copies import MASK_METHOD
from tfrl.envs.stacking import Stacking
from tfrl.errors import InputError
from tfrl.runtime import private_apis
from tfrl.spaces.leaves import MASK, Nested
from tfrl.spaces.spaces import Observation, Spaces

# A vector environment's: arrays by key, or under DictInfoToList a dict for each environment.
_Info = dict[str, Nested] | list[dict[str, Nested]]

_TRANSFORMS = (vector.VectorObservationWrapper, vector.VectorActionWrapper)
# The wrappers that `gymnasium.make` adds, and Gymnasium's counter of episodes.
_PLAIN = {"TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"}
# In <Wrapper<Class<Id-v0>>> or <Wrapper<Class instance>>, as an environment prints itself.
_WRAPPER_NAME = re.compile(r"<(\w+)(?=<\w+(?:<| instance>))")


def _column(info: _Info, key: str, rows: int) -> list[Nested]:
    """Each environment's value of `key`, or None where it gave none."""
    if not isinstance(info, dict):
        return [each.get(key) for each in info]
    if info.get(key) is None:
        return [None] * rows
    values, given = info[key], info.get(f"_{key}", [True] * rows)
    if isinstance(values, dict):
        # Gymnasium's own vector environments say under _name which copies gave a value.
        names = [name for name in values if f"_{name}" in values] or values
        inner = {name: _column(values, name, rows) for name in names}
        values = [{name: each[row] for name, each in inner.items()} for row in range(rows)]
    return [values[row] if given[row] else None for row in range(rows)]


def _time_limit(envs: VectorEnv) -> int | None:
    inner = envs.unwrapped
    if pools.is_pool(inner):
        return pools.time_limit(inner)
    if atari.is_ale_vector(inner):
        return atari.time_limit(inner)
    if isinstance(inner, SyncVectorEnv):
        limits = [time_limit_of(env) for env in inner.envs]
        return max(filter(None, limits)) if all(limits) else None
    if found := of_copies(envs, private_apis.TIME_LIMIT):
        return max(found)
    registered = envs.spec.max_episode_steps if envs.spec else None
    return getattr(inner, "max_episode_steps", None) or registered


class VectorBridge(Bridge):
    """A `VectorEnv` as a bridge. `owned` says whether `close` closes it."""

    def __init__(self, envs: VectorEnv, *, owned: bool) -> None:
        spaces = Spaces(envs.single_observation_space, action_space_of(envs))
        super().__init__(spaces, envs.num_envs, _time_limit(envs))
        self._envs, self._seedable = envs, pools.takes_seeds(envs)
        self._spares: list[gymnasium.Env] = []
        self._inspect_wrappers()
        if owned:
            self._opened.callback(envs.close)
        settings: Nested = envs.unwrapped
        is_pool = pools.is_pool(settings)
        if is_pool or atari.is_ale_vector(settings):
            batch_size = settings.config["batch_size"] if is_pool else settings.batch_size
            if batch_size not in (0, self.num_envs):
                raise InputError("tfrl steps all copies at once, so batch_size must be num_envs.")
        declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))
        self._resetting = np.zeros(self.num_envs, bool)
        self._reader = checks.ObservationReader(
            spaces.observation, "The environment", self.num_envs
        )
        self._asks_for_masks = False
        if spaces.actions.choices:
            in_info = _column(self._reset_all(0)[1], MASK, self.num_envs)
            masked = any(mask is not None for mask in in_info)
            self._asks_for_masks = not masked and self._ask_for_masks() is not None
            spaces = dataclasses.replace(spaces, masked=masked or self._asks_for_masks)
            self.spaces = spaces.obeying_observed_mask()

    def reset(self, seed: int) -> Observation:
        self._resetting = np.zeros(self.num_envs, bool)
        return self._checked(self._read(*self._reset_all(seed)))

    def step(self, actions: Nested, running: np.ndarray | None = None) -> StepResult:
        info: _Info
        try:
            raw, reward, terminated, truncated, info = self._envs.step(actions)
        except ValueError as error:
            checks.refuse_old_api(error)
            raise
        reward, valid = np.array(reward, np.float32), ~self._resetting
        checks.require_finite("reward", reward)
        terminated, truncated = (valid & np.array(each, bool) for each in (terminated, truncated))
        ended, same_step = terminated | truncated, self._mode is AutoresetMode.SAME_STEP
        reached = observation = self._checked(self._read(raw, info), not same_step and ended)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif ended.any() and same_step:
            reached, info = self._final_steps(observation, info, ended)
        elif ended.any():
            fresh = self._read(*self._envs.reset(options={"reset_mask": ended}))
            observation = self._checked(overlay(reached, ended, fresh))
        may_be_late = bool(self.spaces.actions.choices) and not self.spaces.masked
        may_be_late &= not isinstance(info, dict) or MASK in info
        if may_be_late and any(mask is not None for mask in _column(info, MASK, self.num_envs)):
            checks.refuse_late_mask(self.spaces.observation)
        noted = self._tracked_info(info, valid)
        return StepResult(reward, terminated, truncated, valid, reached, observation, noted)

    def find(self, name: str) -> Nested:
        if found := attribute_of(self._envs, name):
            return found
        # Asking a subprocess for each batch would be slow, so a copy is made here.
        env = self._opened.enter_context(one_copy(self._envs))
        self._spares += [env] if env else []
        return None if env is None else attribute_of(env, name)

    def get_attr(self, name: str) -> Nested:
        if copies := self._copies_with(name):
            return copies.call("get_wrapper_attr", name)[0]
        if pools.is_pool(self._envs.unwrapped):
            raise AttributeError("EnvPool's environments run in C++, and have no attributes.")
        return getattr(self._layer_with(name), name)

    def set_attr(self, name: str, value: Nested) -> None:
        if not (copies := self._copies_with(name)):
            setattr(self._layer_with(name), name, value)
            return
        copies.set_attr(name, [copy.deepcopy(value) for _ in range(self.num_envs)])
        for env in self._spares:
            env.set_wrapper_attr(name, copy.deepcopy(value))

    def _copies_with(self, name: str) -> SyncVectorEnv | vector.AsyncVectorEnv | None:
        inner = self._envs.unwrapped
        if not isinstance(inner, SyncVectorEnv | vector.AsyncVectorEnv):
            return None
        return inner if all(inner.call("has_wrapper_attr", name)) else None

    def _layer_with(self, name: str) -> VectorEnv:
        return next((each for each in layers(self._envs) if hasattr(each, name)), self._envs)

    def _inspect_wrappers(self) -> None:
        """Refuse running statistics, and note the wrappers around each copy."""
        envs, inner = self._envs, self._envs.unwrapped
        running_statistics.refuse(envs)
        # Looking into a subprocess's environment means making one more, which a device forbids.
        text = inner.call("__str__")[0] if isinstance(inner, vector.AsyncVectorEnv) else None
        if text and _PLAIN.issuperset(_WRAPPER_NAME.findall(text)):
            self.wrappers = ()
        else:
            with one_copy(envs) as env:
                if env is not None:
                    running_statistics.refuse(env)
                    self.wrappers = kinds_around(env)
        if any(isinstance(each, _TRANSFORMS) for each in layers(envs)):
            self.wrappers = None  # It may stand in for a single environment's wrapper of any name.

    def _reset_all(self, seed: int) -> tuple[Nested, _Info]:
        return self._envs.reset(seed=seed) if self._seedable else self._envs.reset()

    def _ask_for_masks(self) -> Sequence[Nested] | None:
        method = attribute_of(self._envs, MASK_METHOD)
        return method() if method else of_copies(self._envs, MASK_METHOD)

    def _read(self, raw: Nested, info: _Info) -> Observation:
        observation = {name: values.copy() for name, values in self._reader(raw).items()}
        if self.spaces.given.masked:
            asked = self._ask_for_masks() if self._asks_for_masks else None
            masks = _column(info, MASK, self.num_envs) if asked is None else asked
            observation[MASK] = self._masks(masks)
        return observation

    def _masks(self, given: Sequence[Nested]) -> np.ndarray:
        """Every action is allowed where an environment gives no mask."""
        mask = np.ones((self.num_envs, self.spaces.actions.mask_width), bool)
        for row, each in enumerate(given):
            if each is not None:
                mask[row] = checks.flat_mask(each, self.spaces.actions, row)
        return mask

    def _final_steps(
        self, observation: Observation, info: _Info, ended: np.ndarray
    ) -> tuple[Observation, _Info]:
        """In same-step mode, where the step really led, and its own info."""
        rows, reached = self.num_envs, overlay(observation, ended, observation)
        keys = (MASK, *self._keys)
        columns = {key: _column(info, key, rows) for key in keys}
        infos = [{key: columns[key][row] for key in keys} for row in range(rows)]
        finals = info["final_obs"] if isinstance(info, dict) else _column(info, "final_obs", rows)
        final_infos = _column(info, "final_info", rows)
        for row in np.flatnonzero(ended):
            read = checks.ObservationReader(self.spaces.observation, f"Environment {row}")
            for name, values in read(finals[row]).items():
                reached[name][row] = values
            infos[row] = final_infos[row] or {}
        if self.spaces.given.masked:
            reached[MASK][ended] = self._masks(_column(infos, MASK, rows))[ended]
        return self._checked(reached, ended), infos

    def _tracked_info(self, info: _Info, valid: np.ndarray) -> np.ndarray | None:
        if isinstance(info, dict) and info.keys().isdisjoint(self._keys):
            return None
        noted = np.zeros((self.num_envs, 2, len(self._keys)))
        for place, key in enumerate(self._keys):
            for row, value in enumerate(_column(info, key, self.num_envs)):
                if value is not None and valid[row]:
                    noted[row, :, place] = checks.single_number(f"info[{key!r}]", value, row), 1
        return noted


class StackedBridge(Bridge):
    """Stacks the frames of environments that come only as a batch."""

    def __init__(self, inner: Bridge, depth: int) -> None:
        self._inner, self._stacking = inner, Stacking(inner.spaces.observation, depth)
        spaces = dataclasses.replace(inner.spaces, observation=self._stacking.space)
        super().__init__(spaces, inner.num_envs, inner.time_limit)
        self.wrappers = inner.wrappers
        self._opened.callback(inner.close)

    def reset(self, seed: int) -> Observation:
        self._stacks = self._stacking.start(np, self._inner.reset(seed))
        return self._stacks

    def step(self, actions: Nested, running: np.ndarray | None = None) -> StepResult:
        outcome = self._inner.step(actions, running)
        self._stacks = reached = self._stacking.push(np, self._stacks, outcome.next_observation)
        if (starts := outcome.terminated | outcome.truncated | ~outcome.valid).any():
            self._stacks = overlay(reached, starts, self._stacking.start(np, outcome.observation))
        return outcome._replace(next_observation=reached, observation=self._stacks)

    def track_info(self, info_metrics: InfoMetrics) -> None:
        self._inner.track_info(info_metrics)

    def find(self, name: str) -> Nested:
        return self._inner.find(name)

    def get_attr(self, name: str) -> Nested:
        return self._inner.get_attr(name)

    def set_attr(self, name: str, value: Nested) -> None:
        self._inner.set_attr(name, value)
