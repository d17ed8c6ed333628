"""What agents that learn from fresh rollouts share."""

import dataclasses
import math
from typing import Annotated, Any, NamedTuple

import tensorflow as tf

from tfrl.agents.agent import Agent, Decision
from tfrl.agents.config import AgentConfig
from tfrl.data.experience import Experience
from tfrl.envs.making import open_for_training
from tfrl.envs.spaces import Observation
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.network import Logs
from tfrl.ops import control, returns, statistics
from tfrl.settings import Option
from tfrl.training.collectors import Extent
from tfrl.training.loop import Loop
from tfrl.training.online import OnPolicyLoop


class OnPolicyConfig(AgentConfig):
    num_envs: Annotated[int, Option("Environments stepped side by side.", 1)] = 8
    entropy_weight: Annotated[float, Option("The weight of an entropy bonus.", 0)] = 0.0
    initial_log_std: Annotated[
        float, Option("A Gaussian policy's first log deviation, with the bounds at -1 and 1.")
    ] = 0.0
    standardize_advantages: Annotated[
        bool, Option("Give each update's advantages zero mean and unit variance.")
    ] = True


class RolloutConfig(OnPolicyConfig):
    rollout_steps: Annotated[int, Option("Steps of each environment between updates.", 1)] = 128
    gae_lambda: Annotated[
        float, Option("GAE's lambda: 0 is one-step, and 1 the plain return.", 0, at_most=1)
    ] = 0.95


class Rows(NamedTuple):
    """A rollout's steps as one batch, with what the networks should learn from each."""

    # The states, and the action mask if there is one.
    policy_inputs: Any
    states: Any
    actions: tf.Tensor
    advantages: tf.Tensor
    returns: tf.Tensor
    # Zero on padding, and one on average.
    weights: tf.Tensor


class OnPolicyAgent(Agent):
    """`train_step` gets a rollout, [T, N], that the current weights made."""

    actor: Actor
    critic: Critic

    def whole_episodes(self) -> tuple[int, int] | None:
        """If the agent learns from whole episodes: how many an update, and the longest."""
        return None

    def make_loop(self, source: Any) -> Loop:
        config = self.config
        if whole := self.whole_episodes():
            episodes, longest = whole
            envs = open_for_training(source, min(config.num_envs, episodes), config.seed, longest)
            each = math.ceil(episodes / envs.num_envs)
            extent = Extent(each * min(longest, envs.time_limit or longest), each)
        else:
            envs = open_for_training(source, config.num_envs, config.seed)
            extent = Extent(config.rollout_steps)
            if not self.built:
                self.config = dataclasses.replace(config, num_envs=envs.num_envs)
        self.adopt(envs.spaces)
        return OnPolicyLoop(self, envs, config.gamma, extent)

    def updates_per_step(self, network: str) -> float:
        episodes, length = self.whole_episodes() or (None, self.config.rollout_steps)
        return 1 / ((episodes or self.config.num_envs) * length)

    def make_actor(self, **changes: Any) -> Actor:
        actor = Actor(
            self.spaces.action,
            initial_log_std=self.config.initial_log_std,
            entropy_weight=self.config.entropy_weight,
            **self.blueprint.of("actor") | changes,
        )
        actor(self.example()[0])
        return actor

    def make_critic(self, **changes: Any) -> Critic:
        critic = Critic(**self.blueprint.of("critic") | changes)
        critic(self.example()[0])
        return critic

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.choose(self.actor.distribution(self.policy_inputs(observation)), seeds)

    def rows(self, rollout: Experience, advantages: tf.Tensor, targets: tf.Tensor) -> Rows:
        observation, actions, valid, advantages, targets = control.merge_leading_axes(
            (rollout.observation, rollout.action, rollout.valid, advantages, targets)
        )
        weights = statistics.unit_mean(valid)
        if self.config.standardize_advantages:
            advantages = statistics.standardize(advantages, weights)
        inputs, states = self.policy_inputs(observation), self.states(observation)
        return Rows(inputs, states, actions, advantages, targets, weights)

    def estimate(
        self, rollout: Experience, n_step: int | None = None, target_lambda: float | None = None
    ) -> Rows:
        """Advantages by GAE. The critic's targets are A + V, with `target_lambda` if given."""
        values, next_values = (
            tf.reshape(self.critic.mean(self.states(observation)), rollout.reward.shape)
            for observation in control.merge_leading_axes(
                (rollout.observation, rollout.next_observation)
            )
        )

        def advantages(gae_lambda: float) -> tf.Tensor:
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

        for_actor = advantages(self.config.gae_lambda)
        for_critic = for_actor if target_lambda is None else advantages(target_lambda)
        return self.rows(rollout, for_actor, for_critic + values)

    def step_actor(self, rows: Rows) -> tf.Tensor:
        targets = self.actor.head.targets(rows.actions, rows.advantages)
        return self.actor.train_step((rows.policy_inputs, targets, rows.weights))["loss"]

    def step_critic(self, rows: Rows) -> tf.Tensor:
        return self.critic.train_step((rows.states, rows.returns, rows.weights))["loss"]

    def entropy(self, rows: Rows) -> Logs:
        policy = self.actor.distribution(rows.policy_inputs)
        return {"entropy": tf.reduce_mean(rows.weights * policy.entropy())}
