"""Loops that act in an environment."""

import abc
import dataclasses
import warnings

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import Experience, bytes_of, experience_specs, require_memory
from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.compiled.twins import twin_in
from tfrl.envs.goals import ACHIEVED, DESIRED, Goals
from tfrl.envs.info import SUCCESS, InfoMetrics, InfoTracker
from tfrl.envs.python.bridge import Bridge
from tfrl.errors import InputError
from tfrl.networks.network import Logs
from tfrl.replay.hindsight import with_achieved_goals
from tfrl.runtime import control
from tfrl.runtime.buffer import within
from tfrl.training.collectors import BridgeCollector, GraphCollector
from tfrl.training.episode_log import EpisodeLog
from tfrl.training.execution import Execution
from tfrl.training.learner import Learner, State
from tfrl.training.loop import Batch, Loop
from tfrl.training.metrics import EpisodeTracker
from tfrl.training.replays import Replays
from tfrl.training.self_play import SelfPlay

_ROWS_CHECKED_AT_ONCE = 4096


class OnlineLoop(Loop):
    """A rollout has `steps` of each environment, or ends when each has played `quota` episodes."""

    # Only a loop in which the agent plays itself has this.
    self_play: SelfPlay | None = None

    def __init__(
        self, learner: Learner, envs: Simulator | Bridge, steps: int, quota: int | None = None
    ) -> None:
        super().__init__(learner, in_graph=isinstance(envs, Simulator))
        self.envs, self._quota = envs, quota
        if envs.spaces.masked and not learner.spaces.given.masked:
            # No weight depends on the mask, so an agent that was built without one can take it on.
            observed = envs.spaces.mask_observed
            learner.spaces = dataclasses.replace(
                learner.spaces, masked=True, mask_observed=observed
            )
        self._rollout_shape = tf.TensorShape([steps, envs.num_envs])
        self.steps_per_iteration = rows = steps * envs.num_envs
        size = bytes_of(experience_specs(learner.spaces, rows))
        require_memory(f"A rollout of {rows:,} steps", size, "Lower `num_envs` or its length.")
        self.collector = (
            GraphCollector(learner, envs, steps, quota)
            if isinstance(envs, Simulator)
            else BridgeCollector(learner, envs, steps, quota)
        )
        self.tracker = EpisodeTracker(envs.num_envs, learner.clock, learner.batch_spec().info)
        self._has_set_attributes = False
        self._faults: list[str] = []
        self._first_fault = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.info_metrics: InfoMetrics = ()
        self.track_info((SUCCESS,))

    def track_info(self, info_metrics: InfoMetrics) -> None:
        """Choose the keys of `info` to log."""
        if info_metrics == self.info_metrics:
            return
        self.collector.track_info(info_metrics)
        self.metrics.info, self.info_metrics = self.collector.info, info_metrics
        if self.in_graph:
            self.retrace()
        if self.tracker.so_far.numpy().any():
            self.restart()

    def log_episodes(self, wanted: bool) -> None:
        """Start an empty log of the episodes that end, or keep none. It follows `track_info`."""
        collector, log = self.collector, self.collector.episode_log
        if wanted and log and log.tracker is collector.info:
            log.take()
        elif wanted:
            rollouts = 2 * (self.steps_per_batch // self.steps_per_iteration + 1)
            shape = self._rollout_shape
            collector.episode_log = EpisodeLog(collector.info, shape, rollouts)
        else:
            collector.episode_log = None
        if collector.episode_log is not log:
            self.retrace()

    @property
    def has_twin(self) -> bool:
        return isinstance(self.envs, Simulator) and twin_in(self.envs.env) is not None

    def set_env_attr(self, name: str, value: object) -> None:
        self._has_set_attributes = True
        if isinstance(self.envs, Bridge):
            self.envs.set_attr(name, value)
        elif self.envs.set_attr(name, value):
            self.retrace()

    def explain_gaps(self) -> None:
        if isinstance(self.collector, BridgeCollector):
            self.collector.require_info()
        if isinstance(self.metrics.info, InfoTracker):
            self.metrics.info.warn_of_missing_keys()
        if not self.metrics.count("episodes") and not self.envs.time_limit:
            warnings.warn(
                "No episode ended in a whole epoch, so its return is NaN. The environment declares "
                "no time limit: if an episode can go on for ever, give it `max_episode_steps`.",
                stacklevel=1,
            )

    def run(self, until: int, most_iterations: int) -> int:
        if log := self.collector.episode_log:
            log.fetch()
            most_iterations = min(most_iterations, log.most_iterations)
        try:
            return super().run(until, most_iterations)
        finally:
            if self._faults and (number := int(self._first_fault)):
                raise InputError(f"The environment gave {self._faults[number - 1]}.")

    @abc.abstractmethod
    def learn(self, rollout: Experience, discounted_returns: tf.Tensor) -> None:
        """Learn from a rollout, [T, N], whose steps are already counted."""

    @property
    def state(self) -> State:
        episodes = {"episodes": self.tracker.so_far}
        opponents = within("self_play", self.self_play.state) if self.self_play else {}
        return super().state | episodes | within("collector", self.collector.state) | opponents

    def gather(self) -> list[np.ndarray]:
        return self.collector.gather()

    def iterate(self, *gathered: tf.Tensor) -> None:
        rollout = self.collector.rollout(gathered)
        if self._quota:
            rollout = _first_episodes(rollout, self._quota)
        self.count(_steps_in(rollout))
        totals, discounted_returns = control.fused(
            lambda: self.tracker.record(rollout, self.metrics)
        )
        self.learner.observe_episodes(totals)
        if log := self.collector.episode_log:
            control.fused(lambda: log.add(totals, rollout.valid, self.steps))
        if isinstance(self.envs, Simulator):
            self._note_faults(self._faults_in(self.envs, rollout))
        elif self.envs.replaces_workers:
            # After the episodes are counted, so that a cut one is not logged as a whole one.
            rollout = _cut_before_losses(rollout)
        self.learn(rollout, discounted_returns)
        if self.self_play:
            self.self_play.pool.follow(_steps_in(rollout))

    def restart(self) -> None:
        self.collector.restart()
        self.tracker.reset()

    def close(self) -> None:
        if isinstance(self.envs, Bridge):
            self.envs.close()

    def _faults_in(self, simulator: Simulator, rollout: Experience) -> dict[str, tf.Tensor]:
        return simulator.faults(rollout.observation)

    def _note_faults(self, faults: dict[str, tf.Tensor]) -> None:
        """A compiled graph cannot raise, so it keeps the first fault's number for `run`."""
        self._faults = list(faults)
        for number, occurred in enumerate(faults.values(), 1):
            first = tf.reduce_any(occurred) & tf.equal(self._first_fault, 0)
            self._first_fault.assign_add(number * tf.cast(first, tf.int64))


def _cut_before_losses(rollout: Experience) -> Experience:
    """Truncate at the last step that a lost worker did take."""
    lost = rollout.truncated & ~rollout.valid
    return rollout._replace(
        truncated=rollout.truncated | tf.concat([lost[1:], lost[:1] & False], 0)
    )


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
        signal, valid = control.merge_leading_axes((discounted_returns, rollout.valid))
        control.fused(lambda: self.learner.scale_rewards.prime(signal, valid))
        self.update(rollout)
        # Afterwards, so that the update sees the states that the policy acted on.
        control.fused(lambda: self.update_normalizers(rollout, discounted_returns))


class ReplayLoop(OnlineLoop):
    """Stores each rollout, and learns from batches that are drawn from the replay."""

    def __init__(self, learner: Learner, envs: Simulator | Bridge, replays: Replays) -> None:
        stored = [each.storage for each in (replays.replay, replays.log) if each]
        spaces = learner.spaces
        if stored and envs.spaces.given.masked and not spaces.masked:
            raise InputError(
                "The environment gives action masks, but the steps in the agent's replay have "
                "none. Call build(env) before the replay is filled, with masked steps."
            )
        super().__init__(learner, envs, learner.config.rollout_steps)
        if stored and spaces.masked:
            learner.spaces = spaces  # It keeps the kind of mask that the stored steps have.
        for storage in stored:
            storage.spaces = learner.spaces  # They may have just taken on an observed mask.
        self.replays, self.replay = replays, replays.open(envs)
        if self.in_graph and learner.config.updates_per_step < 1:
            # Compiled steps cost so little that callbacks are paced by the updates.
            self.steps_per_batch = round(self.steps_per_batch / learner.config.updates_per_step)
        self._reward_sums = tf.Variable(tf.zeros([envs.num_envs]), trainable=False)
        self._goals: Goals | None = None
        self._checked_contents: object = None
        self._fuses_updates = False
        if self.replay.hindsight:
            self._goals = Goals(envs.find, learner.spaces, self.in_graph)
            specs = self.collector.specs
            self._places = tf.nest.pack_sequence_as(specs, range(len(tf.nest.flatten(specs))))
        if self._goals and self.execution.xla and not self.in_graph:
            # XLA cannot call the environment's `compute_reward`, so it compiles all around it.
            self.execution, self._fuses_updates = Execution(fusing=True), True
            self.retrace()

    @property
    def state(self) -> State:
        sums = {"reward_sums": self._reward_sums} if self.learner.largest_return else {}
        return super().state | self.replays.state | sums

    def restart(self) -> None:
        super().restart()
        self.replay.storage.end_episodes()

    def gather(self) -> list[np.ndarray]:
        columns = super().gather()
        if isinstance(self.envs, Bridge) and self.envs.replaces_workers:
            rollout = self.collector.rollout(columns)
            if (rollout.truncated[0] & ~rollout.valid[0]).any():
                # The lost worker's last step is already stored.
                self.replay.storage.end_episodes()
        if self._goals:
            self._goals.check(self._real_steps(columns), "The environment gave")
        return columns

    def run(self, until: int, most_iterations: int) -> int:
        if self._goals and self._checked_contents != self._contents():
            self._check_stored_goals(self._goals)
        steps, storage = super().run(until, most_iterations), self.replay.storage
        self._checked_contents = self._goals and self._contents()
        if storage.pools:
            room = np.minimum(storage.written(), storage.lane_size).sum()
            if np.sum(storage.written() - storage.oldest()) < room / 2:
                warnings.warn(
                    "The replay holds under half of `replay_capacity` steps, since its images "
                    "share few frames, as in very short episodes. Raise it to hold more.",
                    stacklevel=1,
                )
        return steps

    def learn(self, rollout: Experience, discounted_returns: tf.Tensor) -> None:
        def store() -> tf.Tensor:
            before = self._updates_owed()
            self.replay.add(rollout)
            self.update_normalizers(rollout, rollout.reward)
            if largest := self.learner.largest_return:
                limiter = self.learner.cost_limiter
                learned = limiter.charge(rollout) if limiter else rollout
                self._reward_sums.assign(largest.follow(learned, self._reward_sums))
            if self._goals:
                self.update_normalizers(with_achieved_goals(rollout), rollout.reward)
            return tf.cast(self._updates_owed() - before, tf.int32)

        def update(_: tf.Tensor) -> None:
            batch = self.replays.sample(self._goals)
            errors = self.update(batch)
            if self.replay.priorities:
                control.fused(lambda: self.replays.report(batch, errors))

        control.repeat(control.fused(store), update)

    def _faults_in(self, simulator: Simulator, rollout: Experience) -> dict[str, tf.Tensor]:
        of_goals = self._goals.faults(control.merge_leading_axes(rollout)) if self._goals else {}
        return super()._faults_in(simulator, rollout) | of_goals

    def _real_steps(self, columns: list[np.ndarray]) -> Experience:
        """What `Goals` reads of a rollout's valid steps. `tf.nest` would be slow for each one."""
        at = self._places

        def take(place: int) -> np.ndarray:
            return columns[place][columns[at.valid]]

        seen, reached = (
            {name: take(places[name]) for name in (ACHIEVED, DESIRED)}
            for places in (at.observation, at.next_observation)
        )
        flags = take(at.terminated), take(at.truncated)
        return Experience(seen, (), take(at.reward), *flags, reached, take(at.valid))

    def _contents(self) -> object:
        """What changes when steps come from a log or a checkpoint, and not from this loop."""
        return self.replay.refills, int(self.replay.written()), self.replays.log

    def _check_stored_goals(self, goals: Goals) -> None:
        if self._has_set_attributes:  # A curriculum may have changed the rewards since.
            return
        for replay in filter(None, (self.replay, self.replays.log)):
            rows = replay.storage.held_rows()
            for first in range(0, len(rows), _ROWS_CHECKED_AT_ONCE):
                steps = replay.storage.read(tf.constant(rows[first:][:_ROWS_CHECKED_AT_ONCE]))
                goals.check(tf.nest.map_structure(np.asarray, steps), "The replay holds")

    def _learn(self, batch: Batch) -> Logs:
        learn = super()._learn
        return control.fused(lambda: learn(batch)) if self._fuses_updates else learn(batch)

    def _updates_owed(self) -> tf.Tensor:
        config = self.learner.config
        past_warmup = tf.maximum(self.replays.written() - config.warmup_steps, 0)
        return tf.floor(tf.cast(past_warmup, tf.float64) * config.updates_per_step)
