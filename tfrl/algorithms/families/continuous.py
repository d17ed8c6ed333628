"""What SAC and TD3 share: an actor for Box actions, and noise that may be correlated in time."""

import math
from typing import Annotated

import tensorflow as tf
from gymnasium import Space

from tfrl.agent.config import ActorSettings, CriticWarmup
from tfrl.algorithms.families.off_policy import OffPolicyAgent, OffPolicyConfig
from tfrl.envs.making import Env, spaces_of
from tfrl.errors import InputError
from tfrl.networks.actor import Actor
from tfrl.networks.tower import Tower
from tfrl.ops import noise
from tfrl.settings import Option
from tfrl.spaces.spaces import Spaces


class ContinuousConfig(CriticWarmup, ActorSettings, OffPolicyConfig):
    critics: Annotated[int, Option("Critics, of whose estimates the lowest counts.", 1)] = 2
    exploration: Annotated[
        str,
        Option(
            "Independent noise, or Ornstein-Uhlenbeck noise that is correlated in time.",
            choices=("gaussian", "ou"),
        ),
    ] = "gaussian"
    ou_theta: Annotated[
        float, Option("Pulls Ornstein-Uhlenbeck noise to zero: less is smoother.", 0, at_most=1)
    ] = 0.15


class ContinuousAgent(OffPolicyAgent):
    actor: Actor

    def build(self, env: Env | Spaces | tuple[Space, Space]) -> None:
        spaces = spaces_of(env)
        if spaces.actions.discrete:
            raise InputError(
                f"{type(self).__name__} needs Box actions, not {spaces.action}. Try DQN or PPO."
            )
        super().build(spaces)

    def policy_tower(self) -> Tower:
        return self.actor.tower

    def drift(self, previous: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
        """The next noise: a standard normal draw, plus what is kept of the `previous` noise."""
        fresh = noise.normal(seeds, self.spaces.actions.size)
        return self._kept * previous + fresh if self._kept else fresh

    def with_unit_variance(self, drift: tf.Tensor) -> tf.Tensor:
        # With no pull at all the variance grows without end, so it is taken at a thousand steps.
        return drift * math.sqrt(max(1 - self._kept**2, 1e-3))

    def warming_up(self, actions: tf.Tensor, drift: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
        """Uniformly random actions until the first update, and `actions` from then on."""
        if self._kept:
            uniform = tf.math.erf(self.with_unit_variance(drift) / math.sqrt(2))
        else:
            uniform = noise.uniform(seeds, actions.shape[-1], -1.0, 1.0)
        return tf.where(self.clock.is_untrained(), uniform, actions)

    @property
    def _kept(self) -> float:
        return 1 - self.config.ou_theta if self.config.exploration == "ou" else 0.0
