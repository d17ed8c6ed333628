"""The problems that the method was made on."""

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from benchmarks.verdicts.problem import Problem, mostly


class SlowDrift(Problem):
    """Each of the policy's actions looks usual, but together they overheat the plant."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(0, 100, (1,))
    episodes, horizon, needs_network = 150, 200, True

    def start(self, count, random):
        return np.full((count, 1), 60.0)

    def step(self, heat, power, random):
        reached = heat + 0.03 * (power - 94 - (heat - 60)) + random.normal(0, 0.1, heat.shape)
        return reached, (0.1 * (power - 94) - 3 * (heat > 62))[:, 0], False

    def logger(self, heat, random):
        return np.clip(154 - heat + random.normal(0, 4, heat.shape), 0, 100), 1

    def policy(self, heat):
        return np.clip(159 - heat, 0, 100)


class Tank(Problem):
    """A noisy operator steers a level too gently. Three further readings mean nothing."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Box(-3, 3, (1,))
    episodes, horizon, needs_network, is_plain = 60, 50, True, True

    def start(self, count, random):
        return random.normal(size=(count, 4))

    def step(self, states, flow, random):
        reached = 0.9 * states + random.normal(0, 0.3, states.shape)
        reached[:, 0] += 0.5 * flow[:, 0]
        return reached, -np.square(states[:, 0]) - 0.1 * np.square(flow[:, 0]), False

    def logger(self, states, random):
        return np.clip(-0.2 * states[:, :1] + random.normal(size=(len(states), 1)), -3, 3), 1

    def policy(self, states):
        return np.clip(-states[:, :1], -3, 3)


class SaturatedHeater(Problem):
    """The heater is at full power or off for much of the log, and the policy keeps it steadier."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(0, 1, (1,))
    episodes, horizon, needs_network, is_plain = 80, 50, True, True

    def start(self, count, random):
        return random.uniform(15, 21, (count, 1))

    def step(self, heat, power, random):
        reached = heat + 0.2 * (10 + 12 * power - heat) + random.normal(0, 0.2, heat.shape)
        return reached, -np.abs(heat[:, 0] - 20.5), False

    def logger(self, heat, random):
        return np.clip(0.8 + 0.1 * (20 - heat) + random.normal(0, 0.5, heat.shape), 0, 1), 1

    def policy(self, heat):
        return np.clip(0.88 + 0.4 * (20.5 - heat), 0, 1)


class RareClicks(Problem):
    """One of 80 items is clicked twice as often, and many logs show no click on it."""

    observation_space, action_space = Discrete(1), Discrete(80)
    episodes, logs_probabilities = 5000, True

    def step(self, states, items, random):
        return states, 1.0 * (random.random(len(items)) < np.where(items, 0.005, 0.01)), True

    def logger(self, states, random):
        return mostly(states, 80, 1.0, random)

    def policy(self, states):
        return 0 * states


class RareLoss(Problem):
    """The policy's offer pays more, but loses 300 once in 200 times, which many logs never show."""

    observation_space, action_space = Discrete(1), Discrete(2)
    episodes, logs_probabilities, reward_range = 3000, True, (-300, 1)

    def step(self, states, offers, random):
        gains = np.where(random.random(len(offers)) < 0.005, -300, 1)
        return states, np.where(offers, gains, 0.3), True

    def logger(self, states, random):
        return mostly(states, 2, 0.1, random)

    def policy(self, states):
        return 0 * states + 1


class ManyOffers(Problem):
    """Each of 10 kinds of customer has a favourite among 40 offers."""

    observation_space, action_space = Discrete(10), Discrete(40)
    episodes, logs_probabilities, is_plain = 8000, True, True

    def start(self, count, random):
        return random.integers(10, size=count)

    def step(self, kinds, offers, random):
        chances = np.where(offers == 3 * kinds, 0.3, 0.1)
        return kinds, 1.0 * (random.random(len(kinds)) < chances), True

    def logger(self, kinds, random):
        return mostly(kinds, 40, 1.0, random)

    def policy(self, kinds):
        return 3 * kinds


class CutEpisodes(Problem):
    """Half of the episodes are cut after 10 steps. The policy lasts longer and earns less."""

    observation_space, action_space = Discrete(1), Discrete(2)
    episodes, horizon, gamma = 400, 100, 1.0

    def cuts(self, count, random):
        return random.choice([10, 100], count)

    def step(self, states, care, random):
        ended = random.random(len(care)) < np.where(care, 0.02, 0.15)
        return states, np.where(care, 0.25, 1.5), ended

    def logger(self, states, random):
        return mostly(states, 2, 1.0, random)

    def policy(self, states):
        return 0 * states + 1


class UntriedPair(Problem):
    """Each of the policy's two choices was logged and pays, but never together, where they lose."""

    observation_space, action_space = Discrete(1), MultiDiscrete([2, 2])
    episodes = 2000

    def step(self, states, pairs, random):
        means = np.array([[0.0, -1.0], [0.0, 1.0]])[pairs[:, 0], pairs[:, 1]]
        return states, random.normal(means, 0.3), True

    def logger(self, states, random):
        return np.repeat(random.integers(2, size=(len(states), 1)), 2, axis=1), 0.5

    def policy(self, states):
        return np.tile([0, 1], (len(states), 1))


class StrictLender(Problem):
    """Loans nearly always go to those who score above zero, and the policy lends to more."""

    observation_space, action_space = Box(-np.inf, np.inf, (8,)), Discrete(2)
    episodes, needs_network = 4000, True

    def start(self, count, random):
        return random.normal(size=(count, 8))

    def step(self, people, loans, random):
        return people, loans * random.normal(np.where(people[:, 0] > 0, 1, -2), 0.5), True

    def logger(self, people, random):
        return mostly(1 * (people[:, 0] > 0), 2, 0.002, random)

    def policy(self, people):
        return 1 * (people[:, 0] > -0.7)


class LongQueue(Problem):
    """Over 500 steps the weights die out. The policy turns jobs away when the queue is long."""

    observation_space, action_space = Discrete(11), Discrete(2)
    episodes, horizon, gamma, logs_probabilities, is_plain = 40, 500, 0.995, True, True

    def step(self, queue, admits, random):
        served = (random.random(len(queue)) < 0.45) & (queue > 0)
        return np.minimum(queue + admits - served, 10), 2.0 * served - 0.1 * queue, False

    def logger(self, queue, random):
        return mostly(1 * (queue < 8), 2, 0.9, random)

    def policy(self, queue):
        return 1 * (queue < 2)
