"""Twin delayed DDPG (Fujimoto et al. 2018). With its three changes turned off, it is DDPG."""

from typing import Annotated, Any

import keras
import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.continuous import ContinuousAgent, ContinuousConfig
from tfrl.batches.experience import Decision, Transitions
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.network import Logs, Network, States
from tfrl.ops import noise
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option, Rate
from tfrl.spaces.spaces import Observation


class TD3Config(ContinuousConfig):
    learning_rate: Rate = 1e-3
    exploration_noise: Annotated[
        Adjustable, Option("The noise's deviation, with the bounds at -1 and 1.", 0)
    ] = 0.1
    target_noise: Annotated[Adjustable, Option("The deviation of noise on target actions.", 0)] = (
        0.2
    )
    target_noise_clip: Annotated[float, Option("The bound on that noise.", 0)] = 0.5
    actor_interval: Annotated[int, Option("The actor learns on every k-th update only.", 1)] = 2
    target_interval: Annotated[int, Option("The targets move on every k-th update only.", 1)] = 2
    critic_loss: Annotated[str, Option("The critic's loss.", choices=("squared", "huber"))] = (
        "squared"
    )
    critic_head: Annotated[
        str,
        Option(
            "log_sigmoid suits rewards that are never positive.", choices=("linear", "log_sigmoid")
        ),
    ] = "linear"
    cloning_weight: Annotated[
        Adjustable, Option("Above 0, keeps the actor near the logged actions: TD3+BC uses 0.4.", 0)
    ] = 0.0


@register("td3")
class TD3(ContinuousAgent):
    """A deterministic actor climbs the first critic, and the lowest target critic bootstraps.

    The critics regress on r + gamma min Q'(s', a' + noise). With `cloning_weight` it is TD3+BC,
    for logs: the actor minimises -Q / mean|Q| + cloning_weight (its action - the logged one)^2.

    Fujimoto et al. 2018, "Addressing Function Approximation Error in Actor-Critic Methods".
    Fujimoto and Gu 2021, "A Minimalist Approach to Offline Reinforcement Learning".
    """

    config_class = TD3Config
    config: TD3Config
    stochastic = False

    def build_networks(self) -> list[Network]:
        actor, critic = (
            self.factory.arguments("actor"),
            self.factory.arguments("critic", keep_hidden_layers=True),
        )
        return self.make_networks(actor, critic, *self.example())

    def make_networks(
        self, actor: dict[str, Any], critic: dict[str, Any], states: States, actions: tf.Tensor
    ) -> list[Network]:
        """The actor, the critic and their targets, from their architectures and example inputs."""
        config = self.config
        self.actor = Actor(
            self.spaces.action,
            head="deterministic",
            action_activation=config.action_activation,
            **actor,
        )
        self.critic = Critic(
            members=config.critics, never_positive=config.critic_head == "log_sigmoid", **critic
        )
        self.target_actor = self.actor.make_target(states)
        self.target_critic = self.critic.make_target((states, actions))
        if config.critic_loss == "huber":
            self.critic.compile(loss=keras.losses.Huber())
        return [self.actor, self.critic]

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return Decision(self.actor(self.states(observation)))

    @property
    def exploration_size(self) -> int:
        """The policy's own state, then the last noise."""
        return self.state_size + self.spaces.actions.size

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        memory, drift = tf.split(state, [self.state_size, self.spaces.actions.size], axis=-1)
        noise_seeds, warmup_seeds = noise.fork(seeds)
        drift, decision = self.drift(drift, noise_seeds), self.decide(observation, memory, None)
        action = tf.clip_by_value(
            decision.action + self.current("exploration_noise") * drift, -1.0, 1.0
        )
        action = self.warming_up(action, drift, warmup_seeds)
        return Decision(action, tf.concat([self.remember(decision, action), drift], axis=-1))

    def remember(self, decision: Decision, action: tf.Tensor) -> tf.Tensor:
        """The policy's next state, given that `action` was taken in place of its own."""
        return action[:, :0]

    def next_values(self, next_states: States) -> tf.Tensor:
        config, actions = self.config, self.target_actor(next_states)
        if config.target_noise:
            draws = noise.normal(self.seeds.next(), actions.shape.num_elements())
            smoothing = self.current("target_noise") * tf.reshape(draws, actions.shape)
            actions += tf.clip_by_value(
                smoothing, -config.target_noise_clip, config.target_noise_clip
            )
        return self.target_critic.lowest((next_states, tf.clip_by_value(actions, -1.0, 1.0)))

    def train_step(self, batch: Transitions) -> Logs:
        next_values = self.next_values(self.states(batch.next_observation))
        return self.learn(self.states(batch.observation), batch, next_values)

    def learn(self, states: States, steps: Transitions, next_values: tf.Tensor) -> Logs:
        config, logs = self.config, self.step_critic(states, steps, next_values)

        def actor_objective() -> Logs:
            actions = self.actor(states, training=True)
            values = steps.weight * self.critic.first((states, actions))
            loss = -tf.reduce_mean(values)
            if config.cloning_weight:
                size = tf.stop_gradient(tf.reduce_mean(tf.abs(values)))
                distances = tf.reduce_mean(tf.square(actions - steps.action), axis=-1)
                cloning_loss = tf.reduce_mean(steps.weight * distances)
                loss = loss / (size + 1e-8) + self.current("cloning_weight") * cloning_loss
            return {"loss": loss}

        def move_targets() -> None:
            self.target_actor.follow(self.actor, config.tau)
            self.target_critic.follow(self.critic, config.tau)

        updates = self.clock.updates + 1
        actor_loss = control.every(
            config.actor_interval, updates, lambda: self.actor.minimize(actor_objective)["loss"]
        )
        control.every(config.target_interval, updates, move_targets)
        return {**logs, "actor_loss": actor_loss}
