"""Behaviour cloning, the baseline for learning from logs."""

import warnings
from typing import Any

import keras
import tensorflow as tf

from tfrl.agent.config import ActorSettings
from tfrl.agent.registry import register
from tfrl.algorithms.families.offline import CloningAgent, OfflineConfig
from tfrl.batches.experience import Transitions
from tfrl.datasets.dataset import Dataset
from tfrl.networks.actor import Actor
from tfrl.networks.network import Logs, Network
from tfrl.training.sources import Source


class BCConfig(ActorSettings, OfflineConfig):
    pass


@register("bc")
class BC(CloningAgent):
    """Maximises the likelihood of the logged actions, whatever their rewards.

    The actor minimises -log pi(a | s).

    Pomerleau 1988, "ALVINN: An Autonomous Land Vehicle in a Neural Network".
    """

    config_class = BCConfig
    config: BCConfig
    needs_rewards = False

    def build_networks(self) -> list[Network]:
        self.actor = Actor(
            self.spaces.action,
            action_activation=self.config.action_activation,
            **self.factory.arguments("actor"),
        )
        self.actor(self.example()[0])
        return [self.actor]

    def fit(self, x: Source, **arguments: Any) -> keras.callbacks.History:
        if not isinstance(x, Dataset | tf.data.Dataset):
            warnings.warn(
                "In an environment, BC imitates its own actions and ignores rewards. Give it "
                "tfrl.load_dataset(path). To make a dataset, run: python -m apps.collect",
                stacklevel=2,
            )
        return super().fit(x, **arguments)

    def train_step(self, batch: Transitions) -> Logs:
        inputs, taken = (
            self.policy_inputs(batch.observation),
            self.spaces.actions.encode(batch.action),
        )
        return {"actor_loss": self.actor.train_step((inputs, taken))["loss"]}
