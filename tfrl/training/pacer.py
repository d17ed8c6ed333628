"""Splits one `fit` call's steps into Keras's epochs and batches."""

import dataclasses
import math
import time
from typing import Any

import keras
import tensorflow as tf

from tfrl.training.loop import Loop

# Python cannot handle a signal during a call to the graph, so calls are kept about this short.
_SECONDS_PER_CALL = 0.25


@dataclasses.dataclass
class Position:
    """Where a `fit` call is: the loop's steps when it began, and the epochs it has finished."""

    origin: int
    epoch: int


class Pacer(keras.callbacks.Callback):
    """Provides the agent's `train_function`. As the first callback, it also closes each epoch.

    Results do not depend on how iterations are grouped into calls and batches.
    """

    def __init__(self, loop: Loop, position: Position, steps: int, epochs: int) -> None:
        super().__init__()
        self.loop, self.position = loop, position
        self.end = position.origin + steps
        unfinished = int(loop.steps) < self.end or loop.tally.count("iterations") > 0
        self.epochs = max(epochs, position.epoch + 1) if unfinished else position.epoch
        worthwhile = max(loop.steps_per_batch, loop.steps_per_iteration)
        epoch_steps = steps / max(epochs - position.epoch, 1)
        self.batches = math.ceil(epoch_steps / worthwhile)
        self._iterations_per_call = 1

    def placeholder_data(self) -> tf.data.Dataset:
        """Something for Keras to iterate over. The loop makes its own batches."""
        options = tf.data.Options()
        # The autotuner's thread sleeps for seconds, and `fit` would wait for it at the end.
        options.autotune.enabled = False
        return tf.data.Dataset.from_tensors([0]).repeat().with_options(options)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # A resumed run may start in the middle of an epoch.
        self._epoch_start = int(self.loop.steps) - int(self.loop.tally.count("steps"))
        self._epoch_steps = math.ceil((self.end - self._epoch_start) / (self.epochs - epoch))
        self._batch = 0

    def train_function(self, _: Any) -> dict[str, float]:
        self._batch += 1
        target = self._epoch_start + math.ceil(self._epoch_steps * self._batch / self.batches)
        while True:
            started = time.perf_counter()
            steps = self.loop.run(target, self._iterations_per_call)
            if steps >= target or self.model.stop_training:
                return {"steps": steps, **self.loop.tally.logs(self.loop.plays_episodes)}
            speed_up = min(_SECONDS_PER_CALL / (time.perf_counter() - started), 16)
            self._iterations_per_call = math.ceil(self._iterations_per_call * speed_up)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.check_finite()
        self.loop.tally.reset()
        self.position.epoch = epoch + 1
