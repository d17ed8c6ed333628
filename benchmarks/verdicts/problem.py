"""What every problem of the battery has: a logger, a policy to judge, and a simulator."""

from typing import Any

import gymnasium
import numpy as np

import tfrl

# isort: split
import tensorflow as tf

Random = np.random.Generator
_TRUE_STEPS = 4_000_000


class Problem:
    """Every method works on a batch of states.

    Attributes:
        is_plain: The policy's gain is large, and the log covers it.
        logs_probabilities: Whether the log holds those that `logger` gives.
        reward_range: What the user knows of the rewards, if the log may not show it.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    episodes: int
    horizon, gamma = 1, 0.99
    is_plain = logs_probabilities = needs_network = False
    reward_range: tuple[float, float] | None = None

    def start(self, count: int, random: Random) -> np.ndarray:
        return np.zeros((count, *self.observation_space.shape), self.observation_space.dtype)

    def cuts(self, count: int, random: Random) -> np.ndarray:
        """The step after which each episode is cut off."""
        return np.full(count, self.horizon)

    def step(self, states: np.ndarray, actions: np.ndarray, random: Random) -> tuple[Any, ...]:
        """The next states, the rewards, and whether the episodes terminate."""
        raise NotImplementedError

    def logger(self, states: np.ndarray, random: Random) -> tuple[np.ndarray, Any]:
        """Actions, and their probabilities."""
        raise NotImplementedError

    def policy(self, states: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def log(self, seed: int) -> tfrl.Dataset:
        columns = zip(*self._play(self.episodes, np.random.default_rng(seed), True), strict=True)
        playing, *arrays = (np.stack(column, axis=1) for column in columns)
        names = "observations", "actions", "rewards", "next_observations", "terminated", "truncated"
        *fields, chances = (array[playing] for array in arrays)
        return tfrl.Dataset(
            **dict(zip(names, fields, strict=True)),
            action_probabilities=chances if self.logs_probabilities else None,
            observation_space=self.observation_space,
            action_space=self.action_space,
        )

    def true_returns(self, of_logger: bool) -> np.ndarray:
        """Over the first 0, 1, ... `horizon` steps."""
        steps = self._play(_TRUE_STEPS // self.horizon, np.random.default_rng(2**32), of_logger)
        means = [np.mean(playing * rewards) for playing, _, _, rewards, *_ in steps]
        return np.r_[0, np.cumsum(self.gamma ** np.arange(self.horizon) * means)]

    def agent(self) -> tfrl.Agent:
        rule = self.policy

        class Rule(tfrl.BC):
            def decide(self, observation: Any, state: Any, seeds: Any) -> tfrl.Decision:
                states = observation["observation"]
                actions = tf.numpy_function(lambda s: rule(s).astype(float), [states], tf.float64)
                return tfrl.Decision(self.spaces.actions.from_env(actions))

        agent = Rule(gamma=self.gamma, hidden_units=())
        agent.build((self.observation_space, self.action_space))
        return agent

    def _play(self, count: int, random: Random, by_logger: bool) -> Any:
        states, cuts = self.start(count, random), self.cuts(count, random)
        playing = np.ones(count, bool)
        for age in range(1, self.horizon + 1):
            actions, chances = (
                self.logger(states, random) if by_logger else (self.policy(states), 1)
            )
            reached, rewards, ended = self.step(states, actions, random)
            ended, chances = np.broadcast_to(ended, count), np.broadcast_to(chances, count)
            yield playing, states, actions, rewards, reached, ended, age == cuts, chances
            states, playing = reached, playing & ~ended & (age < cuts)


def mostly(choices: np.ndarray, count: int, epsilon: float, random: Random) -> tuple[Any, Any]:
    """`choices`, but a random one of `count` with the chance `epsilon`; and their probabilities."""
    explores = random.random(len(choices)) < epsilon
    taken = np.where(explores, random.integers(count, size=len(choices)), choices)
    return taken, epsilon / count + (1 - epsilon) * (taken == choices)
