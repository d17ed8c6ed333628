"""Soft actor-critic, with twin critics (Haarnoja et al. 2018b) or a value network (2018a)."""

import math
from typing import Annotated, NamedTuple

import keras
import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.continuous import ActionNoise, ContinuousConfig, require_box
from tfrl.algorithms.families.off_policy import OffPolicyAgent
from tfrl.batches.experience import Decision, Transitions
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.network import Logs, Network, States
from tfrl.ops import distributions, losses, noise, statistics
from tfrl.settings import Adjustable, Option
from tfrl.spaces.spaces import Observation, Spaces


class SACConfig(ContinuousConfig):
    temperature: Annotated[
        float, Option("The entropy's weight, or its start if it is tuned.", above=0)
    ] = 0.2
    tune_temperature: Annotated[bool, Option("Steer the temperature to target_entropy.")] = True
    target_entropy: Annotated[
        Adjustable | None, Option("The entropy to keep, if not minus the action's size.")
    ] = None
    value_network: Annotated[bool, Option("Learn a value network, as SAC first did.")] = False
    mean_lambda: Annotated[float, Option("Penalises the policy's squared mean.", at_least=0)] = 0.0
    std_lambda: Annotated[
        float, Option("Penalises the policy's squared log deviation.", at_least=0)
    ] = 0.0
    z_lambda: Annotated[
        float, Option("Penalises the squared action, before its tanh.", at_least=0)
    ] = 0.0


class Draw(NamedTuple):
    """A reparameterised sample: action = tanh(z), with z drawn from `gaussian`."""

    gaussian: distributions.Gaussian
    z: tf.Tensor
    action: tf.Tensor
    log_probability: tf.Tensor


class Temperature(Network):
    """The entropy's weight, as a network of one weight so that it has an optimizer too."""

    def __init__(self, start: float, name: str = "temperature") -> None:
        super().__init__(locals())
        initializer = keras.initializers.Constant(math.log(start))
        self.log_value = self.add_weight(shape=[], initializer=initializer, name="log_value")
        self.built = True


@register("sac")
class SAC(OffPolicyAgent):
    """Maximises the return plus the entropy of a squashed Gaussian policy.

    The critics regress on r + gamma (1 - terminated) V'(s'), and the actor climbs V(s). V is the
    lowest critic's Q(s, a) - temperature log pi(a | s) for a sampled a, and V' uses the targets.

    Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications".
    """

    config_class = SACConfig
    config: SACConfig
    acts_by = "actor"

    def check_spaces(self, spaces: Spaces) -> None:
        require_box(self, spaces)

    def build_networks(self) -> list[Network]:
        self.noise = ActionNoise(self)
        states, actions = self.example()
        self.actor = Actor(
            self.spaces.action,
            head="state_dependent",
            action_activation=self.config.action_activation,
            **self.factory.arguments("actor"),
        )
        self.actor(states)
        self.critic = Critic(
            members=self.config.critics, **self.factory.arguments("critic", keep_hidden_layers=True)
        )
        self.temperature = Temperature(self.config.temperature)
        if not self.config.value_network:
            self.target_critic = self.critic.make_target((states, actions))
            return [self.actor, self.critic, self.temperature]
        self.critic((states, actions))
        self.value_critic = Critic(**self.factory.arguments("value"))
        self.target_value = self.value_critic.make_target(states)
        return [self.actor, self.critic, self.value_critic, self.temperature]

    def distribution(
        self, observation: Observation, state: tf.Tensor | None
    ) -> distributions.SquashedGaussian:
        return distributions.SquashedGaussian(self.actor.distribution(self.states(observation)))

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.choose(self.distribution(observation, state), seeds)

    @property
    def exploration_size(self) -> int:
        return self.spaces.actions.size if self.config.exploration == "ou" else 0

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        policy_seeds, warmup_seeds = noise.fork(seeds)
        gaussian = self.distribution(observation, None).gaussian
        drawn = self.noise.next(state, policy_seeds)
        z = gaussian.mean + tf.exp(gaussian.log_std) * self.noise.with_unit_variance(drawn)
        action = self.noise.random_until_trained(tf.tanh(z), drawn, warmup_seeds)
        return Decision(action, drawn if self.exploration_size else None)

    def estimate_value(self, observation: Observation, state: tf.Tensor) -> tf.Tensor:
        if self.config.value_network:
            return self.value_critic.first(self.states(observation))
        return super().estimate_value(observation, state)

    def train_step(self, batch: Transitions) -> Logs:
        config = self.config
        states, temperature = self.states(batch.observation), tf.exp(self.temperature.log_value)

        next_values = self._next_values(self.states(batch.next_observation), temperature)
        logs = self.step_critic(states, batch, next_values)

        # With weights that average one, the entropy is a mean that its target can be held to.
        weights = statistics.unit_mean(batch.weight)
        actor_logs = self.actor.minimize(lambda: self.actor_objective(states, temperature, weights))
        if config.tune_temperature:
            target = self.current("target_entropy")
            target = -self.spaces.actions.size if target is None else target
            surplus = tf.stop_gradient(actor_logs["entropy"] - target)
            self.temperature.minimize(lambda: {"loss": self.temperature.log_value * surplus})
        if config.value_network:
            value_logs = self.value_critic.train_step((states, actor_logs["soft_values"], weights))
            logs["value_loss"] = value_logs["loss"]
            self.target_value.follow(self.value_critic, self.current("tau"))
        else:
            self.target_critic.follow(self.critic, self.current("tau"))
        return {
            **logs,
            "actor_loss": actor_logs["loss"],
            "entropy": actor_logs["entropy"],
            "temperature": temperature,
        }

    def actor_objective(self, states: States, temperature: tf.Tensor, weights: tf.Tensor) -> Logs:
        config, draw = self.config, self._draw(states, training=True)
        q_values = self.critic.lowest((states, draw.action))
        soft_values = losses.soft_values(q_values, draw.log_probability, temperature)
        loss = -statistics.mean(soft_values, weights)
        for strength, squares in (
            (config.mean_lambda, tf.reduce_mean(tf.square(draw.gaussian.mean), axis=-1)),
            (config.std_lambda, tf.reduce_mean(tf.square(draw.gaussian.log_std), axis=-1)),
            (config.z_lambda, tf.reduce_sum(tf.square(draw.z), axis=-1)),
        ):
            if strength:
                loss += strength * statistics.mean(squares, weights)
        entropy = -statistics.mean(draw.log_probability, weights)
        return {"loss": loss, "entropy": entropy, "soft_values": soft_values}

    def _next_values(self, next_states: States, temperature: tf.Tensor) -> tf.Tensor:
        if self.config.value_network:
            return self.target_value.first(next_states)
        draw = self._draw(next_states)
        q_values = self.target_critic.lowest((next_states, draw.action))
        return losses.soft_values(q_values, draw.log_probability, temperature)

    def _draw(self, states: States, training: bool = False) -> Draw:
        gaussian = self.actor.distribution(states, training)
        z = gaussian.sample(self.seeds.rows(gaussian.mean.shape[0]))
        policy = distributions.SquashedGaussian(gaussian)
        return Draw(gaussian, z, tf.tanh(z), policy.log_probability_of_z(z))
