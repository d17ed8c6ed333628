"""SuperSuit's vector environments, which derive from Gymnasium's but keep an older interface."""

from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from tfrl.spaces.leaves import Nested


def is_supersuit(made: object) -> bool:
    return type(made).__module__.startswith("supersuit.vector.")


def games_in(envs: Any) -> list[Any]:
    """The PettingZoo environments inside, or none if they are in other processes."""
    if hasattr(envs, "par_env"):
        return [envs.par_env]
    inner = [envs.venv] if hasattr(envs, "venv") else getattr(envs, "vec_envs", [])
    return [game for each in inner for game in games_in(each)]


class PlayerRows(VectorEnv):
    """One whose games are out of reach. It does not say which player a row is."""

    def __init__(self, envs: Any) -> None:
        self._envs = envs = getattr(envs, "venv", envs)
        self.metadata, self.num_envs = {"autoreset_mode": AutoresetMode.SAME_STEP}, envs.num_envs
        self.single_observation_space = envs.observation_space
        self.single_action_space = envs.action_space
        self.observation_space = batch_space(envs.observation_space, envs.num_envs)
        self.action_space = batch_space(envs.action_space, envs.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Nested, Any]:
        observations, infos = self._envs.reset(seed=seed, options=options)
        if not hasattr(self._envs, "idx_starts"):
            return observations, infos
        # Each process lists only the rows that have an info, by their place in that process.
        parts = zip(self._envs.idx_starts, infos, strict=False)
        given = {first + row: info for first, part in parts for row, info in part}
        return observations, [given.get(row, {}) for row in range(self.num_envs)]

    def step(self, actions: Nested) -> tuple[Nested, Any, Any, Any, Any]:
        observations, rewards, terminated, truncated, infos = self._envs.step(actions)
        rows = zip(infos, iterate(self.observation_space, observations), strict=True)
        infos = [
            {**info, "final_obs": info.get("terminal_observation", row), "final_info": info}
            for info, row in rows
        ]
        return observations, rewards, terminated, truncated, infos

    def close_extras(self, **_: Any) -> None:
        self._envs.close()
