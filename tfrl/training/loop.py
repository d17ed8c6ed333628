"""The loop under `fit`: collect, then `train_step`, over and over."""

import abc

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import Experience, Sequences, Transitions
from tfrl.errors import DivergedError
from tfrl.networks.critic import Critic
from tfrl.networks.network import Logs
from tfrl.runtime import control
from tfrl.runtime.buffer import within
from tfrl.training.learner import Learner, State
from tfrl.training.metrics import Metrics

Batch = Experience | Transitions | Sequences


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
        self.learner, self.execution, self.in_graph = learner, learner.execution, in_graph
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.metrics = Metrics()
        self.retrace()

    @abc.abstractmethod
    def iterate(self, *gathered: tf.Tensor) -> None:
        """`count` the steps taken, and learn."""

    def gather(self) -> list[np.ndarray | tf.Tensor]:
        return []

    @property
    def state(self) -> State:
        average = self.learner.weight_average
        of_average = within("weight_average", average.state) if average else {}
        return {"steps": self.steps, "metrics": self.metrics.sums} | of_average

    def restart(self) -> None:  # noqa: B027
        """Start afresh whatever `state` may not hold, such as a simulator's episodes."""

    def explain_gaps(self) -> None:  # noqa: B027
        """At an epoch's end, report whatever should have been logged and was never seen."""

    def close(self) -> None:  # noqa: B027
        """Release what the loop opened."""

    def retrace(self) -> None:
        """Forget the graph, after a change to what an iteration does."""
        self._may_hold = bool(self.learner.clock.is_held())
        self._call = self.execution.compile(
            self._iterate_until if self.in_graph else self._iterate_once
        )

    def count(self, steps: tf.Tensor | int) -> None:
        self._held = self.learner.clock.is_held() if self._may_hold else None
        for counter in (self.steps, self.learner.clock.steps):
            counter.assign_add(tf.cast(steps, tf.int64))
        self.metrics.add_iteration(steps)

    def update(self, batch: Batch) -> tf.Tensor | None:
        """One `train_step`. Returns each row's error, if it gives them."""
        logs = dict(self._learn(batch) if self._held is None else self._learn_if_free(batch))
        errors = logs.pop("errors", None)

        def record() -> None:
            self.learner.clock.updates.assign_add(1)
            self.metrics.add_update(logs)

        control.fused(record)
        return errors

    def update_normalizers(self, steps: Experience, reward_signal: tf.Tensor) -> None:
        """From a rollout, [T, N]."""
        parts = control.merge_leading_axes((steps.observation, reward_signal, steps.valid))
        observation, reward_signal, valid = parts
        seen = valid if self._held is None else valid & ~self._held
        self.learner.preprocessor.update(observation, seen)
        self.learner.scale_rewards.update(reward_signal, valid)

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
        if names := self.metrics.non_finite():
            raise DivergedError(f"{' and '.join(names)} stopped being finite at step {steps:,}.")
        return steps

    def _learn(self, batch: Batch) -> Logs:
        logs = self.learner.train_step(batch)
        self.learner.finish_update(batch)
        return logs

    def _learn_if_free(self, batch: Batch) -> Logs:
        """While a policy is held, whatever is not a critic's alone is put back after an update."""
        networks = self.learner.networks.values()
        weights = [w for each in networks if not isinstance(each, Critic) for w in each.weights]
        before = [tf.identity(weight.value) for weight in weights]
        logs = self._learn(batch)
        for weight, value in zip(weights, before, strict=True):
            weight.assign(tf.where(self._held, value, weight.value))
        return logs

    def _is_due(self, until: tf.Tensor | int) -> tf.Tensor:
        return (self.steps < until) | tf.equal(self.metrics.count("iterations"), 0)

    def _iterate_and_average(self, *gathered: tf.Tensor) -> None:
        before = tf.identity(self.steps)
        self.iterate(*gathered)
        if average := self.learner.weight_average:
            average.add(self.steps - before)

    def _iterate_once(self, *gathered: tf.Tensor) -> list[tf.Tensor]:
        self._iterate_and_average(*gathered)
        return [tf.stack([self.steps, tf.cast(self.metrics.is_finite(), tf.int64)])]

    def _iterate_until(self, until: tf.Tensor, most_iterations: tf.Tensor) -> list[tf.Tensor]:
        def wanted(done: tf.Tensor) -> tf.Tensor:
            return self._is_due(until) & (done < most_iterations) & self.metrics.is_finite()

        def iterate(done: tf.Tensor) -> list[tf.Tensor]:
            self._iterate_and_average()
            return [done + 1]

        return tf.while_loop(wanted, iterate, [tf.constant(0)], parallel_iterations=1)
