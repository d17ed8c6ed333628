"""Tasks that need memory, hindsight or many copies, for `--env=benchmarks.tasks:Id-v0`.

RepeatPreviousEasy-v0 and PointMaze-v0 need the packages in requirements/tasks.txt.
"""

import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

Goals = dict[str, np.ndarray]


class BitFlip(gymnasium.Env):
    """Each action flips one bit, and costs 1 unless the bits then match the goal.

    From Andrychowicz et al. 2017. The `compute_` methods take one goal or a batch.
    """

    def __init__(self, bits: int) -> None:
        self._size = bits
        names = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gymnasium.spaces.Dict(
            {name: gymnasium.spaces.MultiBinary(bits) for name in names}
        )
        self.action_space = gymnasium.spaces.Discrete(bits)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Goals, dict]:
        super().reset(seed=seed)
        while True:
            self._bits, self._goal = self.np_random.integers(2, size=(2, self._size), dtype=np.int8)
            if (self._bits != self._goal).any():
                return self._observe(), {}

    def step(self, action: int) -> tuple[Goals, float, bool, bool, dict]:
        self._bits[action] ^= 1
        reached = bool(self.compute_terminated(self._bits, self._goal, {}))
        return self._observe(), reached - 1.0, reached, False, {"is_success": reached}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> np.ndarray:
        return self.compute_terminated(achieved_goal, desired_goal, info).astype(np.float32) - 1

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> np.ndarray:
        return np.equal(achieved_goal, desired_goal).all(axis=-1)

    def _observe(self) -> Goals:
        return {
            "observation": self._bits.copy(),
            "achieved_goal": self._bits.copy(),
            "desired_goal": self._goal.copy(),
        }


class WaitingCartPole(CartPoleEnv):
    """Stands for a simulator in another program, or a physical device."""

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        time.sleep(0.02)
        return super().step(action)


class RewardSuccess(gymnasium.Wrapper):
    """Pays 1 for an episode that ends at its goal, so that the mean return is a success rate."""

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, _, terminated, truncated, info = self.env.step(action)
        success = info["is_success"] if "is_success" in info else info["success"]
        reward = float(success and (terminated or truncated))
        return observation, reward, terminated, truncated, info


def point_maze(**kwargs: Any) -> gymnasium.Env:
    """Gymnasium-Robotics' U-shaped maze, which pays 1 for each step near the goal."""
    return gymnasium.make("gymnasium_robotics:PointMaze_UMaze-v3", **kwargs).unwrapped


gymnasium.register(
    "BitFlip15-v0", "benchmarks.tasks:BitFlip", max_episode_steps=15, kwargs={"bits": 15}
)
gymnasium.register("PointMaze-v0", "benchmarks.tasks:point_maze", max_episode_steps=300)
gymnasium.register("RepeatPreviousEasy-v0", "popgym.envs.repeat_previous:RepeatPreviousEasy")
