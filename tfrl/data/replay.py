"""A replay buffer in TensorFlow variables, written and sampled inside the compiled step."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.data.experience import Experience, Sequences, experience_specs, require_memory
from tfrl.envs.spaces import Spaces
from tfrl.errors import InputError
from tfrl.ops import control, noise


class Replay:
    """Keeps the newest `capacity` steps, in one ring for each of `lanes` environments.

    A lane holds its environment's steps in order, so sequences can be read from it.
    """

    def __init__(self, spaces: Spaces, capacity: int, lanes: int = 1) -> None:
        self.lanes = lanes
        self.lane_size = capacity // lanes
        # One more row takes the writes of steps that are not valid.
        self._spare_row = self.lane_size * lanes
        specs = experience_specs(spaces, self._spare_row + 1)[:-1]
        require_memory(f"A replay of {capacity:,} steps", specs, "replay_capacity")
        self._columns = tf.nest.map_structure(
            lambda spec: tf.Variable(tf.zeros(spec.shape, spec.dtype), trainable=False), specs
        )
        self._written = tf.Variable(tf.zeros([lanes], tf.int64), trainable=False)

    @property
    def variables(self) -> list[tf.Variable]:
        return [self._written, *tf.nest.flatten(self._columns)]

    @property
    def _truncated(self) -> tf.Variable:
        return self._columns[Experience._fields.index("truncated")]

    def written(self) -> tf.Tensor:
        """How many steps were ever added."""
        return tf.reduce_sum(self._written)

    def add(self, rollout: Experience) -> None:
        """Store the valid steps of a rollout, [T, lanes]."""
        counts = tf.cast(rollout.valid, tf.int64)
        times = self._written + tf.cumsum(counts, exclusive=True)
        rows = self._rows(tf.range(self.lanes, dtype=tf.int64), times)
        rows = tf.reshape(tf.where(rollout.valid, rows, self._spare_row), [-1, 1])
        tf.nest.map_structure(
            lambda column, values: column.scatter_nd_update(rows, values),
            self._columns,
            control.merge_leading_axes(rollout[:-1]),
        )
        self._written.assign_add(tf.reduce_sum(counts, axis=0))

    def fill(self, transitions: Experience) -> None:
        """Replace the contents by transitions in episode order, [B], spread over the lanes."""
        count = transitions.reward.shape[0]
        if not self.lanes <= count <= self._spare_row:
            raise InputError(
                f"A replay of {self._spare_row:,} steps for {self.lanes} environments cannot start "
                f"from {count:,} transitions. Change replay_capacity or num_envs."
            )
        shares = np.array_split(np.arange(count), self.lanes)
        rows = np.concatenate(
            [lane * self.lane_size + np.arange(len(share)) for lane, share in enumerate(shares)]
        )
        tf.nest.map_structure(
            lambda column, values: column.assign(
                tf.scatter_nd(rows[:, None], values, column.shape)
            ),
            self._columns,
            transitions[:-1],
        )
        self._written.assign([len(share) for share in shares])
        self.end_episodes()

    def end_episodes(self) -> None:
        """Mark each lane's newest step as an episode's last, before environments restart."""
        rows = self._rows(tf.range(self.lanes, dtype=tf.int64), self._written - 1)
        marks = tf.ones([self.lanes], tf.bool)
        self._truncated.assign(tf.tensor_scatter_nd_update(self._truncated, rows[:, None], marks))

    def sample(self, seed: tf.Tensor, count: int) -> Experience:
        """`count` transitions, uniformly with replacement."""
        lanes, times, _ = self._pick(seed, count)
        return self._read(self._rows(lanes, times), tf.ones([count], tf.bool))

    def sample_sequences(self, seed: tf.Tensor, count: int, length: int, burn_in: int) -> Sequences:
        """`count` sequences of `burn_in + length` steps, padded past their episode's end.

        Each is placed at random around a uniformly drawn step, then moved up to the start of that
        step's episode if it began earlier. One that starts with its episode needs no burn-in.
        """
        anchor_seed, offset_seed = noise.fork(seed)
        lanes, anchors, oldest = (part[:, None] for part in self._pick(anchor_seed, count))
        offsets = tf.range(burn_in + length, dtype=tf.int64)

        earlier = anchors - 1 - offsets
        outside = self._ended(self._rows(lanes, earlier)) | (earlier < oldest)
        inside = tf.equal(tf.cumsum(tf.cast(outside, tf.int64), axis=1), 0)
        age = tf.reduce_sum(tf.cast(inside, tf.int64), axis=1, keepdims=True)
        reach = burn_in + noise.integers(offset_seed, count, length)[:, None]
        from_start = age <= reach

        times = anchors - tf.minimum(age, reach) + offsets
        rows = self._rows(lanes, times)
        ends_before = tf.cumsum(tf.cast(self._ended(rows), tf.int64), axis=1, exclusive=True)
        real = tf.equal(ends_before, 0) & (times < tf.gather(self._written, lanes))
        steps = self._read(rows, real & (from_start | (offsets >= burn_in)))
        previous = self._read(self._rows(lanes, times[:, :1] - 1)[:, 0], None).action
        return Sequences(steps, tf.where(from_start, tf.zeros_like(previous), previous))

    def _pick(self, seed: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Random lanes, a time in each that is still held, and the oldest such time."""
        lane_seed, time_seed = noise.fork(seed)
        lanes = noise.integers(lane_seed, count, self.lanes)
        written = tf.gather(self._written, lanes)
        oldest = tf.maximum(written - self.lane_size, 0)
        return lanes, oldest + noise.integers(time_seed, count, written - oldest), oldest

    def _rows(self, lanes: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
        return lanes * self.lane_size + times % self.lane_size

    def _ended(self, rows: tf.Tensor) -> tf.Tensor:
        terminated = self._columns[Experience._fields.index("terminated")]
        return tf.gather(terminated, rows) | tf.gather(self._truncated, rows)

    def _read(self, rows: tf.Tensor, valid: Any) -> Experience:
        return Experience._make([*control.take(self._columns, rows), valid])
