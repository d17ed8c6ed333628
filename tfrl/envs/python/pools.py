"""EnvPool's environments: a pool to train in, and single copies of one to score in."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from tfrl.errors import InputError
from tfrl.runtime import extras
from tfrl.spaces.leaves import Nested, map_leaves

# These help learning, but a score is of whole games and of their true rewards.
_FOR_TRAINING = ("episodic_life", "reward_clip")
_NO_LIMIT = 2**31 - 1


def is_pool(envs: object) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(envs).__mro__)


def time_limit(pool: Nested) -> int | None:
    limit = pool.config["max_episode_steps"]
    return limit if limit < _NO_LIMIT else None


def make_pool(env: object, **settings: object) -> VectorEnv:
    envpool = extras.require("envpool", "envpool", "EnvPool")
    if env not in envpool.list_all_envs():
        raise InputError(f"EnvPool has no {env}.")
    try:
        return envpool.make_gymnasium(env, **settings)
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(f"EnvPool cannot make {env}: {error}") from error


def single(env: object, settings: Mapping[str, object]) -> gymnasium.Env:
    kept = {name: value for name, value in settings.items() if name not in _FOR_TRAINING}
    alone = kept | {"num_envs": 1, "batch_size": 1, "num_threads": 1}
    return _Single(lambda seed: make_pool(env, **alone | {"seed": seed}))


def single_like(pool: Nested) -> gymnasium.Env:
    """One environment with the settings of a user's own pool."""
    config = pool.config | {"num_envs": 1, "batch_size": 1, "num_threads": 1}
    config |= {name: False for name in _FOR_TRAINING if name in config}
    config |= {"env_seed": []} if "env_seed" in config else {}
    spec = functools.partial(type(pool.spec).gen_config, **config)
    return _Single(lambda seed: type(pool)(type(pool.spec)(spec(seed=seed))))


class _Single(gymnasium.Env):
    """A pool of one. A pool takes its seed only as it is made, so a seed makes it anew."""

    def __init__(self, make: Callable[[int], Nested]) -> None:
        self._make, self._pool = make, make(0)
        self.observation_space = self._pool.single_observation_space
        self.action_space = narrowed(self._pool.single_action_space)
        self.metadata = {"render_modes": ["rgb_array"]}
        self.render_mode = self._pool.render_mode
        self.spec = gymnasium.envs.registration.EnvSpec(
            "EnvPool", max_episode_steps=time_limit(self._pool)
        )

    def reset(self, *, seed: int | None = None, options: Nested = None) -> tuple[Nested, dict]:
        if seed is not None:
            self._pool.close()
            self._pool = self._make(seed % 2**31)
        return self._first(*self._pool.reset())

    def step(self, action: Nested) -> tuple[Nested, float, bool, bool, dict[str, Any]]:
        seen, reward, terminated, truncated, info = self._pool.step(np.asarray(action)[None])
        observation, first_info = self._first(seen, info)
        return observation, reward[0], terminated[0], truncated[0], first_info

    def render(self) -> Nested:
        return self._pool.render()[0]

    def close(self) -> None:
        self._pool.close()

    def _first(self, seen: Nested, info: dict[str, Any]) -> tuple[Nested, dict[str, Any]]:
        arrays = {key: values[0] for key, values in info.items() if isinstance(values, np.ndarray)}
        return map_leaves(lambda leaf: leaf[0], self.observation_space, seen), arrays


def narrowed(actions: gymnasium.Space) -> gymnasium.Space:
    """EnvPool declares some actions as float64 that Gymnasium's own takes only as float32."""
    if not isinstance(actions, gymnasium.spaces.Box):
        return actions
    return gymnasium.spaces.Box(actions.low.astype(np.float32), actions.high.astype(np.float32))
