"""The loop under `fit`: collect, then `train_step`, many times in one call to the graph."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.errors import DivergedError
from tfrl.training.learner import Learner
from tfrl.training.tally import Tally


class Loop(abc.ABC):
    """Owns a run's progress, and whatever else only a resume checkpoint should hold."""

    # Whether an iteration is all TensorFlow ops, so that XLA can compile the whole loop.
    in_graph: bool = True
    plays_episodes: bool = True
    # About how many steps make a worthwhile batch for callbacks and the progress bar.
    steps_per_batch: int = 256
    # The most steps that one iteration takes.
    steps_per_iteration: int = 1

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.tally = Tally()
        self._run: Callable[[tf.Tensor, tf.Tensor], Any] = self._iterate_until
        if not learner.run_eagerly:
            jit_compile = learner.jit_compile and self.in_graph
            self._run = tf.function(self._run, jit_compile=jit_compile, autograph=False)

    @abc.abstractmethod
    def iterate(self) -> None:
        """Collect, learn, and `count` the steps taken."""

    @property
    def variables(self) -> list[tf.Variable]:
        return [self.steps, self.tally.sums]

    def restart(self) -> None:  # noqa: B027
        """Start afresh whatever `variables` do not hold, such as a simulator's episodes."""

    def take_over(self, earlier: "Loop") -> None:
        """Go on from the loop that ran before this one."""
        self.steps.assign(earlier.steps)

    def close(self) -> None:  # noqa: B027
        """Release what the loop opened."""

    def reporting_errors(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def count(self, steps: tf.Tensor | int) -> None:
        self.steps.assign_add(tf.cast(steps, tf.int64))
        self.tally.add(iterations=1, steps=steps)

    def run(self, until: int, most_iterations: int) -> int:
        """Iterate until `until` steps are done, and at least once an epoch. Returns the steps."""
        with self.reporting_errors():
            steps = int(self._run(tf.constant(until, tf.int64), tf.constant(most_iterations)))
        if names := self.tally.non_finite():
            raise DivergedError(f"{' and '.join(names)} stopped being finite at step {steps:,}.")
        return steps

    def _iterate_until(self, until: tf.Tensor, most_iterations: tf.Tensor) -> tf.Tensor:
        def wanted(done: tf.Tensor) -> tf.Tensor:
            due = (self.steps < until) | tf.equal(self.tally.count("iterations"), 0)
            return due & (done < most_iterations) & self.tally.is_finite()

        def iterate(done: tf.Tensor) -> list[tf.Tensor]:
            self.iterate()
            return [done + 1]

        tf.while_loop(wanted, iterate, [tf.constant(0)], parallel_iterations=1)
        return self.steps.read_value()
