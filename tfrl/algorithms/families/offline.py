"""What agents that are made for logged data share."""

from typing import ClassVar

import tensorflow as tf

from tfrl.agent.config import AgentConfig
from tfrl.algorithms.families.off_policy import OffPolicyAgent, ReplayConfig
from tfrl.batches.experience import Decision
from tfrl.networks.actor import Actor
from tfrl.networks.tower import Tower
from tfrl.ops.distributions import Distribution
from tfrl.settings import Rate, Units
from tfrl.spaces.spaces import Observation


class OfflineConfig(ReplayConfig):
    hidden_units: Units = (128, 128)
    learning_rate: Rate = 1e-3
    reward_clip: float = 1e6
    batch_size: int = 100


class OfflineAgent(OffPolicyAgent):
    """The commands train it on `--dataset`, and use `--env` only to score it."""

    config_class: ClassVar[type[AgentConfig]] = OfflineConfig


class CloningAgent(OfflineAgent):
    """Acts by an actor that learns the likelihood of the logged actions."""

    actor: Actor

    def policy_tower(self) -> Tower:
        return self.actor.tower

    def distribution(self, observation: Observation, state: tf.Tensor | None) -> Distribution:
        return self.actor.distribution(self.policy_inputs(observation))

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.choose(self.distribution(observation, state), seeds)
