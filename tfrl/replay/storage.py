"""The steps that a replay holds, in variables that the compiled loop writes and reads."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import Experience, bytes_of, experience_specs, require_memory
from tfrl.replay.frames import FramePool, Stack
from tfrl.runtime import control
from tfrl.runtime.buffer import Buffer, within
from tfrl.spaces.spaces import Observation, Spaces


class Storage:
    """Keeps the newest `capacity` steps, in one ring for each of `lanes` environments.

    A lane holds one environment's steps in order. A step's time is how many steps its lane was
    given before it, and its row is where it is stored.
    The images named in `stacks` are stored frame by frame, from rollouts of up to `most_steps`.
    """

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        lanes: int = 1,
        *,
        extras: Mapping[str, tf.TensorSpec] | None = None,
        info: Sequence[str] = (),
        stacks: Mapping[str, Stack] | None = None,
        most_steps: int = 1,
    ) -> None:
        self.lanes, self.lane_size, self.most_steps = lanes, capacity // lanes, most_steps
        # One more row takes the writes of steps that are not valid.
        self.spare_row = self.lane_size * lanes
        self.spaces = spaces
        self.stacks = stacks = stacks or {}
        specs = experience_specs(spaces.given, self.spare_row + 1, extras, info)
        numbers = dict.fromkeys(stacks, tf.TensorSpec([self.spare_row + 1], tf.int64))
        seen = specs.observation | numbers
        specs = specs._replace(observation=seen, next_observation=seen, valid=())
        size = bytes_of(specs) + sum(
            lanes * FramePool.ring_size(stack, self.lane_size, most_steps) * stack.frame_size
            for stack in stacks.values()
        )
        require_memory(f"A replay of {capacity:,} steps", size, "Lower `replay_capacity`.")
        self.pools = {
            name: FramePool(spaces.leaves[name].shape, stack, lanes, self.lane_size, most_steps)
            for name, stack in stacks.items()
        }
        self._written = Buffer(tf.zeros([lanes], tf.int64))
        self.columns: Experience = tf.nest.map_structure(
            lambda spec: Buffer(tf.zeros(spec.shape, spec.dtype), self.used_rows), specs
        )

    @property
    def state(self) -> dict[str, Buffer]:
        state = {"written": self._written}
        for field, column in self.columns._asdict().items():
            if isinstance(column, Buffer):
                state[field] = column
            elif column:
                state |= within(field, column)
        for name, pool in self.pools.items():
            state |= within(f"frames/{name}", pool.state)
        return state

    def used_rows(self) -> int:
        """The rows from this one on have never been written."""
        return min(int(np.max(self.written())), self.lane_size) * self.lanes

    def written(self) -> tf.Tensor:
        """How many steps each lane has ever been given."""
        return self._written.read()

    def oldest(self) -> tf.Tensor:
        """The time of the oldest step that each lane still holds."""
        oldest = tf.maximum(self.written() - self.lane_size, 0)
        for pool in self.pools.values():
            oldest = tf.maximum(oldest, pool.oldest())
        return oldest

    def rows(self, lanes: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
        return times % self.lane_size * self.lanes + lanes

    def locate(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The lane and the time of the newest step that was written to each row."""
        lanes = rows % self.lanes
        newest = tf.gather(self.written(), lanes) - 1
        return lanes, newest - (newest - rows // self.lanes) % self.lane_size

    def held_rows(self) -> np.ndarray:
        """The row of every step that is held: lane after lane, each from its oldest step."""
        spans = enumerate(zip(self.oldest().numpy(), self.written().numpy(), strict=True))
        return np.concatenate([self.rows(lane, np.arange(*span)) for lane, span in spans])

    def read(self, rows: tf.Tensor) -> Experience:
        """The steps in `rows`, which may have any shape."""
        columns = self.columns
        plain = columns._replace(observation={}, next_observation={})
        return tf.nest.map_structure(lambda column: column.gather(rows), plain)._replace(
            observation=self.observations(columns.observation, rows),
            next_observation=self.observations(columns.next_observation, rows),
            valid=tf.ones(rows.shape, tf.bool),
        )

    def add(self, rollout: Experience) -> tuple[tf.Tensor, tf.Tensor]:
        """Store the valid steps of a rollout, [T, lanes]. Returns their times and their rows."""
        counts, written = tf.cast(rollout.valid, tf.int64), self.written()
        times = written + tf.cumsum(counts, exclusive=True)
        rows = self.rows(tf.range(self.lanes, dtype=tf.int64), times)
        rows = tf.where(rollout.valid, rows, self.spare_row)
        seen, reached = (
            {name: observation[name] for name in self.columns.observation}
            for observation in (rollout.observation, rollout.next_observation)
        )
        for name, pool in self.pools.items():
            seen[name], reached[name] = pool.add(seen[name], reached[name], rollout.valid, times)
        stored = rollout._replace(observation=seen, next_observation=reached, valid=())
        tf.nest.map_structure(
            lambda column, values: column.scatter(tf.reshape(rows, [-1]), values),
            self.columns,
            control.merge_leading_axes(stored),
        )
        self._written.write(written + tf.reduce_sum(counts, axis=0))
        return times, rows

    def start_at(self, times: np.ndarray) -> None:
        """Forget every step, and give each lane's next one this time."""
        self._written.write(times)
        for pool in self.pools.values():
            pool.state["oldest"].write(times)

    def end_episodes(self) -> None:
        """Mark each lane's newest step as an episode's last, before environments restart."""
        written = self.written()
        rows = self.rows(tf.range(self.lanes, dtype=tf.int64), written - 1)
        rows = tf.where(written > 0, rows, self.spare_row)
        self.columns.truncated.scatter(rows, tf.ones([self.lanes], tf.bool))

    def ended(self, rows: tf.Tensor) -> tf.Tensor:
        return self.columns.terminated.gather(rows) | self.columns.truncated.gather(rows)

    def observations(self, columns: Mapping[str, Buffer], rows: tf.Tensor) -> Observation:
        """Read rows of `columns.observation`, of `columns.next_observation`, or of a part."""
        found = {name: column.gather(rows) for name, column in columns.items()}
        for name in found.keys() & self.pools.keys():
            found[name] = self.pools[name].read(rows % self.lanes, found[name])
        is_whole = found.keys() >= self.spaces.leaves.keys()
        return self.spaces.with_final_mask(found) if is_whole else found
