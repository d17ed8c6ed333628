"""Loops that act in an environment."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.data.experience import Experience
from tfrl.data.replay import Replay
from tfrl.ops import control
from tfrl.training.collector import Collector
from tfrl.training.learner import Learner, accelerated
from tfrl.training.loop import Loop
from tfrl.training.simulators import Simulator
from tfrl.training.tally import EpisodeTracker


class OnlineLoop(Loop):
    """Collects `rollout_steps` of every environment, or `episodes` that are at most that long."""

    def __init__(
        self,
        learner: Learner,
        simulator: Simulator,
        gamma: float,
        rollout_steps: int,
        episodes: int | None = None,
    ) -> None:
        self.in_graph = simulator.in_graph
        super().__init__(learner)
        self.simulator = simulator
        self.collector = Collector(learner, simulator)
        self.tracker = EpisodeTracker(simulator.num_envs, gamma)
        self.steps_per_iteration = rollout_steps * max(simulator.num_envs, episodes or 0)
        self._rollout_steps, self._episodes = rollout_steps, episodes
        self._digest = self._record if self.in_graph else accelerated(self._record, learner)

    @abc.abstractmethod
    def learn(self, rollout: Experience, discounted_returns: tf.Tensor) -> None:
        """Learn from a rollout, [T, N], whose steps are already counted."""

    @property
    def variables(self) -> list[tf.Variable]:
        return [*super().variables, self.tracker.so_far, *self.collector.variables]

    def iterate(self) -> None:
        if self._episodes:
            self._digest(self.collector.episodes(self._episodes, self._rollout_steps))
        else:
            self._digest(self.collector.rollout(self._rollout_steps))

    def restart(self) -> None:
        self.collector.restart(self.learner.seeds.next())
        self.tracker.reset()

    def close(self) -> None:
        self.simulator.close()

    def reporting_errors(self) -> contextlib.AbstractContextManager[None]:
        return self.simulator.reporting_errors()

    def _record(self, rollout: Experience) -> None:
        self.count(_steps_in(rollout))
        self.learn(rollout, self.tracker.record(rollout, self.tally))

    def _update_statistics(self, rollout: Experience, reward_signal: tf.Tensor) -> None:
        parts = (rollout.observation, reward_signal, rollout.valid)
        self.learner.update_statistics(*control.merge_leading_axes(parts))


def _steps_in(rollout: Experience) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(rollout.valid, tf.int32))


class OnPolicyLoop(OnlineLoop):
    """Learns from each rollout once, and drops it."""

    steps_per_batch = 8192

    def learn(self, rollout: Experience, discounted_returns: tf.Tensor) -> None:
        self.tally.add_update(self.learner.train_step(rollout))
        # Afterwards, so that the update sees the states that the policy acted on.
        self._update_statistics(rollout, discounted_returns)


class ReplayLoop(OnlineLoop):
    """Stores each rollout, and learns from what `sample` draws out of the replay."""

    def __init__(
        self,
        learner: Learner,
        simulator: Simulator,
        replay: Replay,
        sample: Callable[[Replay], Any],
        *,
        rollout_steps: int,
        warmup_steps: int,
        updates_per_step: float,
    ) -> None:
        super().__init__(learner, simulator, 0.0, rollout_steps)
        self.replay, self._sample = replay, sample
        self._warmup_steps, self._updates_per_step = warmup_steps, updates_per_step

    @property
    def variables(self) -> list[tf.Variable]:
        return [*super().variables, *self.replay.variables]

    def restart(self) -> None:
        super().restart()
        self.replay.end_episodes()

    def learn(self, rollout: Experience, discounted_returns: tf.Tensor) -> None:
        self.replay.add(rollout)
        self._update_statistics(rollout, rollout.reward)
        written = tf.cast(self.replay.written(), tf.float64)
        before = written - tf.cast(_steps_in(rollout), tf.float64)
        control.repeat(
            self._updates_owed(written) - self._updates_owed(before),
            lambda _: self.tally.add_update(self.learner.train_step(self._sample(self.replay))),
        )

    def _updates_owed(self, steps: tf.Tensor) -> tf.Tensor:
        past_warmup = tf.maximum(steps - self._warmup_steps, 0.0)
        return tf.cast(past_warmup * self._updates_per_step, tf.int32)
