"""Actions in a policy's units and in the environment's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from tfrl.errors import InputError
from tfrl.ops import distributions
from tfrl.spaces.leaves import (
    LARGEST_BOUND,
    LeafSpace,
    Nested,
    assemble,
    choices_of,
    input_name,
    leaves,
    pick,
)


class ActionCodec:
    """Converts batches of actions between the two.

    In the environment's units an action is a nest of parts, as an observation is. A policy's
    action is one tensor, [B, size]: every part's choices counted from zero, and then every part's
    amounts with the bounds at -1 and 1. It is int64 if there are only choices, and else float32.
    `width` is the length of its encoding as a network's input, whose first `mask_width` columns
    are the choices.
    """

    def __init__(self, space: Any) -> None:
        self.space, self.nested = space, not isinstance(space, LeafSpace)
        by_path = leaves(space, sort_keys=True, role="action")
        self._paths = sorted(by_path, key=lambda path: isinstance(by_path[path], Box))
        self._parts = [_Part(by_path[path]) for path in self._paths]
        # Each part's space, by its name among the SavedModel's outputs.
        self.leaves = {input_name(path, "action"): by_path[path] for path in self._paths}
        if len(self.leaves) < max(len(by_path), 1):
            raise InputError(f"Each part of an action needs a name of its own, unlike in {space}.")
        self.choices = choices_of(space)
        self.size = sum(part.size for part in self._parts)
        self.amounts = self.size - len(self.choices)
        self.mask_width = sum(self.choices)
        self.width = self.mask_width + self.amounts
        self.discrete, self.mixed = not self.amounts, bool(self.amounts and self.choices)
        self.dtype = tf.int64 if self.discrete else tf.float32

    def to_env(self, actions: tf.Tensor) -> Nested:
        """Actions in the space: its structure, shapes, dtypes and bounds."""
        sizes = [part.size for part in self._parts]
        pieces = tf.split(actions, sizes, axis=-1) if self.nested else [actions]
        parts = (part.to_env(piece) for part, piece in zip(self._parts, pieces, strict=True))
        return self.unflatten(dict(zip(self.leaves, parts, strict=True)))

    def from_env(self, actions: Nested) -> tf.Tensor:
        pairs = zip(self._parts, self.flatten(actions).values(), strict=True)
        return tf.concat([tf.cast(part.from_env(each), self.dtype) for part, each in pairs], -1)

    def flatten(self, actions: Nested) -> dict[str, Any]:
        """The parts of actions in the environment's units, by name."""
        return {name: pick(actions, at) for name, at in zip(self.leaves, self._paths, strict=True)}

    def unflatten(self, named: Mapping[str, Any]) -> Nested:
        if not self.nested:
            return named["action"]
        paths = leaves(self.space)
        return assemble(self.space, (named[input_name(path, "action")] for path in paths))

    def encode(self, actions: tf.Tensor) -> tf.Tensor:
        """A policy's actions as floats, [B, width]."""
        if not self.mixed:
            return distributions.one_hot(actions, self.choices) if self.discrete else actions
        choices, amounts = distributions.split_action(actions, len(self.choices))
        return tf.concat([distributions.one_hot(choices, self.choices), amounts], axis=-1)

    def obeys(self, actions: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """[B]: whether `mask` allows every choice of a policy's `actions`."""
        return tf.reduce_all(mask | (self.encode(actions)[:, : self.mask_width] == 0), axis=1)

    def log_probability(self, policy: distributions.Distribution, actions: tf.Tensor) -> tf.Tensor:
        """For a policy's `actions`, what `policy` gives them once `to_env` has been applied."""
        if self.discrete:
            return policy.log_probability(actions)
        of_choices = 0.0
        if isinstance(policy, distributions.Joint):
            choices, actions = distributions.split_action(actions, len(self.choices))
            of_choices, policy = policy.choices.log_probability(choices), policy.amounts
        radius = np.concatenate([part.radius for part in self._parts if not part.discrete])
        log_radius = np.log(np.where(radius > 0, radius, 1)).astype(np.float32)
        if not isinstance(policy, distributions.Gaussian):
            return of_choices + policy.log_probability(actions) - log_radius.sum()
        stretch = tf.reduce_sum(tf.where(distributions.on_bound(actions), 0.0, log_radius), axis=-1)
        return of_choices + policy.clipped_log_probability(actions) - stretch


class _Part:
    """One Box, or one discrete space."""

    def __init__(self, space: Any) -> None:
        self.space, self.size = space, math.prod(space.shape)
        self.discrete = not isinstance(space, Box)
        if self.discrete:
            self._start = np.ravel(getattr(space, "start", 0)).astype(np.int64)
            return
        low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
        if max(np.abs(low).max(), np.abs(high).max()) > LARGEST_BOUND:
            raise InputError(f"Actions need finite bounds, which {space} does not have.")
        self._centre, self.radius = (high + low) / 2, (high - low) / 2
        self._limits = _limits(low, high)

    def to_env(self, actions: tf.Tensor) -> tf.Tensor:
        space = self.space
        if self.discrete:
            actions = tf.cast(actions, tf.int64)
            return tf.cast(tf.reshape(actions + self._start, [-1, *space.shape]), space.dtype)
        low, high = self._limits
        actions = tf.cast(actions, low.dtype) * self.radius.astype(low.dtype)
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
        scaled = tf.math.divide_no_nan(tf.cast(actions, tf.float64) - self._centre, self.radius)
        return tf.clip_by_value(tf.cast(scaled, tf.float32), -1.0, 1.0)


def _limits(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bounds in float32, rounded inwards, unless that is too coarse. LiteRT has no float64."""
    near_low, near_high = low.astype(np.float32), high.astype(np.float32)
    inner_low = np.where(near_low < low, np.nextafter(near_low, np.float32(np.inf)), near_low)
    inner_high = np.where(near_high > high, np.nextafter(near_high, np.float32(-np.inf)), near_high)
    lost = (inner_low - low) + (high - inner_high)
    return (inner_low, inner_high) if np.all(lost <= 1e-5 * (high - low)) else (low, high)
