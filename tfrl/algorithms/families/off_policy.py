"""The base of agents that learn from stored steps, whether from a replay or a dataset."""

from typing import Annotated, ClassVar

import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.agent.config import AgentConfig
from tfrl.batches.experience import Transitions
from tfrl.batches.specs import ReplaySettings, ReplaySpec, TransitionSpec
from tfrl.networks.critic import Critic
from tfrl.networks.network import Logs, States
from tfrl.ops import returns
from tfrl.settings import Adjustable, Option, Units
from tfrl.spaces.spaces import Observation


class ReplayConfig(ReplaySettings, AgentConfig):
    hidden_units: Units = (256, 256)
    activation: str = "relu"
    reward_clip: float = 100.0
    batch_size: Annotated[int, Option("Transitions, or sequences, in an update.", at_least=1)] = 256


class OffPolicyConfig(ReplayConfig):
    tau: Annotated[
        Adjustable,
        Option("How far a target network moves to its source at a time.", above=0, at_most=1),
    ] = 0.005
    n_step: Annotated[
        int, Option("Rewards summed before the critic values the rest.", at_least=1, at_most=1000)
    ] = 1
    priority_exponent: Annotated[
        float,
        Option(
            "Above 0, steps are drawn in proportion to this power of their error.",
            at_least=0,
            at_most=1,
        ),
    ] = 0.0
    importance_exponent: Annotated[
        Adjustable,
        Option("How fully the losses correct for drawing by priority.", at_least=0, at_most=1),
    ] = 0.5
    hindsight_goals: Annotated[
        int,
        Option(
            "Steps that get a goal reached later in their episode, for each that does not.",
            at_least=0,
        ),
    ] = 0


class OffPolicyAgent(Agent):
    """`train_step` gets `Transitions`. It may return "errors", one for each, to set priorities."""

    config_class: ClassVar[type[AgentConfig]] = OffPolicyConfig
    critic: Critic

    def batch_spec(self) -> ReplaySpec:
        config = self.config
        if not isinstance(config, OffPolicyConfig):
            return TransitionSpec(config.batch_size)
        return TransitionSpec(
            config.batch_size,
            config.n_step,
            config.priority_exponent,
            config.importance_exponent,
            config.hindsight_goals,
        )

    def targets(self, batch: Transitions, next_values: tf.Tensor) -> tf.Tensor:
        return returns.bellman_target(self.scale_rewards(batch.reward), batch.discount, next_values)

    def step_critic(self, states: States, batch: Transitions, next_values: tf.Tensor) -> Logs:
        """Regress Q(s, a) on r + discount V(s'). Returns "critic_loss" and "errors"."""
        inputs = (states, self.spaces.actions.encode(batch.action))
        logs = self.critic.regress(inputs, self.targets(batch, next_values), batch.weight)
        return {"critic_loss": logs["loss"], "errors": logs["errors"]}

    def estimate_q(
        self, observation: Observation, state: tf.Tensor, actions: tf.Tensor
    ) -> tf.Tensor:
        if "critic" not in self.networks:
            return super().estimate_q(observation, state, actions)
        return self.critic.mean((self.states(observation), self.spaces.actions.encode(actions)))

    def estimate_value(self, observation: Observation, state: tf.Tensor) -> tf.Tensor:
        if "critic" not in self.networks:
            return super().estimate_value(observation, state)
        return self.estimate_q(observation, state, self.decide(observation, state, None).action)
