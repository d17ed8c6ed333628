"""Actions in a policy's units and in the environment's."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from tfrl.errors import InputError
from tfrl.ops import distributions
from tfrl.spaces.leaves import choices_of

# Some libraries write "unbounded" as the largest float.
_LARGEST_BOUND = 1e30


class ActionCodec:
    """Converts batches of actions between the two.

    A policy's action is [B, size]: int64 choices counted from zero, or float32 values with the
    bounds at -1 and 1. `width` is the length of its encoding as a network's input.
    """

    def __init__(self, space: Any) -> None:
        self.space = space
        self.choices = choices_of(space)
        if not self.choices and not isinstance(space, Box):
            raise InputError(
                "Actions must be Box, Discrete, MultiDiscrete or MultiBinary, "
                f"not {type(space).__name__}."
            )
        self.discrete = bool(self.choices)
        self.size = math.prod(space.shape)
        self.width = sum(self.choices) or self.size
        self.dtype = tf.int64 if self.discrete else tf.float32
        if self.discrete:
            self._start = np.ravel(getattr(space, "start", 0)).astype(np.int64)
            return
        low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
        if max(np.abs(low).max(), np.abs(high).max()) > _LARGEST_BOUND:
            raise InputError(f"Actions need finite bounds, which {space} does not have.")
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        self._limits = _limits(low, high)

    def to_env(self, actions: tf.Tensor) -> tf.Tensor:
        """Actions in the space: its shape, dtype and bounds."""
        space = self.space
        if self.discrete:
            return tf.cast(tf.reshape(actions + self._start, [-1, *space.shape]), space.dtype)
        low, high = self._limits
        actions = tf.cast(actions, low.dtype) * self._radius.astype(low.dtype)
        actions += self._centre.astype(low.dtype)
        if not np.issubdtype(space.dtype, np.floating):
            actions = tf.round(actions)
        # Clipping comes last, or rounding could undo it.
        actions = tf.minimum(tf.maximum(actions, low), high)
        return tf.cast(tf.reshape(actions, [-1, *space.shape]), space.dtype)

    def from_env(self, actions: Any) -> tf.Tensor:
        actions = tf.reshape(actions, [-1, self.size])
        if self.discrete:
            return tf.cast(actions, tf.int64) - self._start
        scaled = tf.math.divide_no_nan(tf.cast(actions, tf.float64) - self._centre, self._radius)
        return tf.clip_by_value(tf.cast(scaled, tf.float32), -1.0, 1.0)

    def encode(self, actions: tf.Tensor) -> tf.Tensor:
        """A policy's actions as floats, [B, width]."""
        return distributions.one_hot(actions, self.choices) if self.discrete else actions

    def log_probability(self, policy: distributions.Distribution, actions: tf.Tensor) -> tf.Tensor:
        """For a policy's `actions`, what `policy` gives them once `to_env` has been applied."""
        if self.discrete:
            return policy.log_probability(actions)
        log_radius = np.log(np.where(self._radius > 0, self._radius, 1)).astype(np.float32)
        if not isinstance(policy, distributions.Gaussian):
            return policy.log_probability(actions) - log_radius.sum()
        on_bound = tf.abs(actions) >= 1 - 1e-6
        stretch = tf.reduce_sum(tf.where(on_bound, 0.0, log_radius), axis=-1)
        return policy.clipped_log_probability(actions, on_bound) - stretch


def _limits(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bounds in float32, rounded inwards, unless that is too coarse. LiteRT has no float64."""
    near_low, near_high = low.astype(np.float32), high.astype(np.float32)
    inner_low = np.where(near_low < low, np.nextafter(near_low, np.float32(np.inf)), near_low)
    inner_high = np.where(near_high > high, np.nextafter(near_high, np.float32(-np.inf)), near_high)
    lost = (inner_low - low) + (high - inner_high)
    return (inner_low, inner_high) if np.all(lost <= 1e-5 * (high - low)) else (low, high)
