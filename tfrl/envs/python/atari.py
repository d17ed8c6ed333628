"""Scoring whole games on their true rewards, where Atari trains on lives and clipped ones."""

import copy
import functools
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import AtariPreprocessing

from tfrl.envs.layers import of_copies
from tfrl.envs.python import pools
from tfrl.errors import InputError

_DEFAULT_FRAME_LIMIT = 108_000
_ADDED_BY_MAKE_VEC = ("num_envs", "vectorization_mode")


def as_scored(env: Any) -> Any:
    """`env`, or if it clips Atari's rewards or ends at each life, a copy that does neither."""
    if pools.is_pool(env):
        return pools.whole_games(env)
    if is_ale_vector(env):
        return _whole_games(env)
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        changes = {} if (inner := as_scored(env.env)) is env.env else {"env": inner}
        if isinstance(env, AtariPreprocessing) and env.terminal_on_life_loss:
            changes["terminal_on_life_loss"] = False
        if changes:
            env = copy.copy(env)
            vars(env).update(changes)
    elif isinstance(env, SyncVectorEnv | AsyncVectorEnv) and _ends_at_lives(env):
        # Games in subprocesses are made again here, so that the user's own stay as they are.
        games = env.envs if isinstance(env, SyncVectorEnv) else [make() for make in env.env_fns]
        makers = [functools.partial(as_scored, game) for game in games]
        return SyncVectorEnv(makers, autoreset_mode=env.autoreset_mode)
    return env


def _ends_at_lives(envs: VectorEnv) -> bool:
    return any(of_copies(envs, "terminal_on_life_loss") or ())


def is_ale_vector(envs: object) -> bool:
    return any(kind.__module__ == "ale_py.vector_env" for kind in type(envs).__mro__)


def time_limit(envs: VectorEnv) -> int:
    """Games end by a count of frames, of which a step takes at least one."""
    settings = envs.spec.kwargs if envs.spec else {}
    return settings.get("max_num_frames_per_episode", _DEFAULT_FRAME_LIMIT)


def _whole_games(envs: Any) -> VectorEnv:
    """A new vector of ale-py's like `envs`, of whole games with their true rewards."""
    if envs.spec is None:
        raise InputError(
            "An AtariVectorEnv does not tell whether it clips rewards or ends at a lost life, so "
            'its scores may be wrong. Make it with gymnasium.make_vec("ALE/NAME-v5", ...).'
        )
    settings = {k: v for k, v in envs.spec.kwargs.items() if k not in _ADDED_BY_MAKE_VEC}
    plain = dict.fromkeys(("reward_clipping", "episodic_life", "life_loss_info"), False)
    games = type(envs)(num_envs=envs.num_envs, **settings | plain)
    games.spec = envs.spec
    fires = [action.name for action in games.ale.get_action_set()][1] == "FIRE"
    if settings.get("episodic_life") and settings.get("use_fire_reset", True) and fires:
        return _FiresAfterLosses(games)
    return games


class _FiresAfterLosses(VectorWrapper):
    """In training a reset pressed FIRE for each life, so the policy never learned to."""

    def reset(self, **arguments: Any) -> Any:
        observations, info = self.env.reset(**arguments)
        self._lives, self._lost = np.array(info["lives"]), np.zeros(self.num_envs, bool)
        return observations, info

    def step(self, actions: np.ndarray) -> Any:
        actions = np.array(actions)
        # Continuous actions are a radius, an angle and the button.
        actions[self._lost] = 1 if actions.ndim == 1 else (0, 0, 1)
        *results, info = self.env.step(actions)
        self._lives, self._lost = np.array(info["lives"]), info["lives"] < self._lives
        return *results, info
