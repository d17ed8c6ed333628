"""What an agent learns from."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import psutil
import tensorflow as tf

from tfrl.envs.spaces import Observation, Spaces
from tfrl.errors import InputError

# A `Dataset`'s fields, which are also the keys of a `tf.data` element.
LOGGED_FIELDS = ("observations", "actions", "rewards", "next_observations", "terminated")


class Experience(NamedTuple):
    """Steps, with raw observations and rewards, and actions in the policy's units.

    The leading axes are [T, N] for a rollout, [B] for transitions and [B, T] for sequences.
    """

    observation: Observation
    action: tf.Tensor
    reward: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    # The true successor, even where the episode ended.
    next_observation: Observation
    # False for padding, and for steps that an environment spent on a reset.
    valid: tf.Tensor

    @property
    def ended(self) -> tf.Tensor:
        return self.terminated | self.truncated


class Sequences(NamedTuple):
    """Stretches of single episodes, [B, T]. Steps of a burn-in are not `valid`."""

    steps: Experience
    # [B, A]: the action before each sequence, or zeros at an episode's start.
    previous_action: tf.Tensor


def experience_specs(spaces: Spaces, rows: int) -> Experience:
    observation, flag = spaces.specs(rows), tf.TensorSpec([rows], tf.bool)
    action = tf.TensorSpec([rows, spaces.actions.size], spaces.actions.dtype)
    return Experience(observation, action, tf.TensorSpec([rows]), flag, flag, observation, flag)


def require_memory(what: str, specs: Any, setting: str) -> None:
    """Refuse tensors that would not fit, and name the `setting` that makes them so large."""
    size = sum(math.prod(spec.shape) * spec.dtype.size for spec in tf.nest.flatten(specs))
    free = psutil.virtual_memory().available
    if size > free:
        raise InputError(
            f"{what} needs {size / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB of memory is free. "
            f"Lower {setting}."
        )


def from_logged(spaces: Spaces, logged: Mapping[str, Any]) -> Experience:
    """A batch of logged transitions, keyed by `LOGGED_FIELDS` and perhaps "truncated"."""

    def observation(field: str) -> Observation:
        leaves = spaces.flatten(logged[field]).items()
        return {name: tf.cast(leaf, spaces.leaves[name].dtype) for name, leaf in leaves}

    terminated = tf.cast(logged["terminated"], tf.bool)
    return Experience(
        observation("observations"),
        spaces.actions.from_env(logged["actions"]),
        tf.cast(logged["rewards"], tf.float32),
        terminated,
        tf.cast(logged.get("truncated", tf.zeros_like(terminated)), tf.bool),
        observation("next_observations"),
        tf.ones_like(terminated),
    )
