"""Proximal policy optimisation with the clipped surrogate (Schulman et al. 2017)."""

from collections.abc import Mapping
from typing import Annotated, Any

import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.cost_limits import CostLimiter, CostSettings
from tfrl.algorithms.families.memories import MemorySettings
from tfrl.algorithms.families.on_policy import (
    CHOICE_ENTROPY_WEIGHT,
    AdvantageBatch,
    OnPolicyAgent,
    RolloutConfig,
)
from tfrl.batches.experience import Decision, EpisodeTotals, Experience
from tfrl.envs.players.opening import Players
from tfrl.networks.network import Logs, Network, descend, penalty
from tfrl.ops import losses, statistics
from tfrl.ops.distributions import ClosedForm, Gaussian, Joint
from tfrl.runtime.control import Minibatches
from tfrl.settings import Adjustable, Option, Rate, Units
from tfrl.spaces.spaces import Observation, Spaces

_LOGS = ("actor_loss", "critic_loss", "entropy", "kl", "clip_fraction")
# About how many minibatches the policy needs to answer a small change in the price of a cost.
_MINIBATCHES_TO_ANSWER = 20
_KL_TOLERANCE = 1.5
# Amounts narrow as they are learned. An update moves a policy by only a part of its deviation, so
# a narrow one cannot go far to meet a limit. While a cost is stuck over its limit, the price
# therefore rises sooner, and an entropy bonus widens the amounts, up to this log deviation.
_STUCK_PUSH, _STUCK_ENTROPY_WEIGHT, _WIDE_LOG_STD = 0.3, 0.1, -0.5


class PPOConfig(CostSettings, MemorySettings, RolloutConfig):
    hidden_units: Units = (128, 128)
    activation: str = "silu"
    learning_rate: Rate = 1e-3
    scale_choices: bool = True
    entropy_weight: Adjustable | None = None
    gae_lambda: Adjustable = 0.9
    initial_log_std: float = -0.5
    update_epochs: Annotated[int, Option("Passes over each rollout.", at_least=1)] = 10
    batch_size: Annotated[
        int,
        Option(
            "Steps in a minibatch. With memory, it is rounded down to whole rollouts.", at_least=1
        ),
    ] = 256
    clip_ratio: Annotated[
        Adjustable,
        Option("How far an action's new probability, over its old, may leave 1.", above=0),
    ] = 0.2
    target_kl: Annotated[
        Adjustable | None,
        Option(
            f"Leave a rollout once a minibatch's KL passes {_KL_TOLERANCE} times this.",
            above=0,
        ),
    ] = 0.04
    step_back: Annotated[
        bool, Option("If the policy ends up past that KL, take back part of its move.")
    ] = True
    smooth_choices: Annotated[
        bool,
        Option(
            "Where many choices prove to have an order, each learns from its neighbours too. "
            "With cost_limits, it is on by default."
        ),
    ] = False
    central_critic: Annotated[
        bool,
        Option("In a PettingZoo game, the critic also sees its state, or else every observation."),
    ] = False

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        if not given.get("cost_limits"):
            return {}
        # The policy swings with the prices of its costs, and a longer average evens that out.
        # A greedy choice that jumps among similar ones needs a wider margin from the limit.
        return {"weight_averaging": 0.15, "smooth_choices": True}

    @classmethod
    def defaults_for(cls, players: Players) -> dict[str, Any]:
        # The other players' moves add noise to a return, which the critic's estimate does not have.
        defaults: dict[str, Any] = {"gae_lambda": 0.5}
        defaults |= {"activation": "relu", "layer_norm": False, "update_epochs": 4}
        if players.opposed:
            # A policy that has become certain stops meeting the positions that would refute it.
            return defaults | {"entropy_weight": 0.15}
        # Values far past a short game's end are guesses, which would outweigh its rewards.
        if players.cut_after:
            defaults["gamma"] = max(1 - 5 / players.cut_after, 0.9)
        return defaults

    @classmethod
    def defaults_in(cls, spaces: Spaces) -> dict[str, Any]:
        # Normalised layers learn amounts faster. They also make a choice certain sooner, so one
        # that is usually wrong can die out before its use is found.
        return {} if spaces.actions.choices else {"layer_norm": True}


@register("ppo")
class PPO(OnPolicyAgent):
    """Several epochs of minibatch steps on each rollout, kept near the policy that made it.

    The actor climbs mean(min(ratio A, clip(ratio) A)), where the ratio is an action's probability
    now over that when it was taken. The critic regresses on A + V(s).

    Schulman et al. 2017, "Proximal Policy Optimization Algorithms".
    """

    config_class = PPOConfig
    config: PPOConfig

    def build_networks(self) -> list[Network]:
        self.actor, self.critic = self.make_actor_and_critic()
        self.actor.smooths_choices = self.config.smooth_choices
        if self.cost_limits:
            config = self.config
            rollout = config.num_envs * config.rollout_steps
            steps_a_minibatch = min(config.batch_size, rollout) / config.update_epochs
            period = max(rollout, _MINIBATCHES_TO_ANSWER * steps_a_minibatch)
            least_push = _STUCK_PUSH if self.spaces.actions.amounts else 0.0
            self.cost_limiter = CostLimiter(self, period, least_push)
        return [self.actor, self.critic]

    @property
    def exploration_size(self) -> int:
        return self.full_state_size + bool(self.cost_limits)

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        if self.cost_limiter:
            return self.cost_limiter.explore(self._sample, observation, state, seeds)
        return self._sample(observation, state, seeds)

    def _sample(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        policy, decision = self.policy_and_exploration(observation, state, seeds)
        extras = {**decision.extras, "log_probability": policy.log_probability(decision.action)}
        return decision._replace(extras=extras)

    def observe_episodes(self, totals: EpisodeTotals) -> None:
        if self.cost_limiter:
            self.cost_limiter.observe(totals)

    def train_step(self, rollout: Experience) -> Logs:
        if not self.cost_limiter:
            return self._run_epochs(rollout)
        # A trial's actions are not the policy's samples, so they give it no gradient.
        sampled = rollout._replace(valid=rollout.valid & tf.equal(rollout.extras["trial"], 0))
        return self._run_epochs(self.cost_limiter.charge(sampled)) | self.cost_limiter.logs()

    def _run_epochs(self, rollout: Experience) -> Logs:
        batches = self._minibatches(rollout)
        if self.config.target_kl is None or not self.config.step_back:
            return self._learn_from_all(batches)
        before = [tf.identity(weight.value) for weight in self.actor.trainable_variables]
        logs = self._learn_from_all(batches)
        self._step_back(before, batches[0])
        return logs

    def _step_back(self, before: list[tf.Tensor], batch: AdvantageBatch) -> None:
        """Keep as much of the actor's move as `target_kl` allows. A KL grows as its square.

        The clip and the early stop only notice a move that has been made. Once a policy is narrow,
        one gradient step can take it so far that it never recovers.
        """
        log_ratios = self._log_ratios(self.actor.distribution(batch.policy_inputs), batch)
        kl = statistics.mean(losses.sampled_kl(log_ratios), batch.weights)
        limit = _KL_TOLERANCE * self.current("target_kl")
        kept = tf.sqrt(limit / tf.maximum(kl, limit))
        for weight, old in zip(self.actor.trainable_variables, before, strict=True):
            nearer = old + tf.cast(kept, old.dtype) * (weight.value - old)
            weight.assign(tf.where(kl > limit, nearer, weight.value))

    def _log_ratios(self, policy: ClosedForm, batch: AdvantageBatch) -> tf.Tensor:
        log_ratios = policy.log_probability(batch.actions) - batch.extras["log_probability"]
        if self.cost_limiter:  # In a trial the ratio means nothing, and it could overflow.
            return tf.where(batch.weights > 0, log_ratios, 0.0)
        return log_ratios

    def _learn_from_all(self, batches: Minibatches[AdvantageBatch]) -> Logs:
        target_kl = self.current("target_kl")
        if batches.count == 1:
            # With no loop between them, XLA shares the critic's pass for GAE with this step's.
            return self._learn(batches[0])

        def unfinished(done: tf.Tensor, _: Logs, kl: tf.Tensor) -> tf.Tensor:
            more = done < batches.count
            return more if target_kl is None else more & (kl <= _KL_TOLERANCE * target_kl)

        def step(done: tf.Tensor, sums: Logs, _: tf.Tensor) -> tuple[tf.Tensor, Logs, tf.Tensor]:
            logs = self._learn(batches[done])
            return done + 1, {name: sums[name] + logs[name] for name in sums}, logs["kl"]

        start = (tf.constant(0), dict.fromkeys(_LOGS, tf.constant(0.0)), tf.constant(0.0))
        done, sums, _ = tf.while_loop(unfinished, step, start, parallel_iterations=1)
        return {name: total / tf.cast(done, tf.float32) for name, total in sums.items()}

    def _minibatches(self, rollout: Experience) -> Minibatches[AdvantageBatch]:
        config, rows = self.config, self.with_advantages(rollout)
        # The other extras are RNN states, which `rows` already holds as each sequence's first.
        rows = rows._replace(extras={"log_probability": rows.extras["log_probability"]})
        if not config.memory_units:
            return Minibatches(rows, self.seeds.next(), config.batch_size, config.update_epochs)
        # An RNN needs each environment's steps in order, so whole environments are shuffled.
        envs = rollout.reward.shape[1]
        envs_a_batch = max(config.batch_size // config.rollout_steps, 1)
        return Minibatches(rows, self.seeds.next(), envs_a_batch, config.update_epochs, groups=envs)

    def _learn(self, batch: AdvantageBatch) -> Logs:
        """One gradient step, on one minibatch."""
        clip, weights = self.current("clip_ratio"), batch.weights
        with tf.GradientTape() as tape:
            policy, critic_loss = self.policy_and_critic_loss(batch)
            log_ratios = self._log_ratios(policy, batch)
            ratios, entropy = tf.exp(log_ratios), statistics.mean(policy.entropy(), weights)
            surrogate = losses.clipped_surrogate(ratios, batch.advantages, clip)
            actor_loss = -statistics.mean(surrogate, weights)
            kl = statistics.mean(losses.sampled_kl(log_ratios), weights)
            if self.advantage_scaler:
                actor_loss += self.advantage_scaler.kl_weight() * kl
            if self.config.entropy_weight:
                actor_loss -= self.current("entropy_weight") * entropy
            elif self.config.entropy_weight is None and self.spaces.actions.choices:
                choices = policy.choices if isinstance(policy, Joint) else policy
                actor_loss -= CHOICE_ENTROPY_WEIGHT * statistics.mean(choices.entropy(), weights)
            if self.cost_limiter and self.spaces.actions.amounts:
                amounts = policy.amounts if isinstance(policy, Joint) else policy
                actor_loss += statistics.mean(self._unresponsiveness(amounts), weights)
            actor_loss = self.actor.regularized(actor_loss)
            loss = actor_loss + critic_loss
            if self.shares_body:
                # Both losses hold the body's regularisers, which should count once.
                loss -= penalty(self.actor.tower.body)
        descend([self.actor, self.critic], tape, loss)
        is_clipped = tf.cast(tf.abs(ratios - 1) > clip, tf.float32)
        return {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy,
            "kl": kl,
            "clip_fraction": statistics.mean(is_clipped, weights),
        }

    def _unresponsiveness(self, amounts: ClosedForm) -> tf.Tensor:
        """A penalty on the two ways in which amounts can stop answering the price of a cost."""
        # Far past a bound every sample is clipped alike.
        excess = losses.excess_over_bounds(amounts.mode())
        if not isinstance(amounts, Gaussian):  # A head of the user's own has no known deviation.
            return excess
        narrowness = tf.reduce_sum(tf.nn.relu(_WIDE_LOG_STD - amounts.log_std), axis=-1)
        is_stuck = tf.cast(tf.reduce_any(self.cost_limiter.is_stuck()), tf.float32)
        return excess + _STUCK_ENTROPY_WEIGHT * is_stuck * narrowness
