"""What DQN and PQN share: a critic of every choice, acted on epsilon-greedily."""

from typing import Annotated

import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.batches.experience import Decision
from tfrl.errors import InputError
from tfrl.networks.critic import Critic
from tfrl.networks.tower import Tower
from tfrl.ops import noise
from tfrl.runtime import control
from tfrl.settings import Adjustable, Config, Option
from tfrl.spaces.spaces import MASK, Observation


class QLearningSettings(Config):
    dueling: Annotated[bool, Option("Estimate Q as a value plus an advantage.")] = False
    initial_epsilon: Annotated[
        float, Option("The first chance of a random action.", 0, at_most=1)
    ] = 1.0
    final_epsilon: Annotated[
        Adjustable, Option("That chance from exploration_steps on.", 0, at_most=1)
    ] = 0.05
    exploration_steps: Annotated[int, Option("Steps over which it falls linearly.", 1)] = 20_000
    random_run_steps: Annotated[
        float, Option("For how many steps a random action is kept up, on average.", 1)
    ] = 1.0


class QLearningAgent(Agent):
    stochastic = False
    critic: Critic

    def make_critic(self) -> Critic:
        codec = self.spaces.actions
        if len(codec.choices) != 1:
            raise InputError(
                f"{type(self).__name__} needs Discrete actions, not {codec.space}. "
                f"Try {'PPO' if codec.discrete else 'SAC or PPO'}."
            )
        arguments = self.factory.arguments("critic")
        critic = Critic(choices=codec.width, dueling=self.config.dueling, **arguments)
        critic(self.example())
        return critic

    def policy_tower(self) -> Tower:
        return self.critic.towers[0]

    def best_choice(self, values: tf.Tensor, observation: Observation) -> tf.Tensor:
        """The allowed action of the highest value, [B, 1]."""
        if self.spaces.masked:
            values = tf.where(observation[MASK], values, values.dtype.min)
        return tf.argmax(values, axis=-1)[:, None]

    def best_value(self, values: tf.Tensor, observation: Observation) -> tf.Tensor:
        chosen = self.spaces.actions.encode(self.best_choice(values, observation))
        return tf.reduce_sum(chosen * values, axis=-1)

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        best = self.best_choice(self.critic.of_every_choice(self.states(observation)), observation)
        return Decision(best, probabilities=self.spaces.actions.encode(best))

    def epsilon(self) -> tf.Tensor:
        config = self.config
        steps = self.clock.steps_since("initial_epsilon", "exploration_steps")
        done = tf.minimum(steps / config.exploration_steps, 1.0)
        first = config.initial_epsilon
        return first + done * (self.current("final_epsilon") - first)

    @property
    def exploration_size(self) -> int:
        """The random action that may be kept up, one-hot."""
        return self.spaces.actions.width if self.config.random_run_steps > 1 else 0

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        values = self.critic.of_every_choice(self.states(observation))
        return self.explore_by(values, observation, state, seeds)

    def explore_by(
        self, values: tf.Tensor, observation: Observation, state: tf.Tensor, seeds: tf.Tensor
    ) -> Decision:
        keep = 1 - 1 / self.config.random_run_steps

        def choose() -> list[tf.Tensor]:
            chance, draws = tf.split(noise.uniform(seeds, 1 + values.shape[1]), [1, -1], axis=-1)
            epsilon = self.epsilon()
            if keep:
                # Runs start less often, so that epsilon is still the share of random actions.
                start = epsilon * (1 - keep) / (1 - epsilon * keep)
                kept = keep * tf.reduce_sum(state, axis=-1, keepdims=True)
                epsilon = kept + (1 - kept) * start
                draws += tf.where(chance < kept, state, 0.0)
            is_random = chance < epsilon
            action = self.best_choice(tf.where(is_random, draws, values), observation)
            return [action, tf.where(is_random, self.spaces.actions.encode(action), 0.0)]

        action, run = control.fused(choose)
        return Decision(action, run if keep else None)

    def estimate_q(
        self, observation: Observation, state: tf.Tensor, actions: tf.Tensor
    ) -> tf.Tensor:
        return self.critic.mean((self.states(observation), self.spaces.actions.encode(actions)))

    def estimate_value(self, observation: Observation, state: tf.Tensor | None) -> tf.Tensor:
        return self.best_value(self.critic.of_every_choice(self.states(observation)), observation)
