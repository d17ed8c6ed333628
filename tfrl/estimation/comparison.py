"""A log, with what a policy would have done at each of its steps."""

from typing import NamedTuple

import numpy as np

from tfrl.agent.agent import Agent
from tfrl.batches.experience import Experience
from tfrl.datasets.dataset import Dataset
from tfrl.dynamics.episodes import Episodes
from tfrl.dynamics.model import LogModel, action_gap, actions_of
from tfrl.errors import InputError
from tfrl.spaces.spaces import MASK, Spaces


class Comparison(NamedTuple):
    """Everything is a NumPy array with a row for each step, and actions are in the policy's units.

    Attributes:
        chosen, next_chosen: The policy's action at each observation, and at the next one.
        reward_range: The least and the most that a step can pay.
    """

    spaces: Spaces
    episodes: Episodes
    steps: Experience
    chosen: np.ndarray
    next_chosen: np.ndarray
    reward_range: tuple[float, float]

    def return_range(self, annuity: float) -> tuple[float, float]:
        """It includes zero, which is what follows a termination."""
        return min(self.reward_range[0], 0) * annuity, max(self.reward_range[1], 0) * annuity

    def action_gap(self) -> float:
        return action_gap(self.spaces, self.chosen, self.steps.action)


def compare(
    agent: Agent, dataset: Dataset, model: LogModel, sample: bool, reward_range: tuple[float, float]
) -> Comparison:
    spaces, policy, steps = model.spaces, agent.policy(sample), model.steps
    # A sample at one row's next observation is the sample at the next row's own.
    seeds = np.random.default_rng(0).integers(2**63, size=len(dataset) + 1)
    chosen = actions_of(policy, spaces, steps.observation, seeds[:-1])
    next_chosen = actions_of(policy, spaces, steps.next_observation, seeds[1:])
    if dataset.action_masks is not None and MASK not in steps.observation:
        forbidden = ~spaces.actions.obeys(chosen, dataset.action_masks).numpy()
        if forbidden.any():
            raise InputError(
                f"The agent takes no action mask, and at {forbidden.mean():.0%} of the log's steps "
                "it picks an action that the log's mask forbids. Train it on a log with masks."
            )
    return Comparison(spaces, model.episodes, steps, chosen, next_chosen, reward_range)
