"""Proximal policy optimisation with the clipped surrogate (Schulman et al. 2017)."""

from typing import Annotated

import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.actor_critic import ActorCritic, ActorCriticConfig
from tfrl.algorithms.families.on_policy import AdvantageBatch
from tfrl.batches.experience import Experience
from tfrl.networks.network import Logs, descend, penalty
from tfrl.ops import losses
from tfrl.ops.distributions import ClosedForm
from tfrl.runtime import control
from tfrl.runtime.control import Minibatches
from tfrl.settings import Adjustable, Option, Rate

_LOGS = ("actor_loss", "critic_loss", "entropy", "kl", "clip_fraction")


class PPOConfig(ActorCriticConfig):
    learning_rate: Rate = 5e-4
    max_gradient_norm: float | None = 0.5
    # Once a task is solved the advantages are only noise, and standardising would blow that up.
    standardize_advantages: bool = False
    update_epochs: Annotated[int, Option("Passes over each rollout.", 1)] = 5
    batch_size: Annotated[
        int, Option("Steps in a minibatch; with memory, of whole rollouts.", 1)
    ] = 128
    clip_ratio: Annotated[
        Adjustable, Option("How far the probability ratio may leave 1.", above=0)
    ] = 0.2
    target_kl: Annotated[
        float | None,
        Option("Leave a rollout once a minibatch's KL passes 1.5 times this.", above=0),
    ] = None


@register("ppo")
class PPO(ActorCritic):
    """Several epochs of minibatch steps on each rollout, kept near the policy that made it.

    The actor climbs mean(min(ratio A, clip(ratio) A)), where the ratio is an action's probability
    now over that when it was taken. The critic regresses on A + V(s).

    Schulman et al. 2017, "Proximal Policy Optimization Algorithms".
    """

    config_class = PPOConfig
    config: PPOConfig

    def _minibatch_units(self, num_envs: int) -> tuple[int, int]:
        """What is shuffled, in all and in a minibatch: steps, or with memory environments."""
        config = self.config
        if self.recurrent:
            return num_envs, max(config.batch_size // config.rollout_steps, 1)
        return num_envs * config.rollout_steps, config.batch_size

    def recorded(self, policy: ClosedForm, action: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"log_probability": policy.log_probability(action)}

    def train_step(self, rollout: Experience) -> Logs:
        config, batch = self.config, self.estimate(rollout)
        old = control.merge_leading_axes(self.in_batch_order(rollout.extras["log_probability"]))
        units, size = self._minibatch_units(rollout.reward.shape[1])
        groups = units if self.recurrent else None
        batches = Minibatches((batch, old), self.seeds.next(), size, config.update_epochs, groups)
        if batches.count == 1:
            # With no loop between them, XLA shares the critic's pass above with this step's.
            return self._step(*batches[0])

        def unfinished(done: tf.Tensor, _: Logs, kl: tf.Tensor) -> tf.Tensor:
            more = done < batches.count
            return more if config.target_kl is None else more & (kl <= 1.5 * config.target_kl)

        def step(done: tf.Tensor, sums: Logs, _: tf.Tensor) -> tuple[tf.Tensor, Logs, tf.Tensor]:
            logs = self._step(*batches[done])
            return done + 1, {name: sums[name] + logs[name] for name in sums}, logs["kl"]

        start = (tf.constant(0), dict.fromkeys(_LOGS, tf.constant(0.0)), tf.constant(0.0))
        done, sums, _ = tf.while_loop(unfinished, step, start, parallel_iterations=1)
        return {name: total / tf.cast(done, tf.float32) for name, total in sums.items()}

    def _step(self, batch: AdvantageBatch, old_log_probability: tf.Tensor) -> Logs:
        clip = self.current("clip_ratio")

        def mean(values: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(batch.weights * values)

        with tf.GradientTape() as tape:
            policy, values = self.forward(batch)
            log_ratios = policy.log_probability(batch.actions) - old_log_probability
            ratios, entropy = tf.exp(log_ratios), mean(policy.entropy())
            actor_loss = -mean(losses.clipped_surrogate(ratios, batch.advantages, clip))
            if self.config.entropy_weight:
                actor_loss -= self.current("entropy_weight") * entropy
            actor_loss, critic_loss = (
                self.actor.regularized(actor_loss),
                self.critic_loss(batch, values),
            )
            loss = actor_loss + critic_loss
            if self.shares_body:
                # Both losses hold the body's penalty.
                loss -= penalty(self.actor.tower.body)
        descend([self.actor, self.critic], tape, loss)
        return {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy,
            "kl": mean(ratios - 1 - log_ratios),
            "clip_fraction": mean(tf.cast(tf.abs(ratios - 1) > clip, tf.float32)),
        }
