"""EnvPool's environments: a pool to train in, and seeded pools of whole games to score in."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from tfrl.envs.layers import layers
from tfrl.errors import InputError
from tfrl.runtime import extras
from tfrl.spaces.leaves import Nested, map_leaves

_NO_LIMIT = 2**31 - 1


def is_pool(envs: object) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(envs).__mro__)


def takes_seeds(envs: VectorEnv) -> bool:
    return not is_pool(envs.unwrapped) or any(isinstance(e, _WholeGames) for e in layers(envs))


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
    alone = {**settings, "num_envs": 1, "batch_size": 1, "num_threads": 1}
    alone |= {"reward_clip": False} if "reward_clip" in alone else {}
    return _Single(_WholeGames(lambda seed: make_pool(env, **alone | {"seed": seed})))


def single_like(pool: Nested) -> gymnasium.Env:
    """One environment with the settings of a user's own pool."""
    return _Single(whole_games(pool, num_envs=1, batch_size=1, num_threads=1))


def whole_games(pool: Nested, **changes: int) -> VectorEnv:
    """A new pool like `pool`, to score in."""
    config = pool.config | changes
    config |= {"reward_clip": False} if "reward_clip" in config else {}
    config |= {"env_seed": []} if "env_seed" in config else {}
    spec = functools.partial(type(pool.spec).gen_config, **config)
    return _WholeGames(lambda seed: type(pool)(type(pool.spec)(spec(seed=seed))))


class _WholeGames(VectorWrapper):
    """A pool that can be seeded, and whose episodes go on after a lost life.

    `episodic_life` stays on, so that FIRE is pressed for each life, as it was in training.
    """

    env: Any

    def __init__(self, make: Callable[[int], VectorEnv]) -> None:
        super().__init__(make(0))
        self._make, self._ends_at_lives = make, self.env.config.get("episodic_life")

    def reset(self, *, seed: int | None = None, options: Nested = None) -> Nested:
        if seed is not None:  # A pool takes its seed only as it is made.
            self.env.close()
            self.env = self._make(seed % (2**31 - self.num_envs))
        return self.env.reset()

    def step(self, actions: np.ndarray) -> Nested:
        seen, reward, terminated, truncated, info = self.env.step(actions)
        if self._ends_at_lives and (lost := terminated & (info["terminated"] == 0)).any():
            # The step after an end starts the next life, where `reset` would start a new game.
            seen[lost] = self.env.step(actions[lost], np.flatnonzero(lost).astype(np.int32))[0]
            terminated = terminated & ~lost
        return seen, reward, terminated, truncated, info


class _Single(gymnasium.Env):
    """A pool of one, as a plain environment."""

    def __init__(self, pool: VectorEnv) -> None:
        self._pool: Any = pool
        self.observation_space = pool.single_observation_space
        self.action_space = narrowed(pool.single_action_space)
        self.metadata = {"render_modes": ["rgb_array"]}
        self.render_mode = pool.render_mode
        self.spec = gymnasium.envs.registration.EnvSpec(
            "EnvPool", max_episode_steps=time_limit(pool.unwrapped)
        )

    def reset(self, *, seed: int | None = None, options: Nested = None) -> tuple[Nested, dict]:
        return self._first(*self._pool.reset(seed=seed))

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
