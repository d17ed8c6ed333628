"""gymnax's games as plain Gymnasium environments, so that every side plays the same ones."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import gymnax
import jax
import numpy as np


@functools.cache
def _compiled(name: str) -> tuple[Callable, Callable, tuple[int, ...], int]:
    """Compiles a game once for all its copies. Each function carries the random key along."""
    game, params = gymnax.make(name)

    def reset(seed: jax.Array) -> Any:
        key, used = jax.random.split(jax.random.PRNGKey(seed))
        observation, state = game.reset_env(used, params)
        return (key, state), observation

    def step(carried: Any, action: jax.Array) -> Any:
        key, used = jax.random.split(carried[0])
        observation, state, reward, ended, _ = game.step_env(used, carried[1], action, params)
        return (key, state), observation, reward, ended

    return jax.jit(reset), jax.jit(step), game.observation_space(params).shape, game.num_actions


class Game(gymnasium.Env):
    def __init__(self, name: str) -> None:
        self._reset, self._step, shape, choices = _compiled(name)
        self.observation_space = gymnasium.spaces.Box(0, 1, shape, np.float32)
        self.action_space = gymnasium.spaces.Discrete(choices)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._carried, observation = self._reset(self.np_random.integers(2**31, dtype=np.int32))
        return np.array(observation, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._carried, observation, reward, ended = self._step(self._carried, np.int32(action))
        return np.array(observation, np.float32), float(reward), bool(ended), False, {}
