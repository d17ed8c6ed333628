"""A user's own environment and wrapper, which stored run folders name. Keep them as they are."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Room(gymnasium.Env):
    """Three steps, each of which pays the length of the city's name."""

    observation_space = Box(0, 3, (1,))
    action_space = Discrete(2)

    def __init__(self, city="?"):
        self.pay = float(len(city))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.age += 1
        return np.full(1, self.age, "f"), self.pay, self.age == 3, False, {}


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount
