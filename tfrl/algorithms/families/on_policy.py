"""What agents that learn a policy from fresh rollouts share."""

from typing import Annotated, Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.agent.config import ActorSettings, AgentConfig, CriticWarmup
from tfrl.batches.experience import Decision, Experience
from tfrl.batches.specs import RolloutSpec
from tfrl.networks import bodies
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.layers import named_layers
from tfrl.networks.memory import Memory
from tfrl.networks.network import Inputs, Logs, States, split_inputs
from tfrl.networks.tower import Tower
from tfrl.ops import returns, statistics
from tfrl.ops.distributions import Distribution
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option
from tfrl.spaces.spaces import Observation, Spaces


class OnPolicyConfig(ActorSettings, AgentConfig):
    num_envs: Annotated[int, Option("Environments stepped side by side.", 1)] = 8
    entropy_weight: Annotated[Adjustable, Option("The weight of an entropy bonus.", 0)] = 0.0
    initial_log_std: Annotated[
        float, Option("A Gaussian policy's first log deviation, with the bounds at -1 and 1.")
    ] = 0.0
    standardize_advantages: Annotated[
        bool, Option("Give each update's advantages zero mean and unit variance.")
    ] = True


class RolloutConfig(CriticWarmup, OnPolicyConfig):
    rollout_steps: Annotated[int, Option("Steps of each environment between updates.", 1)] = 128
    gae_lambda: Annotated[
        Adjustable, Option("GAE's lambda: 0 is one-step, and 1 the plain return.", 0, at_most=1)
    ] = 0.95


class AdvantageBatch(NamedTuple):
    """A rollout's steps as one batch, with what the networks should learn from each."""

    # The states, and the action mask if there is one.
    policy_inputs: Inputs
    states: States
    actions: tf.Tensor
    advantages: tf.Tensor
    returns: tf.Tensor
    # Zero on padding, and one on average.
    weights: tf.Tensor


class OnPolicyAgent(Agent):
    """`train_step` gets an `Experience`, [T, N], that the current weights made.

    A policy gradient is right only for the policy that acted. So the actor learns as it acts,
    without Dropout, and BatchNormalization's statistics move only between updates.
    """

    config_class: ClassVar[type[AgentConfig]] = RolloutConfig
    actor: Actor
    critic: Critic

    def batch_spec(self) -> RolloutSpec:
        return RolloutSpec(self.config.rollout_steps)

    def make_actor(self, example: States | None = None, **changes: Any) -> Actor:
        actor = Actor(
            self.spaces.action,
            action_activation=self.config.action_activation,
            initial_log_std=self.config.initial_log_std,
            entropy_weight=lambda: self.current("entropy_weight"),
            **self.factory.arguments("actor") | changes,
        )
        actor(self.example()[0] if example is None else example)
        return actor

    def make_critic(self, example: States | None = None, **changes: Any) -> Critic:
        critic = Critic(**self.factory.arguments("critic") | changes)
        critic(self.example()[0] if example is None else example)
        return critic

    def _make_parts(self, spaces: Spaces) -> None:
        super()._make_parts(spaces)
        acting = set(map(id, self.actor.variables)) if "actor" in self.networks else set()
        for network in self.networks.values():
            network.learns_in_training_mode = acting.isdisjoint(map(id, network.variables))

    def distribution(self, observation: Observation, state: tf.Tensor | None) -> Distribution:
        if "actor" not in self.networks:
            return super().distribution(observation, state)
        return self.actor.distribution(self.policy_inputs(observation))

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.choose(self.distribution(observation, state), seeds)

    def policy_tower(self) -> Tower | None:
        return self.actor.tower if "actor" in self.networks else None

    def estimate_value(self, observation: Observation, state: tf.Tensor | None) -> tf.Tensor:
        if "critic" not in self.networks:
            return super().estimate_value(observation, state)
        return self.critic.mean(self.states(observation))

    def values(self, rollout: Experience) -> tuple[tf.Tensor, tf.Tensor]:
        """V(s) and V(s') at each step, [T, N]."""

        def value(observation: Observation) -> tf.Tensor:
            return self.estimate_value(observation, None)

        seen, reached = control.merge_leading_axes((rollout.observation, rollout.next_observation))
        values = tf.reshape(value(seen), rollout.reward.shape)
        if not control.is_fusing():
            return values, tf.reshape(value(reached), values.shape)
        # Outside XLA a batch may have any size, so only the observations that are new are valued.
        follows = tf.concat([(rollout.valid & ~rollout.ended)[:-1], rollout.ended[:1] & False], 0)
        new = tf.where(tf.reshape(~follows, [-1]))
        known = tf.reshape(tf.roll(values, -1, axis=0), [-1])
        next_values = tf.tensor_scatter_nd_update(
            known, new, value(control.take(reached, new[:, 0]))
        )
        return values, tf.reshape(next_values, values.shape)

    def advantage_batch(
        self, rollout: Experience, advantages: tf.Tensor, targets: tf.Tensor
    ) -> AdvantageBatch:
        observation, actions, valid, advantages, targets = control.merge_leading_axes(
            (rollout.observation, rollout.action, rollout.valid, advantages, targets)
        )
        weights = statistics.unit_mean(valid)
        if self.config.standardize_advantages:
            advantages = statistics.standardize(advantages, weights)
        inputs = self.policy_inputs(observation)
        return AdvantageBatch(
            inputs, split_inputs(inputs)[0], actions, advantages, targets, weights
        )

    def estimate(
        self, rollout: Experience, n_step: int | None = None, target_lambda: float | None = None
    ) -> AdvantageBatch:
        """Advantages by GAE. The critic's targets are A + V, with `target_lambda` if given."""
        values, next_values = self.values(rollout)

        def advantages(gae_lambda: tf.Tensor | float) -> tf.Tensor:
            return returns.advantages(
                self.scale_rewards(rollout.reward),
                values,
                next_values,
                rollout.terminated,
                rollout.truncated,
                self.config.gamma,
                gae_lambda,
                n_step,
            )

        for_actor = advantages(self.current("gae_lambda"))
        for_critic = for_actor if target_lambda is None else advantages(target_lambda)
        return self.advantage_batch(rollout, for_actor, for_critic + values)

    def step_actor(self, batch: AdvantageBatch) -> tf.Tensor:
        targets = self.actor.head.targets(batch.actions, batch.advantages)
        return self.actor.train_step((batch.policy_inputs, targets, batch.weights))["loss"]

    def step_critic(self, batch: AdvantageBatch) -> tf.Tensor:
        return self.critic.train_step((batch.states, batch.returns, batch.weights))["loss"]

    def entropy(self, batch: AdvantageBatch) -> Logs:
        policy = self.actor.distribution(batch.policy_inputs)
        return {"entropy": tf.reduce_mean(batch.weights * policy.entropy())}

    def finish_update(self, batch: Experience) -> None:
        self.move_statistics(batch)

    def bodies_with_statistics(self) -> list[keras.Layer]:
        """The bodies whose BatchNormalization no `train_step` moves."""
        found = {
            id(body): body
            for network in self.networks.values()
            if not network.learns_in_training_mode
            for tower in named_layers(network).values()
            if isinstance(tower, Tower) and tower.body is not None
            for body in [tower.body.encoder if isinstance(tower.body, Memory) else tower.body]
        }
        return [body for body in found.values() if bodies.statistics_of(body)]

    def move_statistics(self, rollout: Experience) -> None:
        if not (moving := self.bodies_with_statistics()):
            return
        observation, valid = control.merge_leading_axes((rollout.observation, rollout.valid))
        # Real steps stand in for the padding, in turn.
        flags = tf.cast(valid, tf.int32)
        turns = tf.range(valid.shape[0]) % tf.maximum(tf.reduce_sum(flags), 1)
        states = self.states(
            control.take(observation, tf.searchsorted(tf.cumsum(flags), turns + 1))
        )
        for body in moving:
            body(states, training=True)
