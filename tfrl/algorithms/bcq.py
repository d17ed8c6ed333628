"""Batch-constrained Q-learning, continuous (Fujimoto et al. 2019a) and discrete (2019b)."""

from typing import Annotated

import numpy as np
import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.offline import OfflineAgent, OfflineConfig
from tfrl.batches.experience import Decision, Transitions
from tfrl.errors import InputError
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.network import Inputs, Logs, Network, States
from tfrl.networks.vae import VAE
from tfrl.ops import noise, statistics
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option, Units
from tfrl.spaces.spaces import Observation, Spaces


class BCQConfig(OfflineConfig):
    tau: Annotated[
        Adjustable,
        Option("How far a target network moves to its source at a time.", above=0, at_most=1),
    ] = 0.005
    critics: Annotated[int, Option("The size of the critic ensemble.", at_least=1)] = 2
    min_weight: Annotated[
        float,
        Option(
            "The lowest critic's share of a target; the highest has the rest.",
            at_least=0,
            at_most=1,
        ),
    ] = 0.75
    vae_units: Annotated[
        Units | None, Option("The VAE's hidden layers, if not hidden_units.", at_least=1)
    ] = None
    latent_size: Annotated[
        int | None,
        Option("The VAE's latent variables, if not twice the action's size.", at_least=1),
    ] = None
    beta: Annotated[
        Adjustable, Option("The weight of the VAE's KL, as a mean over latents.", at_least=0)
    ] = 0.5
    latent_clip: Annotated[float, Option("The bound on sampled latents.", above=0)] = 0.5
    max_perturbation: Annotated[
        float,
        Option("How far an action may leave the VAE's, with the bounds at -1 and 1.", at_least=0),
    ] = 0.05
    target_samples: Annotated[int, Option("Actions tried for each critic target.", at_least=1)] = 10
    acting_samples: Annotated[int, Option("Actions tried for each decision.", at_least=1)] = 100
    threshold: Annotated[
        float,
        Option(
            "A choice needs this share of the likeliest one's probability in the log.",
            at_least=0,
            at_most=1,
        ),
    ] = 0.3


@register("bcq")
class BCQ(OfflineAgent):
    """Q-learning among only those actions that the log could have held.

    With Box actions the VAE proposes them and `actor` perturbs them. With Discrete actions `actor`
    clones the log, and rules the unlikely ones out. The critics regress on r + gamma Q'(s', a'),
    for the best a' among those actions.

    Fujimoto et al. 2019, "Off-Policy Deep Reinforcement Learning without Exploration".
    Fujimoto et al. 2019, "Benchmarking Batch Deep Reinforcement Learning Algorithms".
    """

    config_class = BCQConfig
    config: BCQConfig
    stochastic = False

    def check_spaces(self, spaces: Spaces) -> None:
        if len(spaces.actions.choices) > 1:
            raise InputError(f"BCQ needs Box or Discrete actions, not {spaces.action}. Try BC.")

    def build_networks(self) -> list[Network]:
        config, codec, (states, actions) = self.config, self.spaces.actions, self.example()
        self.critic = Critic(
            members=config.critics, **self.factory.arguments("critic", keep_hidden_layers=True)
        )
        self.target_critic = self.critic.make_target((states, actions))
        if codec.discrete:
            self.actor = Actor(codec.space, **self.factory.arguments("actor"))
            self.actor(states)
            return [self.actor, self.critic]

        self.actor = Actor(
            codec.space,
            head="deterministic",
            **self.factory.arguments("actor", keep_hidden_layers=True),
        )
        self.target_actor = self.actor.make_target((states, actions))
        latent_size = config.latent_size or 2 * codec.size
        architecture = self.factory.arguments("vae", keep_hidden_layers=True)
        if config.vae_units is not None:
            architecture["hidden_units"] = config.vae_units
        self.vae = VAE(
            codec.space,
            latent_size=latent_size,
            prior="standard",
            head="deterministic",
            beta=lambda: self.current("beta") / latent_size,
            **architecture,
        )
        self.vae(states)
        # Fixed, so that acting is deterministic and a row does not depend on its batch.
        draws = np.random.default_rng(config.seed).normal(size=(config.acting_samples, latent_size))
        self.acting_latents = self.add_weight(
            shape=draws.shape, initializer="zeros", trainable=False, name="acting_latents"
        )
        self.acting_latents.assign(draws)
        return [self.actor, self.critic, self.vae]

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        if self.spaces.actions.discrete:
            best = self._best_likely_action(
                self.policy_inputs(observation), self.states(observation)
            )
            return Decision(best, probabilities=self.spaces.actions.encode(best))
        count = self.config.acting_samples
        states = self.states(observation)
        latents = tf.tile(self.acting_latents, [tf.shape(tf.nest.flatten(states)[0])[0], 1])
        states = control.repeat_rows(states, count)
        candidates = self._propose(self.actor, states, latents)
        values = tf.reshape(self.critic.first((states, candidates)), [-1, count])
        chosen = tf.one_hot(tf.argmax(values, axis=1), count)[..., None]
        candidates = tf.reshape(candidates, [-1, count, self.spaces.actions.size])
        return Decision(tf.reduce_sum(chosen * candidates, axis=1))

    def train_step(self, batch: Transitions) -> Logs:
        discrete = self.spaces.actions.discrete
        states, taken = self.states(batch.observation), self.spaces.actions.encode(batch.action)
        if discrete:
            inputs = self.policy_inputs(batch.observation)
            logs = {"actor_loss": self.actor.train_step((inputs, taken, batch.weight))["loss"]}
        else:
            logs = {"vae_loss": self.vae.train_step((states, taken, batch.weight))["loss"]}

        targets = self.targets(batch, self.next_values(batch.next_observation))
        critic_logs = self.critic.train_step(((states, taken), targets, batch.weight))
        logs["critic_loss"] = critic_logs["loss"]

        if not discrete:
            latents = self._draw_latents(taken.shape[0])
            actor_logs = self.actor.minimize(lambda: self._objective(states, latents, batch.weight))
            logs["actor_loss"] = actor_logs["loss"]
            self.target_actor.follow(self.actor, self.current("tau"))
        self.target_critic.follow(self.critic, self.current("tau"))
        return {**logs, "mean_target": tf.reduce_mean(targets)}

    def next_values(self, observation: Observation) -> tf.Tensor:
        states = self.states(observation)
        if self.spaces.actions.discrete:
            best = self._best_likely_action(self.policy_inputs(observation), states)
            return self._cautious_value(states, self.spaces.actions.encode(best))
        count = self.config.target_samples
        states = control.repeat_rows(states, count)
        latents = self._draw_latents(tf.nest.flatten(states)[0].shape[0])
        values = self._cautious_value(states, self._propose(self.target_actor, states, latents))
        return tf.reduce_max(tf.reshape(values, [-1, count]), axis=1)

    def _cautious_value(self, states: States, actions: tf.Tensor) -> tf.Tensor:
        """Mostly the lowest target critic's value, and in part the highest's."""
        values, share = self.target_critic((states, actions)), self.config.min_weight
        return share * tf.reduce_min(values, axis=-1) + (1 - share) * tf.reduce_max(values, axis=-1)

    def _draw_latents(self, rows: int) -> tf.Tensor:
        return noise.normal(self.seeds.rows(rows), self.vae.latent_size)

    def _propose(
        self, perturber: Actor, states: States, latents: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        """The VAE's actions for `latents`, each moved a little by `perturber`."""
        config = self.config
        latents = tf.clip_by_value(latents, -config.latent_clip, config.latent_clip)
        actions = tf.stop_gradient(self.vae.decode(self.vae.embed(states)[0], latents).mode())
        perturbed = actions + config.max_perturbation * perturber(
            (states, actions), training=training
        )
        return tf.clip_by_value(perturbed, -1.0, 1.0)

    def _objective(self, states: States, latents: tf.Tensor, weights: tf.Tensor) -> Logs:
        actions = self._propose(self.actor, states, latents, training=True)
        return {"loss": -statistics.mean(self.critic.first((states, actions)), weights)}

    def _best_likely_action(self, policy_inputs: Inputs, states: States) -> tf.Tensor:
        """Among the actions that the clone finds likely enough, the first critic's best, [B, 1]."""
        count, probabilities = self.spaces.actions.width, self.actor(policy_inputs)
        floor = self.config.threshold * tf.reduce_max(probabilities, axis=1, keepdims=True)
        every_action = tf.tile(tf.eye(count), [tf.shape(probabilities)[0], 1])
        values = self.critic.first((control.repeat_rows(states, count), every_action))
        likely = (probabilities >= floor) & (probabilities > 0)
        values = tf.where(likely, tf.reshape(values, [-1, count]), values.dtype.min)
        return tf.argmax(values, axis=1)[:, None]
