"""A policy that is a conditional VAE, fitted to its own advantage-weighted actions."""

from typing import Annotated

import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.on_policy import OnPolicyAgent, RolloutConfig
from tfrl.batches.experience import Decision, Experience
from tfrl.batches.specs import RolloutSpec
from tfrl.errors import InputError
from tfrl.networks.network import Logs, Network
from tfrl.networks.vae import VAE
from tfrl.ops import losses, noise, statistics
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option, Rate
from tfrl.spaces.spaces import Observation


class CVAEConfig(RolloutConfig):
    num_envs: int = 16
    rollout_steps: int = 64
    learning_rate: Rate = 1e-3
    # Its weights are exponentials, which hide an outlier however the advantages are scaled.
    outlier_memory: int = 0
    latent_size: Annotated[int, Option("The number of latent variables.", at_least=1)] = 8
    beta: Annotated[Adjustable, Option("The weight of KL(posterior || prior).", at_least=0)] = 1.0
    temperature: Annotated[
        Adjustable, Option("Lower values make the policy prefer its better actions more.", above=0)
    ] = 1.0
    weight_cap: Annotated[
        float, Option("The largest weight that an advantage can give a step.", above=0)
    ] = 20.0
    policy_updates: Annotated[
        int, Option("Full-batch policy steps on each rollout.", at_least=1)
    ] = 10
    value_updates: Annotated[int, Option("Critic steps for each policy step.", at_least=1)] = 1
    episodes_per_update: Annotated[
        int | None,
        Option("Learn after this many whole episodes, not after rollout_steps.", at_least=1),
    ] = None
    longest_episode: Annotated[
        int, Option("The step at which a whole episode is cut off.", at_least=1)
    ] = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.entropy_weight:
            raise InputError("The CVAE policy has no entropy bonus. Raise `temperature` instead.")
        if self.action_activation:
            raise InputError("The CVAE policy has no actor, so it takes no `action_activation`.")


@register("cvae")
class CVAEPolicy(OnPolicyAgent):
    """Draws a latent from a learned prior, then an action from the decoder.

    With w = min(exp(A / temperature), weight_cap), it descends
    -mean(w (log pi(a | s, z) - beta KL(posterior || prior))) / mean(w).

    The model is from Sohn et al. 2015, "Learning Structured Output Representation using Deep
    Conditional Generative Models", and the weights from Peng et al. 2019, "Advantage-Weighted
    Regression".
    """

    config_class = CVAEConfig
    config: CVAEConfig
    acts_by = ""

    def batch_spec(self) -> RolloutSpec:
        episodes = self.config.episodes_per_update
        return (
            RolloutSpec(self.config.longest_episode, episodes) if episodes else super().batch_spec()
        )

    def build_networks(self) -> list[Network]:
        self.vae = VAE(
            self.spaces.action,
            latent_size=self.config.latent_size,
            initial_log_std=self.config.initial_log_std,
            beta=lambda: self.current("beta"),
            **self.factory.arguments("vae", keep_hidden_layers=True),
        )
        self.vae(self.example()[0])
        self.critic = self.make_critic()
        return [self.vae, self.critic]

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        embedded, mask = self.vae.embed(self.policy_inputs(observation))
        prior = self.vae.prior(embedded)
        if seeds is None:
            return self.choose(self.vae.decode(embedded, prior.mean, mask), None)
        latent_seeds, action_seeds = noise.fork(seeds)
        return self.choose(
            self.vae.decode(embedded, prior.sample(latent_seeds), mask), action_seeds
        )

    def train_step(self, rollout: Experience) -> Logs:
        config, batch = self.config, self.with_advantages(rollout)
        # A negative weight would turn the likelihood's bound over, and maximise the KL.
        preference = losses.advantage_weights(
            batch.advantages / self.current("temperature"), config.weight_cap
        )
        weights = statistics.unit_mean(batch.weights * preference)
        data = (batch.policy_inputs, self.spaces.actions.encode(batch.actions), weights)

        def step_vae(_: tf.Tensor) -> tf.Tensor:
            logs = self.vae.train_step(data)
            return tf.stack([logs["loss"], logs["kl"]])

        vae_loss, kl = tf.unstack(control.mean_over(config.policy_updates, step_vae, 2))
        critic_updates = config.policy_updates * config.value_updates
        critic_loss = control.mean_over(critic_updates, lambda _: self.step_critic(batch))
        return {"vae_loss": vae_loss, "kl": kl, "critic_loss": critic_loss}
