"""A log, with what a policy would have done at each of its steps."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.batches.experience import Experience, from_logged
from tfrl.datasets.dataset import Dataset
from tfrl.errors import InputError
from tfrl.estimation.episodes import Episodes
from tfrl.networks.normalizers import Preprocessor
from tfrl.serving.signatures import in_slices
from tfrl.spaces.spaces import MASK, Observation, Spaces

_ROWS_AT_ONCE = 1024


class Comparison(NamedTuple):
    """Everything is a NumPy array with a row for each step, and actions are in the policy's units.

    Attributes:
        chosen, next_chosen: The policy's action at each observation, and at the next one.
        preprocessor: Standardises by this log, whatever the agent was trained on.
    """

    spaces: Spaces
    episodes: Episodes
    steps: Experience
    chosen: np.ndarray
    next_chosen: np.ndarray
    preprocessor: Preprocessor

    def reward_range(self) -> tuple[float, float]:
        """It includes zero, which is what follows a termination."""
        return float(self.steps.reward.min(initial=0)), float(self.steps.reward.max(initial=0))

    def action_gap(self) -> float:
        """The mean over an action's parts: whether a choice differs, or a share of a range."""
        gaps = np.abs(self.chosen - self.steps.action)
        is_choice = np.arange(gaps.shape[1]) < len(self.spaces.actions.choices)
        return float(np.mean(np.where(is_choice, gaps > 0, gaps / 2)))


def compare(agent: Agent, dataset: Dataset, gamma: float, sample: bool) -> Comparison:
    spaces, policy = agent.spaces, agent.policy(sample)
    logged = from_logged(spaces, vars(dataset))
    preprocessor = Preprocessor(spaces, normalize=True, clip=10.0)
    preprocessor.update(logged.observation, logged.valid)
    steps = tf.nest.map_structure(np.asarray, logged)

    def choices(observation: Observation, seeds: np.ndarray) -> np.ndarray:
        outputs = in_slices(policy, {**observation, "seed": seeds}, _ROWS_AT_ONCE)
        return spaces.actions.from_env(spaces.actions.unflatten(outputs)).numpy()

    # A sample at one row's next observation is the sample at the next row's own.
    seeds = np.random.default_rng(0).integers(2**63, size=len(dataset) + 1)
    chosen = choices(steps.observation, seeds[:-1])
    next_chosen = choices(steps.next_observation, seeds[1:])
    if dataset.action_masks is not None and MASK not in steps.observation:
        forbidden = ~spaces.actions.obeys(chosen, dataset.action_masks).numpy()
        if forbidden.any():
            raise InputError(
                f"The agent takes no action mask, and at {forbidden.mean():.0%} of the log's steps "
                "it picks an action that the log's mask forbids. Train it on a log with masks."
            )
    return Comparison(spaces, Episodes(dataset, gamma), steps, chosen, next_chosen, preprocessor)
