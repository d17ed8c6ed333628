"""How SAC, TD3 and RDPG explore Box actions: with noise that may be correlated in time."""

import math
from typing import Annotated

import tensorflow as tf

from tfrl.agent.algorithm import Algorithm
from tfrl.agent.config import ActorSettings, CriticWarmup
from tfrl.algorithms.families.off_policy import OffPolicyConfig
from tfrl.errors import InputError
from tfrl.ops import noise
from tfrl.settings import Option
from tfrl.spaces.spaces import Spaces


class ContinuousConfig(CriticWarmup, ActorSettings, OffPolicyConfig):
    critics: Annotated[
        int, Option("Critics, of whose estimates the lowest counts.", at_least=1)
    ] = 2
    exploration: Annotated[
        str,
        Option(
            "Independent noise, or Ornstein-Uhlenbeck noise that is correlated in time.",
            choices=("gaussian", "ou"),
        ),
    ] = "gaussian"
    ou_theta: Annotated[
        float,
        Option("Pulls Ornstein-Uhlenbeck noise to zero: less is smoother.", at_least=0, at_most=1),
    ] = 0.15


def require_box(agent: Algorithm, spaces: Spaces) -> None:
    if spaces.actions.discrete:
        raise InputError(
            f"{type(agent).__name__} needs Box actions, not {spaces.action}. Try DQN or PPO."
        )


class ActionNoise:
    """The noise of an agent that has a `ContinuousConfig`."""

    def __init__(self, agent: Algorithm) -> None:
        self._agent = agent

    def next(self, previous: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
        """A standard normal draw, plus what is kept of the `previous` noise."""
        fresh = noise.normal(seeds, self._agent.spaces.actions.amounts)
        return self._kept * previous + fresh if self._kept else fresh

    def with_unit_variance(self, drawn: tf.Tensor) -> tf.Tensor:
        # With ou_theta at 0 the variance grows without end, so take that after a thousand steps.
        return drawn * math.sqrt(max(1 - self._kept**2, 1e-3))

    def random_until_trained(
        self, actions: tf.Tensor, drawn: tf.Tensor, seeds: tf.Tensor
    ) -> tf.Tensor:
        """Uniformly random actions until the first update, and `actions` from then on."""
        if self._kept:
            uniform = tf.math.erf(self.with_unit_variance(drawn) / math.sqrt(2))
        else:
            uniform = noise.uniform(seeds, actions.shape[-1], -1.0, 1.0)
        return tf.where(self._agent.clock.is_untrained(), uniform, actions)

    def added_to(
        self, actions: tf.Tensor, previous: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A deterministic actor's `actions` with `exploration_noise`, unclipped, and the noise."""
        noise_seeds, warmup_seeds = noise.fork(seeds)
        drawn = self.next(previous, noise_seeds)
        actions += self._agent.current("exploration_noise") * drawn
        return self.random_until_trained(actions, drawn, warmup_seeds), drawn

    def smoothed(self, actions: tf.Tensor) -> tf.Tensor:
        """A target actor's `actions` with clipped `target_noise`, within the bounds."""
        agent, bound = self._agent, self._agent.config.target_noise_clip
        if agent.config.target_noise:
            draws = noise.normal(agent.seeds.next(), actions.shape.num_elements())
            smoothing = agent.current("target_noise") * tf.reshape(draws, actions.shape)
            actions += tf.clip_by_value(smoothing, -bound, bound)
        return tf.clip_by_value(actions, -1.0, 1.0)

    @property
    def _kept(self) -> float:
        """The share of the last step's noise that is in this step's."""
        config = self._agent.config
        return 1 - config.ou_theta if config.exploration == "ou" else 0.0
