"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al. 2016) and dueling."""

from collections.abc import Mapping
from typing import Annotated, Any

import keras
import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.off_policy import (
    DistributionSettings,
    OffPolicyAgent,
    OffPolicyConfig,
)
from tfrl.algorithms.families.q_learning import (
    EpsilonGreedy,
    QLearningSettings,
    make_critic,
    require_discrete,
)
from tfrl.batches.experience import Decision, Transitions
from tfrl.networks.network import Logs, Network
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option, Rate, Units
from tfrl.spaces.spaces import Observation, Spaces


class DQNSettings(QLearningSettings, OffPolicyConfig):
    """What DQN shares with CQL."""

    hidden_units: Units = (64, 64)
    layer_norm: bool = True
    learning_rate: Rate = 5e-4
    batch_size: int = 128
    num_envs: int = 4
    rollout_steps: int = 4
    updates_per_step: float = 0.25
    dueling: bool = True
    tau: Adjustable = 1.0
    target_interval: Annotated[
        int, Option("The target moves on every k-th update only.", at_least=1)
    ] = 100
    double: Annotated[
        bool, Option("The critic picks the next action, and the target only values it.")
    ] = True
    huber_delta: Annotated[
        float | None,
        Option("Errors above this count linearly, which hides rare large rewards.", above=0),
    ] = None


class DQNConfig(DistributionSettings, DQNSettings):
    hidden_units: Units = (128, 128)
    learning_rate: Rate = 1e-3
    n_step: int | None = None
    target_interval: int = 40
    final_epsilon: Adjustable = 0.15
    exploration_steps: int = 30_000
    random_run_steps: float = 10.0
    random_run_share: float = 0.25
    stop_at_detours: Annotated[
        bool, Option("A sum of n_step rewards ends before an action that was not the greedy one.")
    ] = True

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"random_run_share": 1.0} if "random_run_steps" in given else {}


@register("dqn")
class DQN(OffPolicyAgent):
    """Regresses Q on a slowly moving copy's value of the best next action.

    The target is r + gamma (1 - terminated) Q'(s', a'), where a' is the best allowed action.

    Mnih et al. 2015, "Human-level control through deep reinforcement learning".
    """

    config_class = DQNConfig
    config: DQNConfig
    acts_by = "critic"
    stochastic = False

    def check_spaces(self, spaces: Spaces) -> None:
        require_discrete(self, spaces)

    def build_networks(self) -> list[Network]:
        self.critic = make_critic(self, self.make_value_head())
        self.epsilon_greedy = EpsilonGreedy(self)
        if self.config.huber_delta:
            self.critic.compile(loss=keras.losses.Huber(self.config.huber_delta))
        self.target_critic = self.critic.make_target(self.example())
        return [self.critic]

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.epsilon_greedy.decide(observation)

    @property
    def exploration_size(self) -> int:
        return self.epsilon_greedy.state_size

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        values = self.epsilon_greedy.q_values(observation)
        marks_detours = self.config.stop_at_detours and self.config.n_step != 1
        return self.epsilon_greedy.explore(values, observation, state, seeds, marks_detours)

    def next_values(self, observation: Observation) -> tf.Tensor:
        """The target's output for the best action, which in double Q-learning the critic picks."""
        states = self.states(observation)
        ranker = self.critic if self.config.double else self.target_critic
        best = self.epsilon_greedy.best_choice(ranker.of_every_choice(states), observation)
        return self.target_critic.lowest_prediction((states, self.spaces.actions.encode(best)))

    def train_step(self, batch: Transitions) -> Logs:
        config, next_values = self.config, self.next_values(batch.next_observation)
        logs = self.step_critic(self.states(batch.observation), batch, next_values)
        control.every(
            config.target_interval,
            self.clock.updates + 1,
            lambda: self.target_critic.follow(self.critic, self.current("tau")),
        )
        return {
            **logs,
            "next_value": tf.reduce_mean(self.critic.head.mean(next_values)),
            "epsilon": self.epsilon_greedy.epsilon(),
        }
