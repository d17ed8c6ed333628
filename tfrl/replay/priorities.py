"""Prioritised replay (Schaul et al. 2016): drawing rows in proportion to their last error."""

import math

import tensorflow as tf

from tfrl.ops import noise
from tfrl.runtime.buffer import Buffer

# The tree is wide, so that a million rows take four levels, each of which is one vector operation.
_BRANCHES = 32
# Added to each error, so that no row is left out for good.
_SMALLEST_ERROR = 1e-6


class SumTree:
    """Numbers that are set, and drawn in proportion to their size, in logarithmic time.

    Each level is [nodes, branches], and each entry is the sum of a node in the level below it.
    """

    def __init__(self, size: int) -> None:
        self.levels: list[Buffer] = []
        while size > 1 or not self.levels:
            size = math.ceil(size / _BRANCHES)
            self.levels.append(Buffer(tf.zeros([size, _BRANCHES])))

    def set(self, indices: tf.Tensor, values: tf.Tensor) -> None:
        for level in self.levels:
            nodes = indices // _BRANCHES
            level.variable.scatter_nd_update(tf.stack([nodes, indices % _BRANCHES], -1), values)
            # Summed anew, so that rounding never builds up.
            indices, values = nodes, tf.reduce_sum(level.gather(nodes), axis=-1)

    def draw(self, seed: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """`count` indices, with replacement, and their values."""
        shares = noise.uniform(noise.split(seed, len(self.levels)), count)
        indices = tf.zeros([count], tf.int64)
        before = tf.linalg.band_part(tf.ones([_BRANCHES, _BRANCHES]), 0, -1) - tf.eye(_BRANCHES)
        for depth, level in enumerate(reversed(self.levels)):
            values = level.gather(indices)
            goals = shares[depth][:, None] * tf.reduce_sum(values, axis=-1, keepdims=True)
            # The last branch that starts at or below the goal. An empty one never qualifies.
            reached = (values @ before <= goals) & (values > 0)
            ranks = tf.where(reached, tf.range(_BRANCHES, dtype=tf.float32), -1.0)
            branches = tf.argmax(ranks, axis=-1)
            indices = indices * _BRANCHES + branches
        return indices, tf.reduce_sum(values * tf.one_hot(branches, _BRANCHES), axis=-1)


class Priorities:
    """A row's priority is (|error| + epsilon)^exponent. A new row gets the largest so far."""

    def __init__(self, rows: int, exponent: float) -> None:
        self._tree, self._largest = SumTree(rows), Buffer(tf.ones([]))
        self._exponent = exponent

    @property
    def state(self) -> dict[str, Buffer]:
        levels = {f"level_{depth}": level for depth, level in enumerate(self._tree.levels)}
        return {"largest": self._largest, **levels}

    def add(self, rows: tf.Tensor, valid: tf.Tensor) -> None:
        self._tree.set(rows, tf.where(valid, self._largest.read(), 0.0))

    def clear(self) -> None:
        for level in self._tree.levels:
            level.write(tf.zeros(level.variable.shape))

    def draw(
        self, seed: tf.Tensor, count: int, beta: tf.Tensor | float
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows, and their weights: (N p)^-beta, over the batch's largest."""
        rows, priorities = self._tree.draw(seed, count)
        return rows, (tf.reduce_min(priorities) / priorities) ** beta

    def update(self, rows: tf.Tensor, errors: tf.Tensor, held: tf.Tensor) -> None:
        """A row that is no longer `held` is never drawn again."""
        priorities = tf.where(held, (tf.abs(errors) + _SMALLEST_ERROR) ** self._exponent, 0.0)
        self._tree.set(rows, priorities)
        self._largest.write(tf.maximum(self._largest.read(), tf.reduce_max(priorities)))
