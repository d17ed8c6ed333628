"""Implicit Q-learning (Kostrikov et al. 2022), for amounts, choices or both."""

from collections.abc import Mapping
from typing import Annotated, Any

import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.cloning import CloningSettings, make_cloning_actor
from tfrl.algorithms.families.off_policy import OffPolicyConfig
from tfrl.algorithms.families.offline import OfflineAgent, OfflineConfig
from tfrl.batches.experience import Decision, Transitions
from tfrl.networks.critic import Critic
from tfrl.networks.network import Logs, Network, States
from tfrl.ops import losses, statistics
from tfrl.ops.distributions import Distribution
from tfrl.settings import Adjustable, Option
from tfrl.spaces.spaces import Observation


class IQLConfig(CloningSettings, OfflineConfig, OffPolicyConfig):
    batch_size: int = 256
    tau: Adjustable = 0.02
    n_step: int = 5
    critics: Annotated[
        int, Option("Critics, of whose estimates the lowest counts.", at_least=1)
    ] = 2
    expectile: Annotated[
        Adjustable,
        Option(
            "What V estimates: 0.5 is the log's policy, and 1 its best.", at_least=0.5, at_most=1
        ),
    ] = 0.7
    beta: Annotated[
        Adjustable,
        Option(
            "How strongly the actor prefers the better logged actions. 0 is cloning.", at_least=0
        ),
    ] = 1.0
    one_step_beta: Annotated[
        Adjustable | None,
        Option(
            "In place of beta where each row is a decision by itself, for standardised advantages.",
            at_least=0,
        ),
    ] = 3.0
    weight_cap: Annotated[
        float, Option("The largest weight that an advantage can give a step.", at_least=1)
    ] = 100.0

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"one_step_beta": None} if "beta" in given else {}


@register("iql")
class IQL(OfflineAgent):
    """Learns values from the logged actions alone, and clones the better ones more.

    With the advantage u = min Q'(s, a) - V(s), the value network minimises |expectile - [u < 0]|
    u^2, the critics regress on r + gamma V(s'), and the actor clones with the weight exp(beta u).

    Kostrikov et al. 2022, "Offline Reinforcement Learning with Implicit Q-Learning".
    """

    config_class = IQLConfig
    config: IQLConfig
    acts_by = "actor"
    mixes_actions = True

    def build_networks(self) -> list[Network]:
        config, codec, (states, actions) = self.config, self.spaces.actions, self.example()
        self.actor = make_cloning_actor(self)
        # The critic has an output for each value of a lone choice, and reads the rest as inputs.
        choices = codec.mask_width if len(codec.choices) == 1 else 0
        self.critic = Critic(
            members=config.critics,
            choices=choices,
            **self.factory.arguments("critic", keep_hidden_layers=choices < codec.width),
        )
        self.target_critic = self.critic.make_target((states, actions))
        self.value_critic = Critic(**self.factory.arguments("value"))
        self.value_critic(states)
        return [self.actor, self.critic, self.value_critic]

    def distribution(self, observation: Observation, state: tf.Tensor | None) -> Distribution:
        return self.actor.distribution(self.policy_inputs(observation))

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.choose(self.distribution(observation, state), seeds)

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        """The replay must hold the action that the environment gets, as a log does."""
        action, codec = self.decide(observation, state, seeds).action, self.spaces.actions
        if codec.discrete:
            return Decision(action)
        choices, amounts = tf.split(action, [len(codec.choices), codec.amounts], axis=-1)
        return Decision(tf.concat([choices, tf.clip_by_value(amounts, -1, 1)], axis=-1))

    def estimate_value(self, observation: Observation, state: tf.Tensor) -> tf.Tensor:
        return self.value_critic.first(self.states(observation))

    def train_step(self, batch: Transitions) -> Logs:
        config = self.config
        states, taken = self.states(batch.observation), self.spaces.actions.encode(batch.action)

        q_values = self.target_critic.lowest((states, taken))
        value_logs = self.value_critic.minimize(
            lambda: self._value_objective(states, q_values, batch.weight)
        )

        exponents = self._exponents(q_values - value_logs["values"], batch)
        weights = losses.advantage_weights(exponents, config.weight_cap)
        inputs = self.policy_inputs(batch.observation)
        actor_logs = self.actor.train_step((inputs, taken, batch.weight * weights))

        next_values = self.value_critic.first(self.states(batch.next_observation))
        logs = self.step_critic(states, batch, next_values)
        self.target_critic.follow(self.critic, self.current("tau"))
        return {
            **logs,
            "value_loss": value_logs["loss"],
            "actor_loss": actor_logs["loss"],
            "next_value": tf.reduce_mean(next_values),
            "mean_weight": tf.reduce_mean(weights),
        }

    def _exponents(self, advantages: tf.Tensor, batch: Transitions) -> tf.Tensor:
        """With no bootstrap a critic's errors cannot build up, so its ranking counts for more."""
        usual = self.current("beta") * advantages
        if self.config.one_step_beta is None:
            return usual
        centred = advantages - tf.reduce_mean(advantages)
        firm = self.current("one_step_beta") * centred / (tf.math.reduce_std(centred) + 1e-8)
        return tf.where(tf.reduce_all(tf.equal(batch.discount, 0)), firm, usual)

    def _value_objective(self, states: States, q_values: tf.Tensor, weights: tf.Tensor) -> Logs:
        values = self.value_critic(states, training=True)[:, 0]
        terms = losses.expectile_loss(q_values, values, self.current("expectile"))
        return {"loss": statistics.mean(terms, weights), "values": values}
