"""Behaviour cloning, the baseline for learning from logs."""

from typing import Any

import keras
import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.cloning import CLONING_AVERAGE, CloningSettings, make_cloning_actor
from tfrl.algorithms.families.offline import OfflineAgent, OfflineConfig
from tfrl.batches.experience import Decision, Transitions
from tfrl.datasets.dataset import Dataset
from tfrl.errors import InputError
from tfrl.networks.network import Logs, Network
from tfrl.ops.distributions import Distribution
from tfrl.spaces.spaces import Observation
from tfrl.training.sources import Source


class BCConfig(CloningSettings, OfflineConfig):
    weight_averaging: float = CLONING_AVERAGE


@register("bc")
class BC(OfflineAgent):
    """Maximises the likelihood of the logged actions, whatever their rewards.

    The actor minimises -log pi(a | s).

    Pomerleau 1988, "ALVINN: An Autonomous Land Vehicle in a Neural Network".
    """

    config_class = BCConfig
    config: BCConfig
    acts_by = "actor"
    needs_rewards, mixes_actions = False, True

    def build_networks(self) -> list[Network]:
        self.actor = make_cloning_actor(self)
        return [self.actor]

    def distribution(self, observation: Observation, state: tf.Tensor | None) -> Distribution:
        return self.actor.distribution(self.policy_inputs(observation))

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.choose(self.distribution(observation, state), seeds)

    def fit(self, x: Source, **arguments: Any) -> keras.callbacks.History:
        if not isinstance(x, Dataset | tf.data.Dataset) and self.config.dataset_share < 1:
            raise InputError(
                "BC needs a log, since in an environment it would imitate its own actions. Give "
                "it tfrl.load_dataset(path). To make a dataset, run: python -m apps.collect"
            )
        return super().fit(x, **arguments)

    def train_step(self, batch: Transitions) -> Logs:
        inputs = self.policy_inputs(batch.observation)
        taken = self.spaces.actions.encode(batch.action)
        return {"actor_loss": self.actor.train_step((inputs, taken, batch.weight))["loss"]}
