"""Parallelised Q-learning (Gallici et al. 2025), with no replay and no target network."""

from typing import Annotated

import tensorflow as tf

from tfrl.agent.config import AgentConfig
from tfrl.agent.registry import register
from tfrl.algorithms.families.q_learning import QLearningAgent, QLearningSettings
from tfrl.batches.experience import Decision, Experience
from tfrl.batches.specs import RolloutSpec
from tfrl.networks.network import Logs, Network
from tfrl.ops import returns, statistics
from tfrl.runtime import control
from tfrl.runtime.control import Minibatches
from tfrl.settings import Adjustable, Option, Rate, Units
from tfrl.spaces.spaces import Observation


class PQNConfig(QLearningSettings, AgentConfig):
    hidden_units: Units = (128, 128)
    activation: str = "relu"
    layer_norm: bool = True
    learning_rate: Rate = 3e-4
    max_gradient_norm: float | None = 10.0
    exploration_steps: int = 100_000
    num_envs: Annotated[int, Option("Environments stepped side by side.", 1)] = 32
    rollout_steps: Annotated[int, Option("Steps of each environment between updates.", 1)] = 32
    update_epochs: Annotated[int, Option("Passes over each rollout.", 1)] = 4
    batch_size: Annotated[int, Option("Steps in a minibatch.", 1)] = 128
    q_lambda: Annotated[
        Adjustable,
        Option("0 gives one-step returns, and 1 the plain return.", 0, at_most=1),
    ] = 0.65


@register("pqn")
class PQN(QLearningAgent):
    """Fits Q to each rollout's lambda-returns. LayerNormalization keeps that stable.

    The target is G = r + gamma (q_lambda G' + (1 - q_lambda) max Q(s', a)), where G' is the next
    step's.

    Gallici et al. 2025, "Simplifying Deep Temporal Difference Learning".
    """

    config_class = PQNConfig
    config: PQNConfig

    def batch_spec(self) -> RolloutSpec:
        return RolloutSpec(self.config.rollout_steps)

    def build_networks(self) -> list[Network]:
        self.critic = self.make_critic()
        return [self.critic]

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        values = self.critic.of_every_choice(self.states(observation))
        decision = self.explore_by(values, observation, state, seeds)
        return decision._replace(extras={"value": self.best_value(values, observation)})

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
        # Nothing acts on the last observation of a truncated episode.
        return tf.cond(tf.reduce_any(rollout.truncated[:-1]), anew, from_acting)

    def targets(self, rollout: Experience) -> tf.Tensor:
        return returns.lambda_returns(
            self.scale_rewards(rollout.reward),
            self.next_values(rollout),
            rollout.terminated,
            rollout.truncated,
            self.config.gamma,
            self.current("q_lambda"),
        )

    def train_step(self, rollout: Experience) -> Logs:
        config, steps = self.config, control.merge_leading_axes(rollout)
        inputs = self.states(steps.observation), self.spaces.actions.encode(steps.action)
        targets, weights = (
            tf.reshape(self.targets(rollout), [-1]),
            statistics.unit_mean(steps.valid),
        )
        batches = Minibatches(
            (inputs, targets, weights), self.seeds.next(), config.batch_size, config.update_epochs
        )
        loss = control.mean_over(
            batches.count, lambda index: self.critic.train_step(batches[index])["loss"]
        )
        mean_target = tf.reduce_mean(weights * targets)
        return {"critic_loss": loss, "mean_target": mean_target, "epsilon": self.epsilon()}
