"""Parallelised Q-learning (Gallici et al. 2025), with no replay and no target network."""

from typing import Annotated

import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.agent.config import AgentConfig
from tfrl.agent.registry import register
from tfrl.algorithms.families.q_learning import (
    EpsilonGreedy,
    QLearningSettings,
    make_critic,
    require_discrete,
)
from tfrl.batches.experience import Decision, Experience
from tfrl.batches.specs import RolloutSpec
from tfrl.networks.network import Logs, Network
from tfrl.ops import returns, statistics
from tfrl.runtime import control
from tfrl.runtime.control import Minibatches
from tfrl.settings import Adjustable, Option, Rate, Units
from tfrl.spaces.spaces import Observation, Spaces


class PQNConfig(QLearningSettings, AgentConfig):
    hidden_units: Units = (128, 128)
    activation: str = "relu"
    layer_norm: bool = True
    learning_rate: Rate = 3e-4
    exploration_steps: int = 100_000
    num_envs: Annotated[int, Option("Environments stepped side by side.", at_least=1)] = 32
    rollout_steps: Annotated[
        int, Option("Steps of each environment between updates.", at_least=1)
    ] = 32
    update_epochs: Annotated[int, Option("Passes over each rollout.", at_least=1)] = 4
    batch_size: Annotated[int, Option("Steps in a minibatch.", at_least=1)] = 128
    q_lambda: Annotated[
        Adjustable,
        Option(
            "The return's lambda: 0 is one-step, and 1 sums plain rewards.", at_least=0, at_most=1
        ),
    ] = 0.65


@register("pqn")
class PQN(Agent):
    """Fits Q to each rollout's lambda-returns. LayerNormalization keeps that stable.

    The target is G = r + gamma (q_lambda G' + (1 - q_lambda) max Q(s', a)), where G' is the next
    step's.

    Gallici et al. 2025, "Simplifying Deep Temporal Difference Learning".
    """

    config_class = PQNConfig
    config: PQNConfig
    acts_by = "critic"
    stochastic = False

    def batch_spec(self) -> RolloutSpec:
        return RolloutSpec(self.config.rollout_steps)

    def check_spaces(self, spaces: Spaces) -> None:
        require_discrete(self, spaces)

    def build_networks(self) -> list[Network]:
        self.critic, self.epsilon_greedy = make_critic(self), EpsilonGreedy(self)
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
        decision = self.epsilon_greedy.explore(values, observation, state, seeds)
        return decision._replace(
            extras={"value": self.epsilon_greedy.best_value(values, observation)}
        )

    def estimate_q(
        self, observation: Observation, state: tf.Tensor, actions: tf.Tensor
    ) -> tf.Tensor:
        return self.critic.mean((self.states(observation), self.spaces.actions.encode(actions)))

    def estimate_value(self, observation: Observation, state: tf.Tensor | None) -> tf.Tensor:
        return self.epsilon_greedy.best_value(
            self.epsilon_greedy.q_values(observation), observation
        )

    def next_values(self, rollout: Experience) -> tf.Tensor:
        """max Q(s', a) at each step that did not terminate, [T, N]."""

        def from_acting() -> tf.Tensor:
            last = self.estimate_value(
                {k: v[-1] for k, v in rollout.next_observation.items()}, None
            )
            return tf.concat([rollout.extras["value"][1:], last[None]], axis=0)

        def anew() -> tf.Tensor:
            reached = control.merge_leading_axes(rollout.next_observation)
            return tf.reshape(self.estimate_value(reached, None), rollout.reward.shape)

        if "value" not in rollout.extras:
            return anew()
        # Acting valued every observation but the last of a truncated episode.
        return tf.cond(tf.reduce_any(rollout.truncated[:-1]), anew, from_acting)

    def targets(self, rollout: Experience) -> tf.Tensor:
        return returns.lambda_returns(
            self.scale_rewards(rollout.reward),
            self.next_values(rollout),
            rollout.terminated,
            rollout.truncated,
            self.current("gamma"),
            self.current("q_lambda"),
        )

    def train_step(self, rollout: Experience) -> Logs:
        config, steps = self.config, control.merge_leading_axes(rollout)
        inputs = self.states(steps.observation), self.spaces.actions.encode(steps.action)
        targets = tf.reshape(self.targets(rollout), [-1])
        weights = statistics.unit_mean(steps.valid)
        batches = Minibatches(
            (inputs, targets, weights), self.seeds.next(), config.batch_size, config.update_epochs
        )
        loss = control.mean_over(
            batches.count, lambda index: self.critic.train_step(batches[index])["loss"]
        )
        mean_target = statistics.mean(targets, weights)
        return {
            "critic_loss": loss,
            "mean_target": mean_target,
            "epsilon": self.epsilon_greedy.epsilon(),
        }
