"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form."""

from collections.abc import Mapping
from typing import Annotated, Any

import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.memories import MemorySettings
from tfrl.algorithms.families.on_policy import OnPolicyAgent, RolloutConfig
from tfrl.batches.experience import Experience
from tfrl.networks.network import Logs, Network, descend
from tfrl.ops import statistics
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option, Rate, Units


class A2CConfig(MemorySettings, RolloutConfig):
    hidden_units: Units = (128, 128)
    activation: str = "relu"
    layer_norm: bool = True
    learning_rate: Rate = 1e-3
    scale_choices: bool = True
    entropy_weight: Adjustable | None = 0.01
    initial_log_std: float = -0.5
    rollout_steps: int = 16
    gae_lambda: Adjustable = 0.9
    n_step: Annotated[
        int | None,
        Option(
            "Rewards summed before the critic values the rest, if not to the rollout's end. With "
            "it, gae_lambda is 1 by default.",
            at_least=1,
        ),
    ] = None
    actor_interval: Annotated[
        int, Option("The actor learns on every k-th update only.", at_least=1)
    ] = 1

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"gae_lambda": 1.0} if given.get("n_step") else {}


@register("a2c")
class A2C(OnPolicyAgent):
    """One policy-gradient step and one critic step on each short rollout.

    The actor descends -mean(A log pi(a | s)), and the critic regresses on the return A + V(s).

    Mnih et al. 2016, "Asynchronous Methods for Deep Reinforcement Learning".
    """

    config_class = A2CConfig
    config: A2CConfig

    def build_networks(self) -> list[Network]:
        self.actor, self.critic = self.make_actor_and_critic()
        return [self.actor, self.critic]

    def train_step(self, rollout: Experience) -> Logs:
        batch = self.with_advantages(rollout, self.config.n_step)
        targets = self.actor.head.targets(batch.actions, batch.advantages)
        with tf.GradientTape(persistent=True) as tape:
            policy, critic_loss = self.policy_and_critic_loss(batch)
            predictions, actor_logs = self.actor.loss_of(policy, targets, batch.weights)
        self.actor.update_metrics(
            (batch.policy_inputs, targets, batch.weights), predictions, actor_logs
        )

        def step_actor() -> None:
            descend([self.actor], tape, actor_logs["loss"])

        control.every(self.config.actor_interval, self.clock.updates, step_actor)
        descend([self.critic], tape, critic_loss)
        entropy = statistics.mean(policy.entropy(), batch.weights)
        return {"actor_loss": actor_logs["loss"], "critic_loss": critic_loss, "entropy": entropy}
