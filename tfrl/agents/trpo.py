"""Trust region policy optimisation (Schulman et al. 2015)."""

from typing import Annotated, Any

import keras
import tensorflow as tf

from tfrl.agents.on_policy import OnPolicyAgent, RolloutConfig, Rows
from tfrl.data.experience import Experience
from tfrl.networks.network import Logs, Network
from tfrl.ops import control, trust_region
from tfrl.ops.control import Minibatches
from tfrl.settings import Option, Rate


class TRPOConfig(RolloutConfig):
    learning_rate: Rate = 1e-3
    max_kl: Annotated[float, Option("The trust region's size, as a mean KL.", above=0)] = 0.01
    damping: Annotated[float, Option("Added to the Fisher matrix's diagonal.", 0)] = 0.1
    cg_iterations: Annotated[int, Option("The most conjugate-gradient steps.", 1)] = 10
    cg_tolerance: Annotated[float, Option("The squared residual that ends them.", 0)] = 1e-10
    line_search_steps: Annotated[int, Option("The most step lengths tried.", 1)] = 10
    line_search_shrink: Annotated[float, Option("Shortens a refused step.", above=0, at_most=1)] = (
        0.5
    )
    accept_ratio: Annotated[
        float,
        Option("The share of its predicted improvement that a step must reach.", 0, at_most=1),
    ] = 0.0
    critic_fit: Annotated[
        str, Option("Optimizer minibatches, or full-batch L-BFGS.", choices=("adam", "lbfgs"))
    ] = "adam"
    critic_epochs: Annotated[int, Option("Passes over each rollout in the Adam fit.", 1)] = 10
    batch_size: Annotated[int, Option("Steps in a minibatch of the Adam fit.", 1)] = 128
    lbfgs_iterations: Annotated[int, Option("The most L-BFGS iterations.", 1)] = 25
    lbfgs_l2: Annotated[float, Option("The L-BFGS fit's penalty on squared weights.", 0)] = 1e-3
    monte_carlo_targets: Annotated[
        bool, Option("Fit the critic to plain returns (lambda 1), not to A + V.")
    ] = False
    critics: Annotated[int, Option("Critics whose estimates are averaged.", 1)] = 1


@keras.saving.register_keras_serializable("tfrl")
class TRPO(OnPolicyAgent):
    """A natural-gradient step on each rollout, shortened until it keeps a limit on the KL."""

    config_class = TRPOConfig
    config: TRPOConfig

    def build_networks(self) -> list[Network]:
        self.actor, self.critic = self.make_actor(), self.make_critic(members=self.config.critics)
        # The actor has no use for its optimizer, so the critic's is the agent's.
        return [self.critic, self.actor]

    def updates_per_step(self, network: str) -> float:
        config = self.config
        batches = Minibatches.per_epoch(config.num_envs * config.rollout_steps, config.batch_size)
        return super().updates_per_step(network) * config.critic_epochs * batches

    def train_step(self, rollout: Experience) -> Logs:
        rows = self.estimate(
            rollout, target_lambda=1.0 if self.config.monte_carlo_targets else None
        )
        logs = {**self.entropy(rows), **self.step_policy(rows)}
        logs["critic_loss_before"] = self._critic_loss(rows)
        if self.config.critic_fit == "lbfgs":
            self._fit_critic_by_lbfgs(rows)
        else:
            self._fit_critic_by_minibatches(rows)
        return {**logs, "critic_loss": self._critic_loss(rows)}

    def step_policy(self, rows: Rows) -> Logs:
        config, start = self.config, self.actor.flat_weights()
        old = self.actor.distribution(rows.policy_inputs)
        old_log_probability = old.log_probability(rows.actions)

        def policy_at(weights: tf.Tensor) -> Any:
            with self.actor.with_weights(weights):
                return self.actor.distribution(rows.policy_inputs)

        def surrogate(policy: Any) -> tf.Tensor:
            ratios = tf.exp(policy.log_probability(rows.actions) - old_log_probability)
            gains = ratios * rows.advantages + config.entropy_weight * policy.entropy()
            return tf.reduce_mean(rows.weights * gains)

        def kl(policy: Any) -> tf.Tensor:
            return tf.reduce_mean(rows.weights * old.kl(policy))

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(start)
            before = surrogate(policy_at(start))
        gradient = tape.gradient(before, start)
        fisher = trust_region.hessian_product(lambda w: kl(policy_at(w)), start, config.damping)
        direction = trust_region.conjugate_gradient(
            fisher, gradient, config.cg_iterations, config.cg_tolerance
        )
        step = trust_region.full_step(direction, fisher, config.max_kl)
        predicted = tf.reduce_sum(gradient * step)

        def accepts(share: tf.Tensor) -> tf.Tensor:
            policy = policy_at(start + share * step)
            gain = surrogate(policy) - before
            improves = (predicted > 0) & (gain > config.accept_ratio * share * predicted)
            return improves & (kl(policy) <= 1.5 * config.max_kl)

        share, backtracks = trust_region.line_search(
            accepts, config.line_search_steps, config.line_search_shrink
        )
        self.actor.assign_flat(tf.where(share > 0, start + share * step, start))
        new = self.actor.distribution(rows.policy_inputs)
        return {
            "surrogate_before": before,
            "surrogate": surrogate(new),
            "kl": kl(new),
            "backtracks": backtracks,
        }

    def _critic_loss(self, rows: Rows) -> tf.Tensor:
        return self.critic.batch_loss(rows.states, rows.returns, rows.weights, False)[1]["loss"]

    def _fit_critic_by_minibatches(self, rows: Rows) -> None:
        config = self.config
        batches = Minibatches(rows, self.seeds.next(), config.batch_size, config.critic_epochs)
        control.repeat(batches.count, lambda index: self.step_critic(batches[index]))

    def _fit_critic_by_lbfgs(self, rows: Rows) -> None:
        # Imported here, since it takes seconds to load and nothing else needs it.
        import tensorflow_probability as tfp

        def loss_and_gradient(weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(weights)
                with self.critic.with_weights(weights):
                    loss = self._critic_loss(rows)
                loss += self.config.lbfgs_l2 * tf.reduce_sum(tf.square(weights))
            return loss, tape.gradient(loss, weights)

        result = tfp.optimizer.lbfgs_minimize(
            loss_and_gradient,
            self.critic.flat_weights(),
            max_iterations=self.config.lbfgs_iterations,
        )
        self.critic.assign_flat(result.position)
