"""Loops that act in an environment."""

import abc
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.data.experience import Experience, experience_specs, require_memory
from tfrl.data.replay import Replay
from tfrl.envs.bridge import Bridge
from tfrl.envs.simulator import Simulator
from tfrl.ops import control
from tfrl.training.collectors import BridgeCollector, Extent, GraphCollector
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop
from tfrl.training.tally import EpisodeTracker


class OnlineLoop(Loop):
    def __init__(
        self, learner: Learner, envs: Simulator | Bridge, gamma: float, extent: Extent
    ) -> None:
        super().__init__(learner, in_graph=isinstance(envs, Simulator))
        self.envs, self.extent = envs, extent
        self.steps_per_iteration = rows = extent.steps * envs.num_envs
        specs = experience_specs(learner.spaces, rows)
        require_memory(f"A rollout of {rows:,} steps", specs, "num_envs or its length")
        self.collector: Any = (
            GraphCollector(learner, envs, extent)
            if isinstance(envs, Simulator)
            else BridgeCollector(learner, envs, extent)
        )
        self.tracker = EpisodeTracker(envs.num_envs, gamma)

    @abc.abstractmethod
    def learn(self, rollout: Experience, discounted_returns: tf.Tensor) -> None:
        """Learn from a rollout, [T, N], whose steps are already counted."""

    @property
    def variables(self) -> list[tf.Variable]:
        return [*super().variables, self.tracker.so_far, *self.collector.variables]

    def gather(self) -> list[Any]:
        return self.collector.collect()

    def iterate(self, *gathered: tf.Tensor) -> None:
        rollout = self.collector.collect() if self.in_graph else self.collector.assemble(gathered)
        if self.extent.episodes:
            rollout = _first_episodes(rollout, self.extent.episodes)
        self.count(_steps_in(rollout))
        self.learn(rollout, self.tracker.record(rollout, self.tally))

    def restart(self) -> None:
        self.collector.restart()
        self.tracker.reset()

    def close(self) -> None:
        if isinstance(self.envs, Bridge):
            self.envs.close()

    def _update_statistics(self, rollout: Experience, reward_signal: tf.Tensor) -> None:
        parts = (rollout.observation, reward_signal, rollout.valid)
        self.learner.update_statistics(*control.merge_leading_axes(parts))


def _steps_in(rollout: Experience) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(rollout.valid, tf.int32))


def _first_episodes(rollout: Experience, count: int) -> Experience:
    """Mask all but each environment's first `count` episodes. The last row cuts any that go on."""
    finished = tf.cumsum(tf.cast(rollout.ended, tf.int32), exclusive=True)
    steps = rollout.valid.shape[0]
    last_row = tf.equal(tf.range(steps), steps - 1)[:, None]
    return rollout._replace(
        valid=rollout.valid & (finished < count), truncated=rollout.truncated | last_row
    )


class OnPolicyLoop(OnlineLoop):
    """Learns from each rollout once, and drops it."""

    steps_per_batch = 8192

    def learn(self, rollout: Experience, discounted_returns: tf.Tensor) -> None:
        # A critic first fitted to raw returns would mislead the actor for many updates.
        self.learner.prime_reward_scale(
            *control.merge_leading_axes((discounted_returns, rollout.valid))
        )
        self.tally.add_update(self.learner.train_step(rollout))
        # Afterwards, so that the update sees the states that the policy acted on.
        self._update_statistics(rollout, discounted_returns)


class ReplayLoop(OnlineLoop):
    """Stores each rollout, and learns from what `sample` draws out of the replay."""

    def __init__(
        self,
        learner: Learner,
        envs: Simulator | Bridge,
        replay: Replay,
        sample: Callable[[Replay], Any],
        *,
        rollout_steps: int,
        warmup_steps: int,
        updates_per_step: float,
    ) -> None:
        super().__init__(learner, envs, 0.0, Extent(rollout_steps))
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
