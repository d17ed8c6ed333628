"""A replay: storage, and the sampler that an algorithm's batch spec asks for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import DETOUR, Experience, Lookahead, Sequences, Transitions, bytes_of
from tfrl.batches.specs import ReplaySpec, SequenceSpec, TransitionSpec
from tfrl.envs.goals import Goals
from tfrl.errors import InputError
from tfrl.ops import noise
from tfrl.replay import samplers
from tfrl.replay.hindsight import Hindsight
from tfrl.replay.priorities import Priorities
from tfrl.replay.storage import Storage
from tfrl.runtime import control
from tfrl.runtime.buffer import Buffer, within
from tfrl.spaces.spaces import Spaces

Batch = Transitions | Sequences
# A replay is refilled in blocks of about this many bytes, so that no copy of it all is made.
_BLOCK_BYTES = 2**26


class SamplingSettings(NamedTuple):
    """What may change from one batch to the next. `gamma` is float64, for its high powers' sake."""

    gamma: tf.Tensor | float
    importance_exponent: tf.Tensor | float = 0.5


class Replay:
    """Is written and sampled inside the compiled loop."""

    def __init__(
        self, storage: Storage, spec: ReplaySpec, settings: Callable[[], SamplingSettings]
    ) -> None:
        self.storage, self.spec, self._settings = storage, spec, settings
        # How often the contents have been replaced.
        self.refills = 0
        self.priorities: Priorities | None = None
        self.hindsight: Hindsight | None = None
        if isinstance(spec, TransitionSpec) and spec.priority_exponent:
            self.priorities = Priorities(storage.spare_row + 1, spec.priority_exponent)
        if isinstance(spec, TransitionSpec) and spec.hindsight_goals:
            self.hindsight = Hindsight(storage, spec.hindsight_goals)

    @property
    def state(self) -> dict[str, Buffer]:
        return self.storage.state | self.sampler_state

    @property
    def sampler_state(self) -> dict[str, Buffer]:
        priorities = within("priorities", self.priorities.state) if self.priorities else {}
        return priorities | (within("hindsight", self.hindsight.state) if self.hindsight else {})

    def written(self) -> tf.Tensor:
        """How many steps were ever added."""
        return tf.reduce_sum(self.storage.written())

    def add(self, rollout: Experience) -> None:
        """Store the valid steps of a rollout, [T, lanes]."""
        times, rows = self.storage.add(rollout)
        if self.priorities:
            self.priorities.add(*control.merge_leading_axes((rows, rollout.valid)))
        if self.hindsight:
            self.hindsight.add(rollout, times, rows)

    def refill(self, steps: Experience, rows: list[np.ndarray], times: np.ndarray) -> None:
        """Replace the contents. Lane i gets `rows[i]` of `steps`, the first at `times[i]`."""
        steps = tf.nest.map_structure(np.asarray, steps)

        def read(wanted: np.ndarray) -> Experience:
            return tf.nest.map_structure(lambda column: tf.constant(column[wanted]), steps)

        self._refill(read, rows, times)

    def fill(self, steps: Experience) -> None:
        """Replace the contents by logged steps in episode order, [B], spread over the lanes."""
        count, lanes, room = steps.reward.shape[0], self.storage.lanes, self.storage.spare_row
        if count > room:
            raise InputError(
                f"A replay of {room:,} steps cannot start from {count:,} transitions. Raise "
                "`replay_capacity`."
            )
        if DETOUR in self.storage.columns.extras:  # A log does not say where it made any.
            steps = steps._replace(extras={DETOUR: np.zeros(count, np.float32)})
        self.refill(steps, np.array_split(np.arange(count), lanes), np.zeros(lanes, np.int64))
        self.storage.end_episodes()

    def copy_from(self, other: Storage) -> None:
        """Replace the contents by those of a storage that has another number of lanes."""
        other.end_episodes()
        lanes, rows = self.storage.lanes, other.held_rows()[-self.storage.spare_row :]
        shares, times = np.array_split(rows, lanes), np.zeros(lanes, np.int64)
        self._refill(lambda wanted: other.read(tf.constant(wanted)), shares, times)
        self.storage.end_episodes()

    def sample(self, seed: tf.Tensor, count: int, goals: Goals | None = None) -> Batch:
        """`goals` is the environment's, which hindsight needs."""
        gamma = self._settings().gamma
        if isinstance(self.spec, SequenceSpec):
            pick_seed, place_seed = noise.fork(seed)
            picks = self._pick(pick_seed, count)
            return samplers.read_sequences(self.storage, picks, gamma, self.spec, place_seed)
        new_goals = None
        if self.hindsight and goals:
            seed, goal_seed = noise.fork(seed)
        picks = self._pick(seed, count)
        if self.hindsight and goals:
            new_goals = samplers.NewGoals(*self.hindsight.draw(goal_seed, *picks[:2]), goals)
        batch, *others = (
            samplers.read_transitions(self.storage, picks, gamma, steps, new_goals)
            for steps in (self.spec.n_step, *self.spec.lookaheads)
        )
        lookaheads = (Lookahead(x.reward, x.discount, x.next_observation) for x in others)
        return batch._replace(lookaheads=tuple(lookaheads))

    def report(self, batch: Batch, errors: tf.Tensor | None) -> None:
        """Tell the replay each sampled row's error, which sets its priority."""
        if not self.priorities or isinstance(batch, Sequences):
            return
        if errors is None or errors.shape != batch.index.shape:
            raise InputError(
                '`priority_exponent` needs train_step to return "errors", one for each row.'
            )
        self.priorities.update(batch.index, errors, batch.weight > 0)

    def _refill(
        self, read: Callable[[np.ndarray], Experience], rows: list[np.ndarray], times: np.ndarray
    ) -> None:
        storage, longest = self.storage, max(map(len, rows))
        self.refills += 1
        storage.start_at(times)
        if self.priorities:
            self.priorities.clear()
        table = np.stack([np.pad(each, (0, longest - len(each))) for each in rows], axis=1)
        valid = np.arange(longest)[:, None] < list(map(len, rows))
        block = max(_BLOCK_BYTES // max(bytes_of(read(table[:1])), 1), 1)
        # A pool of frames takes only a rollout at a time, which is too many calls to make eagerly.
        length = storage.most_steps if storage.pools else block
        add = tf.function(self.add, autograph=False) if longest > 50 * length else self.add
        for first in range(0, longest, block := max(block - block % length, length)):
            part = slice(first, first + block)
            steps = read(table[part])._replace(valid=tf.constant(valid[part]))
            for time in range(0, len(table[part]), length):
                add(tf.nest.map_structure(lambda x, time=time: x[time : time + length], steps))

    def _pick(self, seed: tf.Tensor, count: int) -> samplers.Picks:
        if not self.priorities:
            return samplers.pick_uniformly(self.storage, seed, count)
        rows, weights = self.priorities.draw(seed, count, self._settings().importance_exponent)
        lanes, times = self.storage.locate(rows)
        is_held = times >= tf.gather(self.storage.oldest(), lanes)
        return samplers.Picks(lanes, times, tf.where(is_held, weights, 0.0))


class LogReplay(Replay):
    """A dataset as a replay of one lane, which is full and never changes."""

    def __init__(
        self,
        spaces: Spaces,
        steps: Experience,
        spec: ReplaySpec,
        settings: Callable[[], SamplingSettings],
    ) -> None:
        self.size: int = steps.reward.shape[0]
        super().__init__(Storage(spaces, self.size), spec, settings)
        self.fill(steps)

    def _pick(self, seed: tf.Tensor, count: int) -> samplers.Picks:
        if self.priorities:
            return super()._pick(seed, count)
        times = noise.integers(seed, count, self.size)
        return samplers.Picks(tf.zeros_like(times), times, tf.ones([count]))
