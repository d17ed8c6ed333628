"""How DQN, PQN and CQL act: epsilon-greedily, by a critic that values every choice."""

from typing import Annotated

import tensorflow as tf

from tfrl.agent.algorithm import Algorithm
from tfrl.batches.experience import DETOUR, Decision
from tfrl.errors import InputError
from tfrl.networks.critic import Critic
from tfrl.networks.heads import ValueHead
from tfrl.ops import noise
from tfrl.runtime import control
from tfrl.settings import Adjustable, Config, Option
from tfrl.spaces.spaces import MASK, Observation, Spaces


class QLearningSettings(Config):
    dueling: Annotated[bool, Option("Estimate Q as a value plus an advantage.")] = False
    initial_epsilon: Annotated[
        float, Option("The first chance of a random action.", at_least=0, at_most=1)
    ] = 1.0
    final_epsilon: Annotated[
        Adjustable,
        Option("The chance of a random action after exploration_steps.", at_least=0, at_most=1),
    ] = 0.05
    exploration_steps: Annotated[
        int, Option("Steps over which the chance of a random action falls linearly.", at_least=1)
    ] = 20_000
    random_run_steps: Annotated[
        float, Option("For how many steps a random action is kept up, on average.", at_least=1)
    ] = 1.0
    random_run_share: Annotated[
        float,
        Option(
            "The share of random actions that start such a run. It is 1 if random_run_steps is "
            "given.",
            at_least=0,
            at_most=1,
        ),
    ] = 1.0


def require_discrete(agent: Algorithm, spaces: Spaces, instead: str | None = None) -> None:
    """`instead` names an algorithm for other actions."""
    if len(spaces.actions.choices) != 1:
        instead = instead or ("PPO" if spaces.actions.discrete else "SAC or PPO")
        raise InputError(
            f"{type(agent).__name__} needs Discrete actions, not {spaces.action}. Try {instead}."
        )


def make_critic(agent: Algorithm, head: ValueHead | None = None) -> Critic:
    """A critic with an output for each action."""
    arguments = agent.factory.arguments("critic")
    choices, dueling = agent.spaces.actions.width, agent.config.dueling
    critic = Critic(head=head, choices=choices, dueling=dueling, **arguments)
    critic(agent.example())
    return critic


class EpsilonGreedy:
    """The policy of an agent that has such a `critic`, and `QLearningSettings`."""

    def __init__(self, agent: Algorithm) -> None:
        self._agent = agent

    def q_values(self, observation: Observation) -> tf.Tensor:
        """[B, choices]."""
        return self._agent.critic.of_every_choice(self._agent.states(observation))

    def best_choice(self, values: tf.Tensor, observation: Observation) -> tf.Tensor:
        """The allowed action of the highest value, [B, 1]."""
        if self._agent.spaces.masked:
            values = tf.where(observation[MASK], values, values.dtype.min)
        return tf.argmax(values, axis=-1)[:, None]

    def best_value(
        self, values: tf.Tensor, observation: Observation, ranking: tf.Tensor | None = None
    ) -> tf.Tensor:
        """`values` at the allowed action that is best by `ranking`, or else by them: [B]."""
        best = self.best_choice(values if ranking is None else ranking, observation)
        return tf.reduce_sum(self._agent.spaces.actions.encode(best) * values, axis=-1)

    def decide(self, observation: Observation) -> Decision:
        best = self.best_choice(self.q_values(observation), observation)
        return Decision(best, probabilities=self._agent.spaces.actions.encode(best))

    def epsilon(self) -> tf.Tensor:
        agent, first = self._agent, self._agent.config.initial_epsilon
        steps = agent.clock.steps_since("initial_epsilon", "exploration_steps")
        done = tf.minimum(steps / agent.config.exploration_steps, 1.0)
        return first + done * (agent.current("final_epsilon") - first)

    @property
    def state_size(self) -> int:
        """In training, the state is the random action that may be kept up, one-hot."""
        return self._agent.spaces.actions.width if self._agent.config.random_run_steps > 1 else 0

    def explore(
        self,
        values: tf.Tensor,
        observation: Observation,
        state: tf.Tensor,
        seeds: tf.Tensor,
        marks_detours: bool = False,
    ) -> Decision:
        config = self._agent.config
        keep, share = 1 - 1 / config.random_run_steps, config.random_run_share
        mean_length = share * config.random_run_steps + 1 - share

        def choose() -> list[tf.Tensor]:
            chance, draws = tf.split(noise.uniform(seeds, 1 + values.shape[1]), [1, -1], axis=-1)
            of_random = of_run = epsilon = self.epsilon()
            if keep:
                # New random actions come less often, so that epsilon is still the share of all.
                kept = keep * tf.reduce_sum(state, axis=-1, keepdims=True)
                of_new = (1 - kept) * epsilon / (mean_length * (1 - epsilon) + epsilon)
                of_random, of_run = kept + of_new, kept + share * of_new
                draws += tf.where(chance < kept, state, 0.0)
            action = self.best_choice(tf.where(chance < of_random, draws, values), observation)
            is_detour = tf.not_equal(action, self.best_choice(values, observation))[:, 0]
            run = tf.where(chance < of_run, self._agent.spaces.actions.encode(action), 0.0)
            return [action, run, tf.cast(is_detour, tf.float32)]

        action, run, is_detour = control.fused(choose)
        extras = {DETOUR: is_detour} if marks_detours else {}
        return Decision(action, run if keep else None, extras=extras)
