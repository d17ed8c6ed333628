"""Loops that learn from logged data. A step is one update."""

from typing import Any

import tensorflow as tf

from tfrl.data.experience import Experience, from_logged
from tfrl.ops import control, noise
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop


class DatasetLoop(Loop):
    """Draws batches from transitions in memory, uniformly with replacement."""

    plays_episodes = False

    def __init__(self, learner: Learner, transitions: Experience, batch_size: int) -> None:
        super().__init__(learner, in_graph=True)
        # Variables, since tensors would be copied into the compiled program as constants.
        self._transitions = tf.nest.map_structure(
            lambda column: tf.Variable(column, trainable=False), transitions
        )
        self._batch_size = batch_size

    def iterate(self, *gathered: tf.Tensor) -> None:
        count = self._transitions.reward.shape[0]
        rows = noise.integers(self.learner.seeds.next(), self._batch_size, count)
        self.tally.add_update(self.learner.train_step(control.take(self._transitions, rows)))
        self.count(1)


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
    def variables(self) -> list[tf.Variable]:
        return [*super().variables, self._position]

    def restart(self) -> None:
        """After a checkpoint is restored, read on to where its run had got."""
        for _ in range(self._read, int(self._position)):
            self.gather()

    def gather(self) -> list[Any]:
        self._read += 1
        return tf.nest.flatten(next(self._iterator))

    def iterate(self, *gathered: tf.Tensor) -> None:
        logged = tf.nest.pack_sequence_as(self._iterator.element_spec, gathered)
        self.tally.add_update(self.learner.train_step(from_logged(self.learner.spaces, logged)))
        self._position.assign_add(1)
        self.count(1)
