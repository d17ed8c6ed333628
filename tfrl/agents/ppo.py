"""Proximal policy optimisation with the clipped surrogate (Schulman et al. 2017)."""

from typing import Annotated

import keras
import tensorflow as tf

from tfrl.agents.on_policy import OnPolicyAgent, RolloutConfig, Rows
from tfrl.data.experience import Experience
from tfrl.networks.network import Logs, Network
from tfrl.ops import losses
from tfrl.ops.control import Minibatches
from tfrl.settings import Option

_LOGS = ("actor_loss", "critic_loss", "entropy", "kl", "clip_fraction")


class PPOConfig(RolloutConfig):
    max_gradient_norm: float | None = 0.5
    update_epochs: Annotated[int, Option("Passes over each rollout.", 1)] = 10
    batch_size: Annotated[int, Option("Steps in a minibatch.", 1)] = 128
    clip_ratio: Annotated[float, Option("How far the probability ratio may leave 1.", above=0)] = (
        0.2
    )
    target_kl: Annotated[
        float | None,
        Option("Leave a rollout once a minibatch's KL passes 1.5 times this.", above=0),
    ] = None


@keras.saving.register_keras_serializable("tfrl")
class PPO(OnPolicyAgent):
    """Several epochs of minibatch steps on each rollout, kept near the policy that made it."""

    config_class = PPOConfig
    config: PPOConfig

    def build_networks(self) -> list[Network]:
        self.actor, self.critic = self.make_actor(), self.make_critic()
        return [self.actor, self.critic]

    def updates_per_step(self, network: str) -> float:
        config = self.config
        batches = Minibatches.per_epoch(config.num_envs * config.rollout_steps, config.batch_size)
        return super().updates_per_step(network) * config.update_epochs * batches

    def train_step(self, rollout: Experience) -> Logs:
        config, rows = self.config, self.estimate(rollout)
        old = self.actor.distribution(rows.policy_inputs).log_probability(rows.actions)
        batches = Minibatches(
            (rows, old), self.seeds.next(), config.batch_size, config.update_epochs
        )
        if batches.count == 1:
            # With no loop between them, XLA shares the forward passes above with this step's.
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

    def _step(self, rows: Rows, old_log_probability: tf.Tensor) -> Logs:
        clip = self.config.clip_ratio
        policy = self.actor.distribution(rows.policy_inputs, training=True)
        log_ratios = policy.log_probability(rows.actions) - old_log_probability
        ratios = tf.exp(log_ratios)
        bounded = tf.clip_by_value(ratios, 1 - clip, 1 + clip)
        measures = {
            "actor_loss": -tf.minimum(ratios * rows.advantages, bounded * rows.advantages),
            "entropy": policy.entropy(),
            "kl": ratios - 1 - log_ratios,
            "clip_fraction": tf.cast(tf.abs(ratios - 1) > clip, tf.float32),
        }
        # With these weights the actor's own loss has the clipped surrogate's gradient.
        weights = losses.clipped_surrogate_weights(ratios, rows.advantages, clip)
        self.step_actor(rows._replace(advantages=weights))
        logs = {name: tf.reduce_mean(rows.weights * values) for name, values in measures.items()}
        return {**logs, "critic_loss": self.step_critic(rows)}
