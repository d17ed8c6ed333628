"""Storing each frame once, though it is in several stacks and in two steps' observations."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.runtime.buffer import Buffer

# An episode's first observation takes a whole stack. This leaves room for one in every ten frames.
_SPARE_SHARE = 0.1
_DEEPEST_STACK = 32


class Stack(NamedTuple):
    """An observation's shape, seen as [outer, depth, inner], with the oldest frame first."""

    outer: int
    depth: int
    inner: int

    @property
    def frame_size(self) -> int:
        return self.outer * self.inner


def find_stack(observations: np.ndarray, next_observations: np.ndarray) -> Stack:
    """The deepest stack that each of these steps shifts by one frame. Its depth may be one.

    Frames may lie along the first axis or the last, and may have three colours.
    """
    shape, size = observations.shape[1:], math.prod(observations.shape[1:])
    found = Stack(1, 1, size)
    for length, outer in ((shape[0], 1), (shape[-1], size // shape[-1])):
        for depth in (length, length // 3 if length % 3 == 0 else 1):
            if found.depth < depth <= _DEEPEST_STACK:
                stack = Stack(outer, depth, size // outer // depth)
                before, after = (
                    np.reshape(each, [-1, *stack]) for each in (observations, next_observations)
                )
                found = stack if np.array_equal(before[:, :, 1:], after[:, :, :-1]) else found
    return found


class FramePool:
    """A ring of frames for each lane. An observation is the number of its newest frame.

    Frames are shared only where their bytes are equal, so what is read back is always exact. If
    they are shared less often than `stack` promises, the oldest steps are dropped early.
    """

    def __init__(
        self, shape: tuple[int, ...], stack: Stack, lanes: int, lane_size: int, most_steps: int
    ) -> None:
        self._shape, self._stack, self._lanes = shape, stack, lanes
        self._size = self.ring_size(stack, lane_size, most_steps)
        rows = self._size * lanes + 1
        self._count = Buffer(tf.zeros([lanes], tf.int64))
        self._frames = Buffer(tf.zeros([rows, stack.frame_size], tf.uint8), self._used_rows)
        # For each frame, the time of the first step that can do without it.
        self._needed_until = Buffer(tf.zeros([rows], tf.int64), self._used_rows)
        self._oldest = Buffer(tf.zeros([lanes], tf.int64))

    @staticmethod
    def ring_size(stack: Stack, lane_size: int, most_steps: int) -> int:
        """`most_steps` is the longest rollout, which must fit even if it shares no frame."""
        worst_rollout = 2 * stack.depth * (most_steps + stack.depth + 1)
        return math.ceil(lane_size * (1 + _SPARE_SHARE)) + worst_rollout

    @property
    def state(self) -> dict[str, Buffer]:
        return {
            "count": self._count,
            "oldest": self._oldest,
            "frames": self._frames,
            "needed_until": self._needed_until,
        }

    def oldest(self) -> tf.Tensor:
        """The time of each lane's oldest step whose frames are all still held."""
        return self._oldest.read()

    def add(
        self, seen: tf.Tensor, reached: tf.Tensor, valid: tf.Tensor, times: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Store observations and their successors, [T, lanes, ...]. Returns their numbers."""
        depth, count = self._stack.depth, self._count.read()
        lanes = tf.range(self._lanes, dtype=tf.int64)
        seen, reached = self._split(seen), self._split(reached)
        before = tf.concat([self._gather(lanes, count - 1)[None], reached[:-1]], axis=0)
        follows = tf.concat([(count > 0)[None], valid[:-1]], axis=0) & _same(seen, before)
        shifts = _same(seen[:, :, 1:], reached[:, :, :-1])

        # Which of each step's 2 x depth frames are new, and the number that each gets.
        is_newest = tf.equal(tf.range(depth), depth - 1)
        new_seen = tf.tile(~follows[..., None], [1, 1, depth])
        is_new = valid[..., None] & tf.concat([new_seen, ~shifts[..., None] | is_newest], axis=-1)
        flags = tf.cast(is_new, tf.int64)
        in_step = tf.reduce_sum(flags, axis=-1)
        first = count + tf.cumsum(in_step, exclusive=True)
        numbers = first[..., None] + tf.cumsum(flags, axis=-1) - 1

        rows = tf.where(is_new, self._rows(lanes[:, None], numbers), self._size * self._lanes)
        lost = tf.reduce_max(flags * self._needed_until.gather(rows), axis=[0, 2])
        self._oldest.write(tf.maximum(self._oldest.read(), lost))
        needed_until = times[..., None] + depth + 1 + tf.zeros_like(rows)
        frames = tf.concat([seen, reached], axis=2)
        rows = tf.reshape(rows, [-1])
        self._frames.scatter(rows, tf.reshape(frames, [-1, self._stack.frame_size]))
        self._needed_until.scatter(rows, tf.reshape(needed_until, [-1]))
        self._count.write(count + tf.reduce_sum(in_step, axis=0))
        return numbers[..., depth - 1], numbers[..., -1]

    def read(self, lanes: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        """The observations with these numbers. Both arguments have one shape."""
        outer, depth, inner = self._stack
        frames = tf.reshape(self._gather(lanes, numbers), [-1, depth, outer, inner])
        return tf.reshape(tf.transpose(frames, [0, 2, 1, 3]), [*numbers.shape, *self._shape])

    def _gather(self, lanes: tf.Tensor, newest: tf.Tensor) -> tf.Tensor:
        numbers = newest[..., None] + tf.range(1 - self._stack.depth, 1, dtype=tf.int64)
        return self._frames.gather(self._rows(lanes[..., None], numbers))

    def _split(self, observations: tf.Tensor) -> tf.Tensor:
        """[T, lanes, ...] -> [T, lanes, depth, frame_size]."""
        frames = tf.transpose(tf.reshape(observations, [-1, *self._stack]), [0, 2, 1, 3])
        return tf.reshape(frames, [-1, self._lanes, self._stack.depth, self._stack.frame_size])

    def _rows(self, lanes: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        return numbers % self._size * self._lanes + lanes

    def _used_rows(self) -> int:
        return min(int(np.max(self._count.read())), self._size) * self._lanes


def _same(these: tf.Tensor, those: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(tf.equal(these, those), axis=[2, 3])
