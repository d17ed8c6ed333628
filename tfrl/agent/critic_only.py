"""Checking that an agent can keep the `critic_only` keys from its policy."""

import tensorflow as tf

from tfrl.agent.algorithm import Algorithm
from tfrl.agent.config import CRITICS
from tfrl.errors import InputError


def require_separate_policy(agent: Algorithm) -> None:
    """Acts once without the keys, so that a user's own algorithm is held to the same rule."""
    name = type(agent).__name__
    if agent.networks.keys().isdisjoint(CRITICS):
        raise InputError(f"`critic_only` needs a critic, and {name} has none.")
    specs = agent.spaces.acting.specs(1).items()
    observation = {key: tf.ones(spec.shape, spec.dtype) for key, spec in specs}
    try:
        agent.decide(observation, tf.zeros([1, agent.state_size]), None)
    except (InputError, KeyError) as error:
        raise InputError(
            f"`critic_only` needs a policy that acts without those keys, and {name} reads them to "
            "choose an action. Use an agent that acts by an actor alone, such as PPO, SAC or IQL."
        ) from error
