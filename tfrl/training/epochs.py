"""Splits one `fit` call's steps into Keras's epochs and batches."""

import dataclasses
import math
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import DivergedError
from tfrl.training.env_attributes import EnvAttributes
from tfrl.training.loop import Loop
from tfrl.training.online import OnlineLoop

# Python cannot handle a signal during a call to the graph, so calls are kept about this short.
_SECONDS_PER_CALL = 0.25

EpochLogs = dict[str, float]


@dataclasses.dataclass
class Position:
    """Where a `fit` call is: the loop's steps when it began, and the epochs it has finished."""

    origin: int
    epoch: int


def check_finite(model: keras.Model, step: int) -> None:
    for layer in model.layers:
        if not all(np.isfinite(weight.numpy()).all() for weight in layer.weights):
            raise DivergedError(f"A weight of {layer.name} is not finite at step {step:,}.")


class EpochSchedule(keras.callbacks.Callback):
    """Provides the agent's `train_function`. As the first callback, it also closes each epoch.

    Results do not depend on how iterations are grouped into calls and batches.
    """

    def __init__(
        self, loop: Loop, position: Position, steps: int, epochs: int, env_attributes: EnvAttributes
    ) -> None:
        super().__init__()
        self.loop, self.position, self._env_attributes = loop, position, env_attributes
        self.end = position.origin + steps
        unfinished = int(loop.steps) < self.end or loop.metrics.count("iterations") > 0
        self.epochs = max(epochs, position.epoch + 1) if unfinished else position.epoch
        worthwhile = max(loop.steps_per_batch, loop.steps_per_iteration)
        epoch_steps = steps / max(epochs - position.epoch, 1)
        self.batches = math.ceil(epoch_steps / worthwhile)
        self._iterations_per_call = 1
        self._clock_at_start = int(loop.learner.clock.steps)
        networks = loop.learner.networks.items()
        self._measured = {name: each for name, each in networks if each.compiled_by_user}

    def fit_arguments(self) -> dict[str, Any]:
        """For `keras.Model.fit`. Its data is only something to iterate over."""
        options = tf.data.Options()
        # The autotuner's thread sleeps for seconds, and `fit` would wait for it at the end.
        options.autotune.enabled = False
        return {
            "x": tf.data.Dataset.from_tensors([0]).repeat().with_options(options),
            "initial_epoch": self.position.epoch,
            "epochs": self.epochs,
            "steps_per_epoch": self.batches,
            "shuffle": False,
        }

    def on_epoch_begin(self, epoch: int, logs: EpochLogs | None = None) -> None:
        if epoch > self.position.epoch:
            self._skip_to(epoch)
        if average := self.loop.learner.weight_average:
            average.swap_out()
        # A resumed run may start in the middle of an epoch.
        self._epoch_start = int(self.loop.steps) - int(self.loop.metrics.count("steps"))
        self._epoch_steps = math.ceil((self.end - self._epoch_start) / (self.epochs - epoch))
        self._batch = 0
        for network in self._measured.values():
            network.reset_metrics()

    def train_function(self, _: object) -> EpochLogs:
        self.model.optimizer.synchronize()
        if self._env_attributes.has_schedules and isinstance(loop := self.loop, OnlineLoop):
            # By where the batch was to begin, which a run that resumes inside it finds again.
            late = int(loop.steps) - self._end_of_batch()
            self._env_attributes.follow_schedules(loop, int(loop.learner.clock.steps) - late)
        self._batch += 1
        target = self._end_of_batch()
        while True:
            started = time.perf_counter()
            steps = self.loop.run(target, self._iterations_per_call)
            if steps >= target or self.model.stop_training:
                logs = self.loop.metrics.logs(self.loop.plays_episodes)
                return {"steps": steps, **self._users_metrics(), **logs}
            speed_up = min(_SECONDS_PER_CALL / (time.perf_counter() - started), 16)
            self._iterations_per_call = math.ceil(self._iterations_per_call * speed_up)

    def on_epoch_end(self, epoch: int, logs: EpochLogs | None = None) -> None:
        self.loop.explain_gaps()
        check_finite(self.model, int(self.loop.steps))
        if average := self.loop.learner.weight_average:
            average.swap_in()
        self.loop.metrics.reset()
        self.position.epoch = epoch + 1

    def _end_of_batch(self) -> int:
        return self._epoch_start + math.ceil(self._epoch_steps * self._batch / self.batches)

    def _skip_to(self, epoch: int) -> None:
        """BackupAndRestore has loaded the agent from the end of an earlier epoch."""
        share = (self.epochs - epoch) / (self.epochs - self.position.epoch)
        left = math.ceil((self.end - int(self.loop.steps)) * share)
        self.loop.steps.assign_add(int(self.loop.learner.clock.steps) - self._clock_at_start)
        self.end = int(self.loop.steps) + left
        self.loop.retrace()

    def _users_metrics(self) -> EpochLogs:
        return {
            f"{name}_{metric}": float(value)
            for name, network in self._measured.items()
            for metric, value in network.get_metrics_result().items()
            if metric not in ("loss", "kl")
        }
