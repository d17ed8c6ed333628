"""Conservative Q-learning (Kumar et al. 2020), for discrete actions."""

from typing import Annotated

import tensorflow as tf
from gymnasium import Space

from tfrl.agent.registry import register
from tfrl.algorithms.dqn import DQN, DQNConfig
from tfrl.algorithms.families.offline import OfflineAgent
from tfrl.batches.experience import Transitions
from tfrl.envs.making import Env, spaces_of
from tfrl.errors import InputError
from tfrl.networks.network import Logs, descend
from tfrl.ops.distributions import Categorical
from tfrl.settings import Adjustable, Option, Rate
from tfrl.spaces.spaces import MASK, Spaces


class CQLConfig(DQNConfig):
    layer_norm: bool = False
    learning_rate: Rate = 1e-3
    reward_clip: float = 1e6
    batch_size: int = 256
    target_interval: int = 50
    initial_epsilon: float = 0.05
    alpha: Annotated[
        Adjustable, Option("The weight of the penalty on actions that the log did not take.", 0)
    ] = 4.0


@register("cql")
class CQL(DQN, OfflineAgent):
    """DQN's loss, plus alpha (logsumexp of Q over the allowed actions - Q of the logged action).

    Kumar et al. 2020, "Conservative Q-Learning for Offline Reinforcement Learning".
    """

    config_class = CQLConfig
    config: CQLConfig

    def build(self, env: Env | Spaces | tuple[Space, Space]) -> None:
        spaces = spaces_of(env)
        if len(spaces.actions.choices) != 1:
            raise InputError(f"CQL needs Discrete actions, not {spaces.action}. Try IQL.")
        super().build(spaces)

    def train_step(self, batch: Transitions) -> Logs:
        codec, critic = self.spaces.actions, self.critic
        states, taken = self.states(batch.observation), codec.encode(batch.action)
        next_values = self.next_values(batch.next_observation)
        targets = self.targets(batch, next_values)

        with tf.GradientTape() as tape:
            every_value = critic.of_every_choice(states, training=True)
            values = tf.reduce_sum(taken * every_value, axis=-1, keepdims=True)
            _, logs = critic.loss_of(values, targets, batch.weight)
            # The penalty is the logged action's cross-entropy, with Q-values as the logits.
            softmax = Categorical(every_value, codec.choices, batch.observation.get(MASK))
            penalty = -tf.reduce_mean(batch.weight * softmax.log_probability(batch.action))
            loss = logs["loss"] + self.current("alpha") * penalty
        descend([critic], tape, loss)
        critic.track(((states, taken), targets, batch.weight), values, logs)

        self.move_target_if_due()
        return {
            "critic_loss": logs["loss"],
            "penalty": penalty,
            "next_value": tf.reduce_mean(next_values),
            "errors": tf.abs(values[:, 0] - targets),
        }
