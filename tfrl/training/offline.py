"""Loops that learn from logged data. A step is one update."""

import tensorflow as tf

from tfrl.data.experience import Experience, from_logged
from tfrl.ops import control, noise
from tfrl.training.learner import Learner, accelerated
from tfrl.training.loop import Loop


class DatasetLoop(Loop):
    """Draws batches from transitions in memory, uniformly with replacement."""

    plays_episodes = False

    def __init__(self, learner: Learner, transitions: Experience, batch_size: int) -> None:
        super().__init__(learner)
        # Variables, since tensors would be copied into the compiled program as constants.
        self._transitions = tf.nest.map_structure(
            lambda column: tf.Variable(column, trainable=False), transitions
        )
        self._batch_size = batch_size

    def iterate(self) -> None:
        count = self._transitions.reward.shape[0]
        rows = noise.integers(self.learner.seeds.next(), self._batch_size, count)
        self.tally.add_update(self.learner.train_step(control.take(self._transitions, rows)))
        self.count(1)


class StreamLoop(Loop):
    """Reads batches from a `tf.data.Dataset` of single transitions, in its order, over and over."""

    in_graph = False
    plays_episodes = False

    def __init__(self, learner: Learner, rows: tf.data.Dataset, batch_size: int) -> None:
        super().__init__(learner)
        options = tf.data.Options()
        # The autotuner's thread sleeps for seconds, and closing the iterator waits for it.
        options.autotune.enabled = False
        batches = rows.repeat().batch(batch_size, drop_remainder=True)
        self._batches = batches.prefetch(2).with_options(options)
        self._iterator = iter(self._batches)
        self._read = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._position = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._learn = accelerated(self._update, learner)

    @property
    def variables(self) -> list[tf.Variable]:
        return [*super().variables, self._position]

    def restart(self) -> None:
        """After a checkpoint is restored, read on to where its run had got."""
        while self._read < self._position:
            self._next_batch()

    def iterate(self) -> None:
        self._learn(from_logged(self.learner.spaces, self._next_batch()))

    def _next_batch(self) -> dict[str, tf.Tensor]:
        self._read.assign_add(1)
        return next(self._iterator)

    def _update(self, batch: Experience) -> None:
        self.tally.add_update(self.learner.train_step(batch))
        self._position.assign_add(1)
        self.count(1)
