"""Environments written in TensorFlow, which compile together with the agent."""

import abc
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.envs.stacking import Stacking
from tfrl.spaces.leaves import MASK, Nested, assemble, input_name, leaves, pick


class TensorEnv(abc.ABC):
    """A batch of environments as three pure functions of a state.

    A state is a tensor, or a tuple or dict of tensors, with one row for each environment. `seeds`
    is int64 [N]: draw all noise from it with `tfrl.noise`. tfrl counts steps, applies
    `max_episode_steps` and resets the episodes that end.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None

    @abc.abstractmethod
    def reset(self, seeds: tf.Tensor) -> Any:
        """The first state of N episodes."""

    @abc.abstractmethod
    def step(
        self, state: Any, action: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """The next state, the reward (float32 [N]) and whether the episode terminated ([N])."""

    def observe(self, state: Any) -> Any:
        """What the agent sees of a state: by default, all of it."""
        return state

    def action_mask(self, state: Any) -> tf.Tensor | None:
        """Which discrete actions a state allows, [N, choices]. By default there is no mask."""
        return None

    def info(self, state: Any) -> Mapping[str, tf.Tensor]:
        """Numbers about the step that led to a state, each [N], for `log_info`."""
        return {}

    def render(self, state: Any) -> tf.Tensor | None:
        """Pictures of a state for videos, uint8 [N, height, width, 3]. By default, none."""
        return None


class StackedEnv(TensorEnv):
    """`env` with its frames stacked. The state is its own, and the stacks."""

    def __init__(self, env: TensorEnv, depth: int) -> None:
        self.env, self._stacking = env, Stacking(env.observation_space, depth)
        self.observation_space, self.action_space = self._stacking.space, env.action_space
        self.max_episode_steps = env.max_episode_steps
        for name in ("compute_reward", "compute_terminated"):
            setattr(self, name, getattr(env, name, None))

    def reset(self, seeds: tf.Tensor) -> Nested:
        return self.start_in(self.env.reset(seeds))

    def start_in(self, inner: Nested) -> Nested:
        return inner, self._stacking.start(tf, self._frames(inner))

    def step(
        self, state: Nested, action: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[Nested, tf.Tensor, tf.Tensor]:
        inner, reward, terminated = self.env.step(state[0], action, seeds)
        return (inner, self._stacking.push(tf, state[1], self._frames(inner))), reward, terminated

    def observe(self, state: Nested) -> Nested:
        return self._stacking.nested(state[1])

    def action_mask(self, state: Nested) -> tf.Tensor | None:
        return self.env.action_mask(state[0])

    def info(self, state: Nested) -> Mapping[str, tf.Tensor]:
        return self.env.info(state[0])

    def _frames(self, inner: Nested) -> dict[str, tf.Tensor]:
        seen = self.env.observe(inner)
        return {input_name(path): pick(seen, path) for path in leaves(self.env.observation_space)}


def episode_seeds(seed: int, count: int) -> np.ndarray:
    """What a `GymnasiumView` that was reset with `seed` gives to `reset`, then to each `step`."""
    return gymnasium.utils.seeding.np_random(seed)[0].integers(2**63, size=count)


class GymnasiumView(gymnasium.Env):
    """One episode at a time of a `TensorEnv`, for wrappers, videos and collecting."""

    def __init__(self, env: TensorEnv) -> None:
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 12}
        self.render_mode = "rgb_array"
        self._env = env

        def show(state: Nested) -> Nested:
            mask = env.action_mask(state)
            return env.observe(state), {**env.info(state), **({} if mask is None else {MASK: mask})}

        def step(state: Nested, action: tf.Tensor, seeds: tf.Tensor) -> Nested:
            state, reward, terminated = env.step(state, action, seeds)
            return state, (*show(state), reward, terminated)

        self._show, self._step = show, tf.function(step, autograph=False)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._env.reset(self._seeds())
        return _first_row(self._show(self._state))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        parts = leaves(self.action_space).items()
        rows = (tf.constant(np.asarray(pick(action, at), leaf.dtype)[None]) for at, leaf in parts)
        actions = assemble(self.action_space, rows)
        self._state, results = self._step(self._state, actions, self._seeds())
        observation, info, reward, terminated = _first_row(results)
        return observation, reward.item(), terminated.item(), False, info

    def render(self) -> Nested:
        pictures = self._env.render(self._state)
        return None if pictures is None else np.asarray(pictures)[0]

    def _seeds(self) -> tf.Tensor:
        return tf.constant(self.np_random.integers(2**63, size=1))


def _first_row(tensors: Nested) -> Nested:
    return tf.nest.map_structure(lambda leaf: np.array(leaf)[0], tensors)
