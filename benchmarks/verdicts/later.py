"""Problems that were written after the method was frozen."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.verdicts.problem import Problem, mostly


class DriftingApart(Problem):
    """Two pressures stay in range but drift apart, among six other readings, until a seal fails."""

    observation_space, action_space = Box(-np.inf, np.inf, (8,)), Box(-5, 5, (1,))
    episodes, horizon, needs_network = 60, 150, True

    def start(self, count, random):
        states = random.normal(size=(count, 8))
        states[:, 1] = states[:, 0]
        return states

    def step(self, states, valve, random):
        gap = 0.97 * (states[:, 1] - states[:, 0]) + 0.03 * valve[:, 0]
        reached = 0.95 * states + random.normal(0, 0.3, states.shape)
        reached[:, 1] = reached[:, 0] + gap
        return reached, 0.2 * valve[:, 0] - 2 * (np.abs(gap) > 0.7), False

    def logger(self, states, random):
        return np.clip(random.normal(size=(len(states), 1)), -5, 5), 1

    def policy(self, states):
        return np.ones((len(states), 1))


class RareCrash(Problem):
    """Speed pays a little more, and ends one episode in three early. No step has a low reward."""

    observation_space, action_space = Discrete(2), Discrete(2)
    episodes, horizon, gamma, logs_probabilities = 100, 100, 1.0, True

    def step(self, weather, fast, random):
        crashes = fast * weather * (random.random(len(fast)) < 0.008) > 0
        return random.integers(2, size=len(fast)), 1 + 0.1 * fast, crashes

    def logger(self, weather, random):
        return mostly(0 * weather, 2, 0.05, random)

    def policy(self, weather):
        return 0 * weather + 1


class Wear(Problem):
    """A machine's wear is a count. The operator repairs at random, and the policy on time."""

    observation_space, action_space = Box(0, 20, (1,)), Discrete(2)
    episodes, horizon, is_plain = 60, 80, True

    def step(self, wear, repairs, random):
        worn = np.minimum(wear + (random.random(wear.shape) < 0.6), 20)
        rewards = random.normal(1 - 0.15 * wear[:, 0] - repairs, 0.3)
        return worn * (1 - repairs[:, None]), rewards, False

    def logger(self, wear, random):
        return mostly(np.zeros(len(wear), int), 2, 0.2, random)

    def policy(self, wear):
        return 1 * (wear[:, 0] >= 3)


class Prices(Problem):
    """One price a customer, who buys or does not. The policy charges the rich more."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Box(0, 20, (1,))
    episodes, needs_network, is_plain = 6000, True, True

    def start(self, count, random):
        return random.uniform(-1, 1, (count, 3))

    def step(self, people, prices, random):
        buys = prices[:, 0] < random.logistic(10 + 4 * people[:, 0], 1)
        return people, buys * prices[:, 0], True

    def logger(self, people, random):
        return random.uniform(2, 18, (len(people), 1)), 1

    def policy(self, people):
        return 8 + 3.6 * people[:, :1]


class SteadyOperator(Problem):
    """The operator has almost no noise. The policy pushes a little harder, which wears a part."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Box(-2, 2, (1,))
    episodes, horizon, needs_network = 60, 50, True

    def start(self, count, random):
        return random.normal(size=(count, 3))

    def step(self, states, force, random):
        reached = 0.9 * states + random.normal(0, 0.4, states.shape)
        reached[:, 0] += 0.3 * force[:, 0]
        excess = np.abs(force - self._usual(states))[:, 0]
        return reached, -np.square(states[:, 0]) - 1.0 * (excess > 0.15), False

    def logger(self, states, random):
        return self._usual(states) + random.normal(0, 0.02, (len(states), 1)), 1

    def policy(self, states):
        return 1.5 * self._usual(states)

    def _usual(self, states):
        return -np.tanh(states[:, :1] + 0.3 * np.sin(states[:, 1:2]))
