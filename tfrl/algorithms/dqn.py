"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al. 2016) and dueling."""

from typing import Annotated

import keras
import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.off_policy import OffPolicyAgent, OffPolicyConfig
from tfrl.algorithms.families.q_learning import QLearningAgent, QLearningSettings
from tfrl.batches.experience import Transitions
from tfrl.networks.network import Logs, Network
from tfrl.runtime import control
from tfrl.settings import Option, Rate, Units
from tfrl.spaces.spaces import Observation


class DQNConfig(QLearningSettings, OffPolicyConfig):
    hidden_units: Units = (64, 64)
    layer_norm: bool = True
    learning_rate: Rate = 5e-4
    max_gradient_norm: float | None = 10.0
    batch_size: int = 128
    num_envs: int = 4
    rollout_steps: int = 4
    updates_per_step: float = 0.25
    dueling: bool = True
    tau: float = 1.0
    target_interval: Annotated[int, Option("The target moves on every k-th update only.", 1)] = 100
    double: Annotated[
        bool, Option("The critic picks the next action, and the target only values it.")
    ] = True
    huber_delta: Annotated[
        float | None,
        Option("Larger errors count linearly. If none, 1, or 10 for normalised rewards.", above=0),
    ] = None


@register("dqn")
class DQN(QLearningAgent, OffPolicyAgent):
    """Regresses Q on a slowly moving copy's value of the best next action, by a Huber loss.

    The target is r + gamma (1 - terminated) Q'(s', a'), where a' is the best allowed action.

    Mnih et al. 2015, "Human-level control through deep reinforcement learning".
    """

    config_class = DQNConfig
    config: DQNConfig

    def build_networks(self) -> list[Network]:
        self.critic = self.make_critic()
        # Normalising makes a rare reward large, and a linear loss would learn its median.
        delta = self.config.huber_delta or (10.0 if self.config.normalize_rewards else 1.0)
        self.critic.compile(loss=keras.losses.Huber(delta))
        self.target_critic = self.critic.make_target(self.example())
        return [self.critic]

    def next_values(self, observation: Observation) -> tf.Tensor:
        states = self.states(observation)
        values = self.target_critic.of_every_choice(states)
        ranks = self.critic.of_every_choice(states) if self.config.double else values
        best = self.spaces.actions.encode(self.best_choice(ranks, observation))
        return tf.reduce_sum(best * values, axis=-1)

    def move_target_if_due(self) -> None:
        control.every(
            self.config.target_interval,
            self.clock.updates + 1,
            lambda: self.target_critic.follow(self.critic, self.config.tau),
        )

    def train_step(self, batch: Transitions) -> Logs:
        next_values = self.next_values(batch.next_observation)
        logs = self.step_critic(self.states(batch.observation), batch, next_values)
        self.move_target_if_due()
        return {**logs, "next_value": tf.reduce_mean(next_values), "epsilon": self.epsilon()}
