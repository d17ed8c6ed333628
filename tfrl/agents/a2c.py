"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form."""

from typing import Annotated

import keras

from tfrl.agents.on_policy import OnPolicyAgent, RolloutConfig
from tfrl.data.experience import Experience
from tfrl.errors import InputError
from tfrl.networks.network import Logs, Network
from tfrl.ops import control
from tfrl.settings import Option, Rate, Units


class A2CConfig(RolloutConfig):
    rollout_steps: int = 16
    gae_lambda: float = 1.0
    learning_rate: Rate = 1e-3
    max_gradient_norm: float | None = 0.5
    n_step: Annotated[
        int | None, Option("Rewards summed before the bootstrap, if not to the rollout's end.", 1)
    ] = None
    actor_interval: Annotated[int, Option("The actor learns on every k-th update only.", 1)] = 1
    trunk_units: Annotated[
        Units, Option("Hidden layers that the actor and the critic share, before their own.", 1)
    ] = ()


@keras.saving.register_keras_serializable("tfrl")
class A2C(OnPolicyAgent):
    """One policy-gradient step and one critic step on each short rollout."""

    config_class = A2CConfig
    config: A2CConfig

    def build_networks(self) -> list[Network]:
        trunk_units = self.config.trunk_units
        shared = {"body": self.blueprint.encoder(trunk_units)} if trunk_units else {}
        if shared and self.bodies:
            raise InputError("Use trunk_units or bodies. One model as both bodies is a trunk too.")
        self.actor = self.make_actor(**shared)
        self.critic = self.make_critic(**shared)
        return [self.actor, self.critic]

    def updates_per_step(self, network: str) -> float:
        interval = self.config.actor_interval if network == "actor" else 1
        return super().updates_per_step(network) / interval

    def train_step(self, rollout: Experience) -> Logs:
        rows = self.estimate(rollout, self.config.n_step)
        entropy = self.entropy(rows)
        updates = self.critic.optimizer.iterations
        actor_loss = control.every(
            self.config.actor_interval, updates, lambda: self.step_actor(rows)
        )
        return {"actor_loss": actor_loss, "critic_loss": self.step_critic(rows), **entropy}
