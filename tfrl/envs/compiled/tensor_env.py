"""Environments written in TensorFlow, which compile together with the agent."""

import abc
import copy
from collections.abc import Mapping
from typing import Any, Self

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.envs.compiled.attributes import TensorAttributes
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

    def action_mask(self, state: Any) -> Nested:
        """The choices that a state allows: [N, choices], nested as the action is. Or None."""
        return None

    def info(self, state: Any) -> Mapping[str, tf.Tensor]:
        """Numbers about the step that led to a state, each [N], for `log_info`."""
        return {}

    def render(self, state: Any) -> tf.Tensor | None:
        """Pictures of a state for videos, uint8 [N, height, width, 3]. By default, none."""
        return None

    # What `set_env_attr` needs of tfrl's own subclasses.

    def own_attribute(self, name: str) -> Nested:
        return getattr(self, name)

    def declared_attributes(self) -> dict[str, Nested]:
        """Those that are known to work as tensors, so that even a first change needs no trace."""
        return {}

    def with_attributes(self, values: Mapping[str, Nested]) -> Self:
        changed = copy.copy(self)
        for name, value in values.items():
            setattr(changed, name, value)
        return changed


class StackedEnv(TensorEnv):
    """`env` with its frames stacked. The state is its own, and the stacks."""

    def __init__(self, env: TensorEnv, depth: int) -> None:
        self.env, self._stacking = env, Stacking(env.observation_space, depth)
        self.observation_space, self.action_space = self._stacking.space, env.action_space
        self.max_episode_steps = env.max_episode_steps

    @property
    def compute_reward(self) -> Nested:
        return getattr(self.env, "compute_reward", None)

    @property
    def compute_terminated(self) -> Nested:
        return getattr(self.env, "compute_terminated", None)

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

    def action_mask(self, state: Nested) -> Nested:
        return self.env.action_mask(state[0])

    def info(self, state: Nested) -> Mapping[str, tf.Tensor]:
        return self.env.info(state[0])

    def own_attribute(self, name: str) -> Nested:
        return self.env.own_attribute(name)

    def declared_attributes(self) -> dict[str, Nested]:
        return self.env.declared_attributes()

    def with_attributes(self, values: Mapping[str, Nested]) -> Self:
        return super().with_attributes({"env": self.env.with_attributes(values)})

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
        self._attributes = TensorAttributes(env, 1)
        self._step = tf.function(self._advance, autograph=False)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._attributes.env.reset(self._seeds())
        return _first_row(self._show(self._state))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        parts = leaves(self.action_space).items()
        rows = (tf.constant(np.asarray(pick(action, at), leaf.dtype)[None]) for at, leaf in parts)
        actions = assemble(self.action_space, rows)
        self._state, results = self._step(self._state, actions, self._seeds())
        observation, info, reward, terminated = _first_row(results)
        return observation, reward.item(), terminated.item(), False, info

    def render(self) -> Nested:
        pictures = self._attributes.env.render(self._state)
        return None if pictures is None else np.asarray(pictures)[0]

    def get_wrapper_attr(self, name: str) -> Nested:
        return getattr(self, name) if hasattr(self, name) else self._attributes.get(name)

    def set_wrapper_attr(self, name: str, value: Nested, *, force: bool = True) -> bool:
        if not hasattr(self, name) and self._attributes.has(name):
            if self._attributes.set(name, value):
                self._step = tf.function(self._advance, autograph=False)
            return True
        return super().set_wrapper_attr(name, value, force=force)

    def _show(self, state: Nested) -> Nested:
        env = self._attributes.env
        mask = env.action_mask(state)
        return env.observe(state), {**env.info(state), **({} if mask is None else {MASK: mask})}

    def _advance(self, state: Nested, action: tf.Tensor, seeds: tf.Tensor) -> Nested:
        state, reward, terminated = self._attributes.env.step(state, action, seeds)
        return state, (*self._show(state), reward, terminated)

    def _seeds(self) -> tf.Tensor:
        return tf.constant(self.np_random.integers(2**63, size=1))


def _first_row(tensors: Nested) -> Nested:
    return tf.nest.map_structure(lambda rows: None if rows is None else np.array(rows)[0], tensors)
