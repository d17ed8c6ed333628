"""Loops that learn from logged data. A step is one update."""

from collections.abc import Callable

import tensorflow as tf

from tfrl.batches.experience import Experience, Transitions, from_logged
from tfrl.datasets.matching import check_batch
from tfrl.ops import returns
from tfrl.replay.replay import LogReplay
from tfrl.runtime import control
from tfrl.runtime.buffer import within
from tfrl.training.learner import Learner, State
from tfrl.training.loop import Loop


class DatasetLoop(Loop):
    """Draws batches from steps in memory, with replacement."""

    plays_episodes = False

    def __init__(self, learner: Learner, log: LogReplay) -> None:
        super().__init__(learner, in_graph=True)
        self._log = log

    @property
    def state(self) -> State:
        return super().state | within("log", self._log.sampler_state)

    def iterate(self, *gathered: tf.Tensor) -> None:
        self.count(1)
        batch = control.fused(
            lambda: self._log.sample(self.learner.seeds.next(), self._log.spec.size)
        )
        self._log.report(batch, self.update(batch))


class ShardLoop(DatasetLoop):
    """Holds one shard at a time, for as many updates as draw about each of its steps once."""

    def __init__(
        self, learner: Learner, log: LogReplay, count: int, read: Callable[[int], Experience]
    ) -> None:
        super().__init__(learner, log)
        self._count, self._read, self._shard = count, read, 0
        self._turn = max(log.size // log.spec.size, 1)

    def run(self, until: int, most_iterations: int) -> int:
        until = min(until, (steps := int(self.steps)) + most_iterations)
        while True:
            if (shard := steps // self._turn % self._count) != self._shard:
                self._log.fill(self._read(shard))
                self._shard = shard
            turn_ends = (steps // self._turn + 1) * self._turn
            if (steps := super().run(min(until, turn_ends), most_iterations)) >= until:
                return steps


class StreamLoop(Loop):
    """Reads batches from a `tf.data.Dataset` of single transitions, in its order, over and over."""

    plays_episodes = False

    def __init__(self, learner: Learner, rows: tf.data.Dataset, batch_size: int) -> None:
        super().__init__(learner, in_graph=False)
        options = tf.data.Options()
        # The autotuner's thread sleeps for seconds, and closing the iterator waits for it.
        options.autotune.enabled = False
        batches = rows.repeat().batch(batch_size, drop_remainder=True)
        self._iterator = iter(batches.prefetch(2).with_options(options))
        self._read = 0
        self._position = tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def state(self) -> State:
        return super().state | {"batches_read": self._position}

    def restart(self) -> None:
        """After a checkpoint is restored, read on to where its run had got."""
        for _ in range(self._read, int(self._position)):
            self.gather()

    def gather(self) -> list[tf.Tensor]:
        self._read += 1
        batch = next(self._iterator)
        check_batch(
            tf.nest.map_structure(lambda column: column.numpy(), batch), self.learner.spaces
        )
        return tf.nest.flatten(batch)

    def iterate(self, *gathered: tf.Tensor) -> None:
        logged = tf.nest.pack_sequence_as(self._iterator.element_spec, gathered)
        steps = from_logged(self.learner.spaces, logged)
        self.count(1)
        self._position.assign_add(1)
        self.update(
            Transitions(
                observation=steps.observation,
                action=steps.action,
                reward=steps.reward,
                discount=returns.discounts(steps.terminated, self.learner.clock.current("gamma")),
                next_observation=steps.next_observation,
                weight=tf.ones_like(steps.reward),
                index=tf.range(steps.reward.shape[0], dtype=tf.int64),
            )
        )
