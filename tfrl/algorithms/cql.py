"""Conservative Q-learning (Kumar et al. 2020), for discrete actions."""

from typing import Annotated

import keras
import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.dqn import DQNSettings
from tfrl.algorithms.families.offline import OfflineAgent
from tfrl.algorithms.families.q_learning import EpsilonGreedy, make_critic, require_discrete
from tfrl.batches.experience import Decision, Transitions
from tfrl.networks.network import Logs, Network, descend, split_inputs
from tfrl.ops import losses, statistics
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option, Rate
from tfrl.spaces.spaces import Observation, Spaces


class CQLConfig(DQNSettings):
    layer_norm: bool = False
    learning_rate: Rate = 1e-3
    batch_size: int = 256
    target_interval: int = 50
    initial_epsilon: float = 0.05
    alpha: Annotated[
        Adjustable,
        Option("The weight of the penalty on actions that the log did not take.", at_least=0),
    ] = 4.0


@register("cql")
class CQL(OfflineAgent):
    """Q-learning that lowers the values of actions which the log did not take.

    The critic minimises (Q(s, a) - r - gamma (1 - terminated) Q'(s', a'))^2 / 2, plus
    alpha (log sum_b exp Q(s, b) - Q(s, a)), where a is the logged action and Q' the target critic.
    With `double`, a' is the best action by Q, as in double Q-learning, and otherwise by Q'.

    Kumar et al. 2020, "Conservative Q-Learning for Offline Reinforcement Learning".
    """

    config_class = CQLConfig
    config: CQLConfig
    acts_by = "critic"
    stochastic = False

    def check_spaces(self, spaces: Spaces) -> None:
        require_discrete(self, spaces, instead="IQL")

    def build_networks(self) -> list[Network]:
        self.critic, self.epsilon_greedy = make_critic(self), EpsilonGreedy(self)
        # `alpha` weighs the penalty against half the squared error, which is Huber's loss up to
        # a delta that no error reaches.
        self.critic.compile(loss=keras.losses.Huber(self.config.huber_delta or 1e15))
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
        return self.epsilon_greedy.explore(
            self.epsilon_greedy.q_values(observation), observation, state, seeds
        )

    def next_values(self, observation: Observation) -> tf.Tensor:
        """The target's value of the best action, which in double Q-learning the critic picks."""
        values = self.target_critic.of_every_choice(self.states(observation))
        ranking = self.epsilon_greedy.q_values(observation) if self.config.double else None
        return self.epsilon_greedy.best_value(values, observation, ranking)

    def train_step(self, batch: Transitions) -> Logs:
        config, critic = self.config, self.critic
        states, mask = split_inputs(self.policy_inputs(batch.observation))
        taken = self.spaces.actions.encode(batch.action)
        next_values = self.next_values(batch.next_observation)
        targets = self.targets(batch, next_values)

        with tf.GradientTape() as tape:
            q_values = critic.of_every_choice(states, training=True)
            values = tf.reduce_sum(taken * q_values, axis=-1, keepdims=True)
            _, logs = critic.loss_of(values, targets, batch.weight)
            penalties = losses.conservative_penalty(q_values, batch.action, mask)
            penalty = statistics.mean(penalties, batch.weight)
            loss = logs["loss"] + self.current("alpha") * penalty
        descend([critic], tape, loss)
        critic.update_metrics(((states, taken), targets, batch.weight), values, logs)

        control.every(
            config.target_interval,
            self.clock.updates + 1,
            lambda: self.target_critic.follow(self.critic, self.current("tau")),
        )
        return {
            "critic_loss": logs["loss"],
            "penalty": penalty,
            "next_value": tf.reduce_mean(next_values),
            "errors": tf.abs(values[:, 0] - targets),
        }
