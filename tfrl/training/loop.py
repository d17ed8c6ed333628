"""The loop under `fit`: collect, then `train_step`, over and over."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import DivergedError
from tfrl.training.learner import Learner, compiled
from tfrl.training.tally import Tally


class Loop(abc.ABC):
    """Owns a run's progress, and whatever else only a resume checkpoint should hold.

    If `in_graph`, many iterations are one call to the graph. Otherwise Python must `gather`
    something for each iteration, which is then a call of its own.
    """

    plays_episodes: bool = True
    # About how many steps make a worthwhile batch for callbacks and the progress bar.
    steps_per_batch: int = 256
    # The most steps that one iteration takes.
    steps_per_iteration: int = 1

    def __init__(self, learner: Learner, in_graph: bool) -> None:
        self.learner, self.in_graph = learner, in_graph
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.tally = Tally()
        self._call = compiled(self._iterate_until if in_graph else self._iterate_once, learner)

    @abc.abstractmethod
    def iterate(self, *gathered: tf.Tensor) -> None:
        """Learn, and `count` the steps taken."""

    def gather(self) -> list[Any]:
        return []

    @property
    def variables(self) -> list[tf.Variable]:
        return [self.steps, self.tally.sums]

    def restart(self) -> None:  # noqa: B027
        """Start afresh whatever `variables` may not hold, such as a simulator's episodes."""

    def close(self) -> None:  # noqa: B027
        """Release what the loop opened."""

    def count(self, steps: tf.Tensor | int) -> None:
        self.steps.assign_add(tf.cast(steps, tf.int64))
        self.tally.add(iterations=1, steps=steps)

    def run(self, until: int, most_iterations: int) -> int:
        """Iterate until `until` steps are done, and at least once an epoch. Returns the steps."""
        if self.in_graph:
            self._call(np.array(until, np.int64), np.array(most_iterations, np.int32))
        elif self._is_due(until):
            for _ in range(most_iterations):
                steps, finite = self._call(*self.gather())[0]
                if steps >= until or not finite:
                    break
        steps = int(self.steps)
        if names := self.tally.non_finite():
            raise DivergedError(f"{' and '.join(names)} stopped being finite at step {steps:,}.")
        return steps

    def _is_due(self, until: tf.Tensor | int) -> tf.Tensor:
        return (self.steps < until) | tf.equal(self.tally.count("iterations"), 0)

    def _iterate_once(self, *gathered: tf.Tensor) -> list[tf.Tensor]:
        self.iterate(*gathered)
        return [tf.stack([self.steps, tf.cast(self.tally.is_finite(), tf.int64)])]

    def _iterate_until(self, until: tf.Tensor, most_iterations: tf.Tensor) -> list[tf.Tensor]:
        def wanted(done: tf.Tensor) -> tf.Tensor:
            return self._is_due(until) & (done < most_iterations) & self.tally.is_finite()

        def iterate(done: tf.Tensor) -> list[tf.Tensor]:
            self.iterate()
            return [done + 1]

        return tf.while_loop(wanted, iterate, [tf.constant(0)], parallel_iterations=1)
