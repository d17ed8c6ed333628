"""Soft actor-critic, with twin critics (Haarnoja et al. 2018b) or a value network (2018a)."""

from typing import Annotated, Any, NamedTuple

import keras
import tensorflow as tf

from tfrl.agents.agent import Decision
from tfrl.agents.off_policy import OffPolicyAgent, OffPolicyConfig
from tfrl.data.experience import Experience
from tfrl.envs.spaces import Observation
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.network import Logs, Network
from tfrl.networks.temperature import Temperature
from tfrl.ops import distributions, noise, returns
from tfrl.settings import Option


class SACConfig(OffPolicyConfig):
    temperature: Annotated[float, Option("The entropy's weight, or its start.", above=0)] = 0.2
    tune_temperature: Annotated[bool, Option("Steer the temperature to target_entropy.")] = True
    target_entropy: Annotated[
        float | None, Option("The entropy to keep, if not minus the action's size.")
    ] = None
    value_network: Annotated[bool, Option("Bootstrap from a target value network.")] = False
    mean_lambda: Annotated[float, Option("Penalises the squared mean.", 0)] = 0.0
    std_lambda: Annotated[float, Option("Penalises the squared log deviation.", 0)] = 0.0
    z_lambda: Annotated[float, Option("Penalises the squared sample, before its tanh.", 0)] = 0.0


class Draw(NamedTuple):
    """A reparameterised sample: action = tanh(z), with z drawn from `gaussian`."""

    gaussian: distributions.Gaussian
    z: tf.Tensor
    action: tf.Tensor
    log_probability: tf.Tensor


@keras.saving.register_keras_serializable("tfrl")
class SAC(OffPolicyAgent):
    """Maximises the return plus the entropy of a squashed Gaussian policy."""

    config_class = SACConfig
    config: SACConfig

    def build_networks(self) -> list[Network]:
        states, actions = self.example()
        self.actor = Actor(self.spaces.action, head="spread", **self.blueprint.of("actor"))
        self.actor(states)
        self.critic = Critic(
            members=self.config.critics, **self.blueprint.of("critic", takes_actions=True)
        )
        self.temperature = Temperature(self.config.temperature)
        if not self.config.value_network:
            self.target_critic = self.critic.make_target((states, actions))
            return [self.actor, self.critic, self.temperature]
        self.critic((states, actions))
        self.value = Critic(**self.blueprint.of("value"))
        self.target_value = self.value.make_target(states)
        return [self.actor, self.critic, self.value, self.temperature]

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        gaussian = self.actor.distribution(self.states(observation))
        return Decision(tf.tanh(self.choose(gaussian, seeds).action))

    def explore(
        self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        policy_seeds, warmup_seeds = noise.fork(seeds)
        action = self.decide(observation, None, policy_seeds).action
        return self.warming_up(action, warmup_seeds), state

    def train_step(self, batch: Experience) -> Logs:
        config = self.config
        states, temperature = self.states(batch.observation), self.temperature.value()

        next_values = self._next_values(self.states(batch.next_observation), temperature)
        rewards = self.scale_rewards(batch.reward)
        targets = returns.bellman_target(rewards, batch.terminated, next_values, config.gamma)
        logs = {"critic_loss": self.critic.train_step(((states, batch.action), targets))["loss"]}

        actor_logs = self.actor.minimize(lambda: self.actor_objective(states, temperature))
        if config.tune_temperature:
            target = config.target_entropy
            target = -self.spaces.actions.size if target is None else target
            self.temperature.train_step(actor_logs["entropy"] - target)
        if config.value_network:
            logs["value_loss"] = self.value.train_step((states, actor_logs["soft_values"]))["loss"]
            self.target_value.follow(self.value, config.tau)
        else:
            self.target_critic.follow(self.critic, config.tau)
        return {
            **logs,
            "actor_loss": actor_logs["loss"],
            "entropy": actor_logs["entropy"],
            "temperature": temperature,
        }

    def actor_objective(self, states: Any, temperature: tf.Tensor) -> Logs:
        config, draw = self.config, self._draw(states, training=True)
        soft_values = self.critic.lowest((states, draw.action)) - temperature * draw.log_probability
        loss = -tf.reduce_mean(soft_values)
        for weight, squares in (
            (config.mean_lambda, tf.square(draw.gaussian.mean)),
            (config.std_lambda, tf.square(draw.gaussian.log_std)),
            (config.z_lambda, tf.reduce_sum(tf.square(draw.z), axis=-1)),
        ):
            if weight:
                loss += weight * tf.reduce_mean(squares)
        entropy = -tf.reduce_mean(draw.log_probability)
        return {"loss": loss, "entropy": entropy, "soft_values": soft_values}

    def _next_values(self, next_states: Any, temperature: tf.Tensor) -> tf.Tensor:
        if self.config.value_network:
            return self.target_value.first(next_states)
        draw = self._draw(next_states)
        return (
            self.target_critic.lowest((next_states, draw.action))
            - temperature * draw.log_probability
        )

    def _draw(self, states: Any, training: bool = False) -> Draw:
        gaussian = self.actor.distribution(states, training)
        z = gaussian.sample(self.seeds.rows(gaussian.mean.shape[0]))
        squeeze = tf.reduce_sum(distributions.tanh_log_jacobian(z), axis=-1)
        return Draw(gaussian, z, tf.tanh(z), gaussian.log_probability(z) - squeeze)
