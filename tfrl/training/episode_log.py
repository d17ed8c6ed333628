"""The training episodes that have ended, kept for callbacks that define `on_episodes_end`."""

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.batches.experience import EpisodeTotals
from tfrl.envs.info import InfoTracker
from tfrl.training.metrics import GraphInfoTracker

_OWN_COLUMNS = {"steps": np.int64, "return": np.float64, "length": np.int64}


class EpisodeLog:
    """The graph writes a row for each episode, and Python takes them between calls.

    Attributes:
        info: What `tracker` gave at each step of the present rollout, [T, N, metrics].
        most_iterations: How many rollouts are sure to fit between two calls of `fetch`.
    """

    def __init__(
        self,
        tracker: InfoTracker | GraphInfoTracker | None,
        rollout_shape: tf.TensorShape,
        most_iterations: int,
    ) -> None:
        self.tracker, self.most_iterations = tracker, most_iterations
        width = len(tracker.info_metrics) if tracker else 0
        self._spare_row = most_iterations * rollout_shape.num_elements()
        self.info, self._rows = (
            tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
            for shape in ([*rollout_shape, width], [self._spare_row + 1, len(_OWN_COLUMNS) + width])
        )
        self._count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._fetched: list[np.ndarray] = []

    def add(self, totals: EpisodeTotals, valid: tf.Tensor, steps_after: tf.Tensor) -> None:
        """Add the episodes that ended in a rollout, with which the loop reached `steps_after`."""
        valid, ended = (tf.reshape(tf.cast(each, tf.int64), [-1]) for each in (valid, totals.ended))
        steps = steps_after - tf.cumsum(valid, exclusive=True, reverse=True)
        own = (steps, totals.reward, totals.length)
        columns = [tf.reshape(tf.cast(each, tf.float64), [-1, 1]) for each in own]
        if self.tracker:
            columns.append(tf.reshape(self.info, [ended.shape[0], -1]))
        places = self._count + tf.cumsum(ended, exclusive=True)
        places = tf.where(ended > 0, places, tf.constant(self._spare_row, tf.int64))
        self._rows.scatter_nd_update(places[:, None], tf.concat(columns, axis=1))
        self._count.assign_add(tf.reduce_sum(ended))

    def fetch(self) -> None:
        """Make room for the graph's next call."""
        if count := int(self._count):
            self._fetched.append(self._rows[:count].numpy())
            self._count.assign(0)

    def take(self) -> pd.DataFrame | None:
        """The episodes since the last call, in the order in which they ended, if there are any."""
        self.fetch()
        if not self._fetched:
            return None
        own, info = np.split(np.concatenate(self._fetched), [len(_OWN_COLUMNS)], axis=1)
        self._fetched = []
        frame = pd.DataFrame(own, columns=list(_OWN_COLUMNS)).astype(_OWN_COLUMNS)
        return frame.assign(**self.tracker.columns(info)) if self.tracker else frame
