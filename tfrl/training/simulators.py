"""Batches of environments that a graph can step: in TensorFlow itself, or over the bridge."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.envs.bridge import Bridge, Outcome
from tfrl.envs.making import Env, open_for_training
from tfrl.envs.spaces import Observation, Spaces
from tfrl.envs.tensor_env import TensorEnv
from tfrl.errors import InputError
from tfrl.ops import control, noise


class TensorSimulator:
    """Adds a time limit and resets to a `TensorEnv`. Its state is the env's, and each one's age."""

    in_graph = True

    def __init__(self, env: TensorEnv, num_envs: int, time_limit: int | None) -> None:
        self.env, self.num_envs = env, num_envs
        self.spaces = Spaces(env.observation_space, env.action_space)
        self.time_limit = min(filter(None, (env.max_episode_steps, time_limit)), default=None)

    def reset(self, seed: tf.Tensor) -> tuple[Any, Observation]:
        state = self.env.reset(noise.split(seed, self.num_envs))
        return (state, tf.zeros([self.num_envs], tf.int64)), self._observe(state)

    def step(self, carried: Any, action: tf.Tensor, seed: tf.Tensor) -> tuple[Any, Outcome]:
        state, age = carried
        step_seed, reset_seed = noise.fork(seed)
        state, reward, terminated = self.env.step(
            state, action, noise.split(step_seed, self.num_envs)
        )
        reward = self._checked("reward", reward, tf.TensorSpec([self.num_envs]))
        terminated = self._checked("terminated", terminated, tf.TensorSpec(reward.shape, tf.bool))
        age += 1
        truncated = age >= self.time_limit if self.time_limit else tf.zeros_like(terminated)
        carried = control.select_rows(
            terminated | truncated, self.reset(reset_seed)[0], (state, age)
        )
        valid = tf.ones_like(terminated)
        reached, current = self._observe(state), self._observe(carried[0])
        return carried, Outcome(reward, terminated, truncated, valid, reached, current)

    def reporting_errors(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def close(self) -> None:
        pass

    def _observe(self, state: Any) -> Observation:
        seen = self.spaces.flatten(self.env.observe(state))
        specs = self.spaces.specs(self.num_envs)
        return {name: self._checked(name, seen[name], spec) for name, spec in specs.items()}

    def _checked(self, name: str, value: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
        if not spec.shape.is_compatible_with(value.shape):
            raise InputError(
                f"Expected {type(self.env).__name__} to give {name} the shape {spec.shape} for "
                f"{self.num_envs} environments, got {value.shape}."
            )
        return tf.cast(value, spec.dtype)


class BridgeSimulator:
    """Steps Gymnasium environments from inside a graph. Their state stays in Python."""

    in_graph = False
    time_limit = None

    def __init__(self, bridge: Bridge) -> None:
        self.bridge, self.num_envs, self.spaces = bridge, bridge.num_envs, bridge.spaces
        self._error: BaseException | None = None

    def reset(self, seed: tf.Tensor) -> tuple[Any, Observation]:
        def reset(seed: np.ndarray) -> list[np.ndarray]:
            return self._in_order(self.bridge.reset(int(seed) % 2**31))

        return (), self._call(reset, seed, self.spaces.specs(self.num_envs))

    def step(self, carried: Any, action: tf.Tensor, seed: tf.Tensor) -> tuple[Any, Outcome]:
        def step(action: np.ndarray) -> list[np.ndarray]:
            # Copied, since TensorFlow reuses the buffer and an environment may keep its action.
            *flags, reached, current = self.bridge.step(action.copy())
            return [*flags, *self._in_order(reached), *self._in_order(current)]

        seen, flag = self.spaces.specs(self.num_envs), tf.TensorSpec([self.num_envs], tf.bool)
        specs = Outcome(tf.TensorSpec([self.num_envs]), flag, flag, flag, seen, seen)
        return (), self._call(step, action, specs)

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Raise an environment's own exception in place of TensorFlow's wrapping of it."""
        self._error = None
        try:
            yield
        except tf.errors.OpError:
            if self._error is None:
                raise
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        self.bridge.close()

    @staticmethod
    def _in_order(observation: Observation) -> list[np.ndarray]:
        return [observation[name] for name in sorted(observation)]

    def _call(self, function: Callable[[np.ndarray], Any], argument: tf.Tensor, specs: Any) -> Any:
        def remembering(value: np.ndarray) -> Any:
            try:
                return function(value)
            except BaseException as error:
                self._error = error
                raise

        flat = tf.nest.flatten(specs)
        results = tf.numpy_function(remembering, [argument], [spec.dtype for spec in flat])
        results = tf.nest.map_structure(tf.convert_to_tensor, tf.nest.flatten(results))
        for result, spec in zip(results, flat, strict=True):
            result.set_shape(spec.shape)
        return tf.nest.pack_sequence_as(specs, results)


Simulator = TensorSimulator | BridgeSimulator


def open_simulator(
    env: Env, num_envs: int, seed: int, whole_episodes_of: int | None = None
) -> Simulator:
    opened = open_for_training(env, num_envs, seed, whole_episodes_of)
    if isinstance(opened, TensorEnv):
        return TensorSimulator(opened, num_envs, whole_episodes_of)
    return BridgeSimulator(opened)
