"""Running a `TensorEnv` as a batch of environments: endless in training, or once for a score."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.envs import checks
from tfrl.envs.compiled.attributes import TensorAttributes
from tfrl.envs.compiled.tensor_env import TensorEnv
from tfrl.envs.info import SUCCESS, InfoMetrics
from tfrl.envs.python.bridge import Bridge, StepResult, overlay
from tfrl.errors import InputError
from tfrl.ops import noise
from tfrl.runtime import control
from tfrl.spaces.leaves import MASK, Nested, bounds
from tfrl.spaces.masks import flatten_mask
from tfrl.spaces.spaces import Observation, Spaces


class Simulator:
    """Adds a time limit and resets to a `TensorEnv`. Its state is the env's, and each one's age."""

    wrappers = ()

    def __init__(self, env: TensorEnv, num_envs: int, time_limit: int | None) -> None:
        self._attributes, self.num_envs = TensorAttributes(env, num_envs), num_envs
        self.get_attr, self.set_attr = self._attributes.get, self._attributes.set
        self.spaces = Spaces(env.observation_space, env.action_space)
        self.time_limit = min(filter(None, (env.max_episode_steps, time_limit)), default=None)
        self.info_metrics: InfoMetrics = ()
        self._inspect(env.reset(noise.split(tf.constant(0, tf.int64), num_envs)))

    @property
    def env(self) -> TensorEnv:
        return self._attributes.env

    def reset(self, seed: tf.Tensor) -> tuple[Any, Observation]:
        return self.start_in(self.env.reset(noise.split(seed, self.num_envs)))

    def start_in(self, state: Any) -> tuple[Any, Observation]:
        return (state, tf.zeros([self.num_envs], tf.int64)), self._observe(state)

    def find(self, name: str) -> Any:
        """The environment's own method of this name, or None."""
        # Looked up at each call, so that it sees the attributes that have been set since.
        return getattr(self.env, name, None) and (lambda *given: getattr(self.env, name)(*given))

    def require_info(self, who_asks: str, keys: Iterable[str]) -> None:
        for key in keys:
            if key not in self.info_keys:
                has = ", ".join(map(repr, self.info_keys)) or "no keys"
                raise InputError(f"{who_asks} {key!r}, but the environment's info has {has}.")

    def track_info(self, info_metrics: InfoMetrics) -> None:
        """Choose the keys of `info` that each `StepResult` holds. Only success may be absent."""
        self.require_info("`log_info` names", (m.key for m in info_metrics if m != SUCCESS))
        self.info_metrics = tuple(metric for metric in info_metrics if metric.key in self.info_keys)

    def step(self, carried: Any, action: tf.Tensor, seed: tf.Tensor) -> tuple[Any, StepResult]:
        step_seed, reset_seed = noise.fork(seed)
        carried, outcome = self.advance(carried, action, noise.split(step_seed, self.num_envs))
        ended = outcome.terminated | outcome.truncated
        carried = control.select_rows(ended, self.reset(reset_seed)[0], carried)
        return carried, outcome._replace(observation=self._observe(carried[0]))

    def advance(self, carried: Any, action: tf.Tensor, seeds: tf.Tensor) -> tuple[Any, StepResult]:
        """A step with no reset, from one seed for each environment."""
        state, age = carried
        state, reward, terminated = self.env.step(state, action, seeds)
        reward = self._checked("reward", reward, tf.TensorSpec([self.num_envs]))
        terminated = self._checked("terminated", terminated, tf.TensorSpec(reward.shape, tf.bool))
        age += 1
        truncated = age >= self.time_limit if self.time_limit else tf.zeros_like(terminated)
        valid, reached = tf.ones_like(terminated), self._observe(state)
        if self.spaces.masked:
            finished = (terminated | truncated) & self.spaces.allows_nothing(reached[MASK])
            reached[MASK] |= finished[:, None]
        info = self._info(state)
        return (state, age), StepResult(
            reward, terminated, truncated, valid, reached, reached, info
        )

    def faults(self, seen: Observation) -> dict[str, tf.Tensor]:
        """Where in `seen` each fault occurs that a graph cannot raise, by its message."""
        found = {}
        if self.spaces.masked:
            found[f"an {MASK} that allows no action"] = self.spaces.allows_nothing(seen[MASK])
        for name, leaf in self.spaces.leaves.items():
            if isinstance(leaf, gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete):
                low, high = (np.asarray(each, np.int64) for each in bounds(leaf))
                choice = tf.cast(seen[name], tf.int64)
                found[f"an {name} outside its space, {leaf}"] = (choice < low) | (choice > high)
        return found

    def _inspect(self, state: Nested) -> None:
        """See what the environment offers, and check its first observations."""
        if self.env.action_mask(state) is not None:
            self.spaces = dataclasses.replace(self.spaces, masked=True)
        self.spaces = self.spaces.obeying_observed_mask()
        self.info_keys = list(self.env.info(state))
        name, space = type(self.env).__name__, self.spaces.observation
        read = checks.ObservationReader(space, name, self.num_envs)
        checks.ValueChecks(space)(read(self.env.observe(state)))
        if self.spaces.masked:
            mask = np.array(self._observe(state)[MASK])
            checks.require_choice(mask, self.spaces.actions.choices, over=False)

    def _observe(self, state: Any) -> Observation:
        seen = self.spaces.flatten(self.env.observe(state))
        if self.spaces.given.masked:
            mask = self.env.action_mask(state)
            seen[MASK] = flatten_mask(self.spaces.action, mask, (self.num_envs,), tf)
        specs = self.spaces.given.specs(self.num_envs).items()
        return self.spaces.with_mask({k: self._checked(k, seen[k], spec) for k, spec in specs})

    def _info(self, state: Nested) -> tf.Tensor | None:
        if not self.info_metrics:
            return None
        info, spec = self.env.info(state), tf.TensorSpec([self.num_envs], tf.float64)
        values = tf.stack([self._checked(m.key, info[m.key], spec) for m in self.info_metrics], -1)
        return tf.stack([values, tf.ones_like(values)], axis=1)

    def _checked(self, name: str, value: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
        if not spec.shape.is_compatible_with(value.shape):
            raise InputError(
                f"Expected {type(self.env).__name__} to give {name} the shape {spec.shape} for "
                f"{self.num_envs} environments, got {value.shape}."
            )
        return tf.cast(value, spec.dtype)


class ScoringBridge(Bridge):
    """A `TensorEnv` for scores. It is seeded as `GymnasiumView` is, and never autoresets."""

    wrappers = ()

    def __init__(self, env: TensorEnv, num_envs: int) -> None:
        self._simulator = Simulator(env, num_envs, None)
        super().__init__(self._simulator.spaces, num_envs, self._simulator.time_limit)
        self.track_info(())

    def track_info(self, info_metrics: InfoMetrics) -> None:
        super().track_info(info_metrics)
        self._offered = [metric.key in self._simulator.info_keys for metric in info_metrics]
        self._simulator.track_info(tuple(itertools.compress(info_metrics, self._offered)))
        self._advance = tf.function(self._simulator.advance, autograph=False)

    def reset(self, seed: int) -> Observation:
        seeds = range(seed, seed + self.num_envs)
        self._generators = [gymnasium.utils.seeding.np_random(each)[0] for each in seeds]
        self._world, seen = self._simulator.start_in(self._simulator.env.reset(self._seeds()))
        self._seen = self._checked({name: np.array(leaf) for name, leaf in seen.items()})
        self._going = np.ones(self.num_envs, bool)
        return self._seen

    def step(self, actions: Nested, running: np.ndarray | None = None) -> StepResult:
        actions = tf.nest.map_structure(tf.constant, actions)
        self._world, outcome = self._advance(self._world, actions, self._seeds())
        reward, terminated, truncated, valid = (each.numpy() for each in outcome[:4])
        reward = np.where(self._going, reward, np.float32(0))
        checks.require_finite("reward", reward)
        reached = {name: leaf.numpy() for name, leaf in outcome.observation.items()}
        reached = overlay(self._seen, self._going, reached)
        self._going &= ~(terminated | truncated)
        self._seen = self._checked(reached, ~self._going)
        info = None
        if outcome.info is not None:
            info = np.zeros((self.num_envs, 2, len(self._keys)))
            info[..., self._offered] = outcome.info
        return StepResult(reward, terminated, truncated, valid, self._seen, self._seen, info)

    def _seeds(self) -> tf.Tensor:
        return tf.constant([each.integers(2**63) for each in self._generators], tf.int64)
