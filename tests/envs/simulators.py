"""Environments for the tests of tfrl/envs."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Walk(gymnasium.Env):
    """Counts up from a seeded start, in one reused array. An episode has 2 to 4 steps.

    Step t costs t and pays 1. Episodes of an even length are successes.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = Box(0, 2000, (1,))
    action_space = Discrete(3)

    def __init__(self, length=None, render_mode=None):
        self.fixed, self.render_mode, self.seen = length, render_mode, np.zeros(1, "f")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.length = 0, self.fixed or int(self.np_random.integers(2, 5))
        self.seen[:] = 10 * self.np_random.integers(100)
        return self.seen, {"cost": 1000}

    def step(self, action):
        self.age += 1
        self.seen += 1
        info = {"cost": self.age, "note": "text"}
        if over := self.age == self.length:
            info["is_success"] = self.length % 2 == 0
        return self.seen, 1.0, over, False, info

    def render(self):
        return np.full((8, 8, 3), 50 * self.age, np.uint8)


class Troubled(Walk):
    """While the file `switch` exists, the first copy to step takes it and does what it says."""

    def __init__(self, switch, length=None):
        super().__init__(length)
        self.switch = Path(switch)

    def step(self, action):
        try:
            trouble = self.switch.rename(self.switch.with_suffix(".taken")).read_text()
        except FileNotFoundError:
            trouble = None
        if trouble == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if trouble == "hang":
            time.sleep(600)
        if trouble == "raise":
            raise ZeroDivisionError("the simulator's own")
        *results, info = super().step(action)
        return *results, info | {"pid": os.getpid()}


class Device(Walk):
    """Only one may be open at a time."""

    open = 0

    def __init__(self):
        if Device.open:
            raise OSError("the device is busy")
        super().__init__()
        Device.open += 1

    def close(self):
        Device.open -= 1


class Scale(gymnasium.RewardWrapper):
    def __init__(self, env, by=10):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return self.by * reward
