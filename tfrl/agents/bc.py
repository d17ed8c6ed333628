"""Behaviour cloning, the baseline for learning from logs."""

import keras
import tensorflow as tf

from tfrl.agents.agent import Decision
from tfrl.agents.offline import OfflineAgent, OfflineConfig
from tfrl.data.experience import Experience
from tfrl.envs.spaces import Observation
from tfrl.networks.actor import Actor
from tfrl.networks.network import Logs, Network


class BCConfig(OfflineConfig):
    pass


@keras.saving.register_keras_serializable("tfrl")
class BC(OfflineAgent):
    """Maximises the likelihood of the logged actions, whatever their rewards."""

    config_class = BCConfig
    config: BCConfig

    def build_networks(self) -> list[Network]:
        self.actor = Actor(self.spaces.action, **self.blueprint.of("actor"))
        self.actor(self.example()[0])
        return [self.actor]

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.choose(self.actor.distribution(self.policy_inputs(observation)), seeds)

    def train_step(self, batch: Experience) -> Logs:
        states, taken = self.states(batch.observation), self.spaces.actions.encode(batch.action)
        return {"actor_loss": self.actor.train_step((states, taken))["loss"]}
