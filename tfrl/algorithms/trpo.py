"""Trust region policy optimisation (Schulman et al. 2015)."""

from typing import Annotated

import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.on_policy import AdvantageBatch, OnPolicyAgent, RolloutConfig
from tfrl.batches.experience import Experience
from tfrl.networks.network import Logs, Network
from tfrl.ops import losses, statistics, trust_region
from tfrl.ops.distributions import ClosedForm
from tfrl.runtime import control
from tfrl.runtime.control import Minibatches
from tfrl.settings import Adjustable, Option, Rate


class TRPOConfig(RolloutConfig):
    learning_rate: Rate = 1e-3
    max_kl: Annotated[
        Adjustable, Option("How far an update may move the policy, as a mean KL.", above=0)
    ] = 0.01
    damping: Annotated[float, Option("Added to the Fisher matrix's diagonal.", at_least=0)] = 0.1
    cg_iterations: Annotated[int, Option("The most conjugate-gradient steps.", at_least=1)] = 10
    cg_tolerance: Annotated[
        float, Option("The squared residual that ends conjugate gradients.", at_least=0)
    ] = 1e-10
    line_search_steps: Annotated[
        int, Option("The most step lengths that the line search tries.", at_least=1)
    ] = 10
    line_search_shrink: Annotated[
        float, Option("Multiplies the length of a refused step.", above=0, at_most=1)
    ] = 0.5
    accept_ratio: Annotated[
        float,
        Option(
            "The share of its predicted improvement that a policy step must reach.",
            at_least=0,
            at_most=1,
        ),
    ] = 0.0
    critic_fit: Annotated[
        str,
        Option(
            "Fit the critic on minibatches, or by full-batch L-BFGS.", choices=("adam", "lbfgs")
        ),
    ] = "adam"
    critic_epochs: Annotated[
        int, Option("Passes over each rollout in the Adam fit.", at_least=1)
    ] = 10
    batch_size: Annotated[int, Option("Steps in a minibatch of the Adam fit.", at_least=1)] = 128
    lbfgs_iterations: Annotated[int, Option("The most L-BFGS iterations.", at_least=1)] = 25
    lbfgs_l2: Annotated[
        float, Option("The L-BFGS fit's penalty on squared weights.", at_least=0)
    ] = 1e-3
    monte_carlo_targets: Annotated[
        bool, Option("Fit the critic to plain returns (lambda 1), not to A + V.")
    ] = False
    critics: Annotated[int, Option("Critics whose estimates are averaged.", at_least=1)] = 1


@register("trpo")
class TRPO(OnPolicyAgent):
    """A natural-gradient step on each rollout, shortened until it keeps a limit on the KL.

    With g the gradient of mean(ratio A) and F the Hessian of the mean KL, it solves F s = g, and
    tries the step sqrt(2 max_kl / s'Fs) s. The critic then regresses on A + V(s).

    Schulman et al. 2015, "Trust Region Policy Optimization".
    """

    config_class = TRPOConfig
    config: TRPOConfig
    _second_order = True

    def build_networks(self) -> list[Network]:
        self.actor, self.critic = self.make_actor(), self.make_critic(members=self.config.critics)
        # Only the actor's step may move a shared body, or the policy would leave its trust region.
        self.critic.borrowed = frozenset(map(id, self.actor.variables))
        # The actor has no use for its optimizer, so the critic's is the agent's.
        return [self.critic, self.actor]

    def train_step(self, rollout: Experience) -> Logs:
        batch = self.with_advantages(
            rollout, target_lambda=1.0 if self.config.monte_carlo_targets else None
        )
        old = self.actor.distribution(batch.policy_inputs)
        logs = {
            "entropy": statistics.mean(old.entropy(), batch.weights),
            **self.step_policy(batch, old),
        }
        self._move_statistics_within_limit(rollout, batch, old)
        logs["kl"] = _kl(old, self.actor.distribution(batch.policy_inputs), batch)
        logs["critic_loss_before"] = self._critic_loss(batch)
        if self.config.critic_fit == "lbfgs":
            self._fit_critic_by_lbfgs(batch)
        else:
            self._fit_critic_by_minibatches(batch)
        return {**logs, "critic_loss": self._critic_loss(batch)}

    def finish_update(self, batch: Experience) -> None:
        """`train_step` has moved BatchNormalization's statistics, inside the trust region."""

    def step_policy(self, batch: AdvantageBatch, old: ClosedForm) -> Logs:
        config, start = self.config, self.actor.flat_weights()
        old_log_probability = old.log_probability(batch.actions)

        def policy_at(weights: tf.Tensor) -> ClosedForm:
            with self.actor.with_weights(weights):
                return self.actor.distribution(batch.policy_inputs)

        def surrogate_and_kl(weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with self.actor.with_weights(weights):
                policy = self.actor.distribution(batch.policy_inputs)
                ratios = tf.exp(policy.log_probability(batch.actions) - old_log_probability)
                bonus = self.entropy_bonus_weight()
                gains = losses.surrogate(ratios, batch.advantages, policy.entropy(), bonus)
                loss = self.actor.regularized(-statistics.mean(gains, batch.weights))
            return -loss, _kl(old, policy, batch)

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(start)
            before, _ = surrogate_and_kl(start)
        gradient = tape.gradient(before, start)
        fisher = trust_region.hessian_product(
            lambda weights: _kl(old, policy_at(weights), batch), start, config.damping
        )
        direction = trust_region.conjugate_gradient(
            fisher, gradient, config.cg_iterations, config.cg_tolerance
        )
        step = trust_region.full_step(direction, fisher, self.current("max_kl"))
        if self.advantage_scaler:
            # With a penalty on the KL, the best step is s over its weight, if that is shorter.
            excess = self.advantage_scaler.kl_weight() * tf.norm(step) / tf.norm(direction)
            step = tf.where(excess > 1, step / excess, step)
        predicted = tf.reduce_sum(gradient * step)

        def accepts(share: tf.Tensor) -> tf.Tensor:
            after, kl = surrogate_and_kl(start + share * step)
            improves = (predicted > 0) & (after - before > config.accept_ratio * share * predicted)
            return improves & (kl <= 1.5 * self.current("max_kl"))

        share, backtracks = trust_region.line_search(
            accepts, config.line_search_steps, config.line_search_shrink
        )
        self.actor.assign_flat(end := tf.where(share > 0, start + share * step, start))
        after, _ = surrogate_and_kl(end)
        return {"surrogate_before": before, "surrogate": after, "backtracks": backtracks}

    def _move_statistics_within_limit(
        self, rollout: Experience, batch: AdvantageBatch, old: ClosedForm
    ) -> None:
        """BatchNormalization's statistics change the policy too, so the KL limits their move."""
        config, weights = self.config, self.statistics_to_move()
        if not weights:
            return
        before = [tf.identity(weight.value) for weight in weights]
        self.move_statistics(rollout)
        moves = [weight.value - start for weight, start in zip(weights, before, strict=True)]

        def move(share: tf.Tensor) -> tf.Tensor:
            for weight, start, whole in zip(weights, before, moves, strict=True):
                weight.assign(start + tf.cast(share, whole.dtype) * whole)
            kl = _kl(old, self.actor.distribution(batch.policy_inputs), batch)
            return kl <= 1.5 * self.current("max_kl")

        move(trust_region.line_search(move, config.line_search_steps, config.line_search_shrink)[0])

    def _critic_loss(self, batch: AdvantageBatch) -> tf.Tensor:
        return self.critic.batch_loss(batch.states, batch.returns, batch.weights, False)[1]["loss"]

    def _fit_critic_by_minibatches(self, batch: AdvantageBatch) -> None:
        config = self.config
        batches = Minibatches(batch, self.seeds.next(), config.batch_size, config.critic_epochs)
        control.repeat(batches.count, lambda index: self.step_critic(batches[index]))

    def _fit_critic_by_lbfgs(self, batch: AdvantageBatch) -> None:
        # Imported here, since it takes seconds to load and nothing else needs it.
        import tensorflow_probability as tfp

        def loss_and_gradient(weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(weights)
                with self.critic.with_weights(weights):
                    loss = self._critic_loss(batch)
                loss += self.config.lbfgs_l2 * tf.reduce_sum(tf.square(weights))
            return loss, tape.gradient(loss, weights)

        result = tfp.optimizer.lbfgs_minimize(
            loss_and_gradient,
            self.critic.flat_weights(),
            max_iterations=self.config.lbfgs_iterations,
        )
        self.critic.assign_flat(result.position)


def _kl(old: ClosedForm, new: ClosedForm, batch: AdvantageBatch) -> tf.Tensor:
    return statistics.mean(old.kl(new), batch.weights)
