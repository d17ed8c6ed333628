"""What an agent keeps between `fit` calls but does not save: its loop and its replay."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.datasets.dataset import Dataset
from tfrl.envs.config import EnvConfig
from tfrl.envs.info import InfoMetrics
from tfrl.envs.making import Env, is_live
from tfrl.errors import InputError
from tfrl.migrations.agent_files import recover_clock
from tfrl.networks import backend
from tfrl.runtime.snapshots import Snapshot
from tfrl.training import edits, evaluation
from tfrl.training.checkpoints import Resume
from tfrl.training.epochs import EpochSchedule, Position
from tfrl.training.execution import Execution
from tfrl.training.fingerprint import fingerprint
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop
from tfrl.training.online import OnlineLoop, ReplayLoop
from tfrl.training.replays import Replays
from tfrl.training.scoring import Scorer
from tfrl.training.sources import Source, fit_normalizers, open_loop, steps_of
from tfrl.training.validation import Validation


class Trainer:
    """Keeps one loop for as long as nothing that it read has changed, so nothing is traced twice.

    `how` gives the built agent's `Execution`, and `policy` its greedy policy.
    """

    def __init__(
        self,
        learner: Learner,
        how: Callable[[], Execution],
        policy: Callable[[], evaluation.Policy],
    ) -> None:
        self._learner, self._how, self._policy = learner, how, policy
        self.replays, self.scorer = Replays(learner), Scorer(learner, self, how)
        self.loop: Loop | None = None
        self._filled_from: str | None = None
        # What the loop has open, or None once it is closed.
        self._source: Source | None = None
        self._source_seen: Snapshot | None = None
        self._agent_seen: list[object] = []
        self._graphs_are_stale = self._source_is_stale = False

    @property
    def steps(self) -> int:
        return int(self.loop.steps) if self.loop else 0

    def forget_graphs(self) -> None:
        """The loop is made anew before its next update."""
        self._graphs_are_stale = True
        self.scorer.forget()

    def loop_in(self, env: Env) -> OnlineLoop | None:
        """The loop, if it has `env` open."""
        source = self._source
        if not isinstance(self.loop, OnlineLoop) or source is None:
            return None
        if isinstance(env, EnvConfig) and isinstance(source, EnvConfig):
            return self.loop if edits.snapshot_of(env) == edits.snapshot_of(source) else None
        return self.loop if env is source else None

    def open(self, source: Source) -> Loop:
        """The loop that learns from `source`. Making it builds the agent, and shows any mistake."""
        backend.require_supported()
        if self._learner.clock.updates < 0:
            recover_clock(self._learner)
        if not isinstance(source, Dataset | tf.data.Dataset):
            source = self._learner.task.resolve(source, training=True)
        if self.loop and self._source is not None:
            self._notice_edits(source)
            if not (self._graphs_are_stale or self._source_is_stale):
                self._source = source
                if is_live(source):
                    self.loop.restart()
                return self.loop
        return self._reopen(source)

    def close(self) -> None:
        """Release the environments. The next `fit` opens its own."""
        self._source = None
        if self.loop:
            self.loop.close()

    def fill_replay(self, dataset: Dataset) -> None:
        self.replays.fill(steps := steps_of(self._learner, dataset))
        fit_normalizers(self._learner, steps)
        if self.loop and self.replays.log:
            self.loop.retrace()
        self._filled_from = fingerprint(dataset)

    @contextlib.contextmanager
    def fitting(
        self,
        source: Source,
        steps: int,
        epochs: range,
        validation: tuple[Env | None, int, int],
        callbacks: Sequence[keras.callbacks.Callback],
        info_metrics: InfoMetrics,
    ) -> Iterator[dict[str, Any]]:
        """Prepare one call, and yield the arguments for `keras.Model.fit`."""
        env, episodes, frequency = validation
        counts = {"steps": steps, "epochs": len(epochs)}
        counts |= {"validation_episodes": episodes, "validation_freq": frequency}
        for name, count in counts.items():
            if not isinstance(count, numbers.Real) or not count >= 1 or count % 1:
                raise InputError(f"`{name}` must be a whole number of at least 1, not {count!r}.")

        own: list[keras.callbacks.Callback] = []
        resumers = [callback for callback in callbacks if isinstance(callback, Resume)]
        with self._undone_on_refusal():
            loop = self._open_to_fit(source, env, info_metrics)
            if env is not None:
                env = self._learner.task.resolve(env)
                play = self.scorer.validator(self._policy, env, int(episodes), info_metrics)
                own.append(Validation(play, frequency, callbacks))
            position = Position(self.steps, epochs.start)
            for resumer in resumers:
                log = fingerprint(source) if isinstance(source, Dataset) else self._filled_from
                task = self._learner.task.fingerprint() if isinstance(loop, OnlineLoop) else None
                resumer.attach(loop, position, int(steps), log, task)
        if self._graphs_are_stale:
            # A checkpoint has brought back a setting. Its episodes must go on as they were.
            loop.retrace()
            self._graphs_are_stale = False
        self.schedule = EpochSchedule(loop, position, int(steps), epochs.stop)

        def follow_edits(within_epoch: bool) -> None:
            if reopened := self._follow_edits(within_epoch):
                for holder in (self.schedule, *resumers):
                    holder.loop = reopened

        explain = keras.callbacks.LambdaCallback(on_epoch_end=self._explain_gaps)
        settle = keras.callbacks.LambdaCallback(on_train_end=lambda _: self._remember())
        # An edit is followed before the checkpoint, so that a resumed run does not miss that.
        split = list(callbacks).index(resumers[0]) if resumers else len(callbacks)
        users = edits.around(callbacks[:split], self._remember, follow_edits)
        users += edits.around(callbacks[split:], self._remember, follow_edits)
        try:
            yield {
                "x": self.schedule.placeholder_data(),
                "initial_epoch": position.epoch,
                "epochs": self.schedule.epochs,
                "steps_per_epoch": self.schedule.batches,
                "shuffle": False,
                "callbacks": [explain, self.schedule, *own, settle, *users],
            }
        except BaseException:
            # An environment may have been left in the middle of a rollout.
            self._source_is_stale = True
            raise
        finally:
            for resumer in resumers:
                resumer.detach()

    def _open_to_fit(self, source: Source, validated: Env | None, metrics: InfoMetrics) -> Loop:
        """`open`, and make the agent's task that of this call."""
        learner, loop = self._learner, self.open(source)
        if isinstance(loop, ReplayLoop) and learner.config.dataset_share and not self.replays.log:
            raise InputError("`dataset_share` needs a dataset. Give one to fill_replay first.")
        if isinstance(loop, OnlineLoop):
            loop.track_info(metrics)
            self._record_task(loop)
        elif validated is not None:
            learner.task = self.scorer.task_in(learner.task.resolve(validated), metrics)
        elif len(metrics) > 1:
            raise InputError("`log_info` reads an environment's info, and a dataset has none.")
        loop.metrics.reset()
        return loop

    def _record_task(self, loop: OnlineLoop) -> None:
        task = self._learner.task.moved_to(self._source, loop.envs, loop.info_metrics)
        self._learner.task = dataclasses.replace(task, has_own_bounds=True)

    @contextlib.contextmanager
    def _undone_on_refusal(self) -> Iterator[None]:
        """Opening a source changes the agent's task, and draws a seed for the first episodes."""
        learner = self._learner
        task, seeds = learner.task, learner.seeds.get_weights() if learner.built else None
        try:
            yield
        except BaseException:
            learner.task = dataclasses.replace(task, spaces=learner.task.spaces)
            if seeds:
                learner.seeds.set_weights(seeds)
            raise

    def _reopen(self, source: Source) -> Loop:
        # First, since the old environment and the new may be one device.
        self.close()
        loop = open_loop(self._learner, source, self.replays, self._how)
        if self.loop:
            loop.steps.assign(self.loop.steps)
        self.loop, self._source, self._source_seen = loop, source, None
        self._graphs_are_stale = self._source_is_stale = False
        loop.restart()
        self._remember()
        return loop

    def _remember(self, within_epoch: bool = False) -> None:
        """Called after tfrl's own work, in which an environment may itself change what it reads."""
        if self._source_seen is None or isinstance(self.loop, OnlineLoop):
            self._source_seen = edits.snapshot_of(self._source)
        if not within_epoch:
            self._agent_seen = edits.traced_values(self._learner)

    def _notice_edits(self, source: Source | None, of_agent: bool = True) -> None:
        if source is not None and edits.snapshot_of(source) != self._source_seen:
            self._source_is_stale = True
        if of_agent and edits.traced_values(self._learner) != self._agent_seen:
            self.forget_graphs()

    def _follow_edits(self, within_epoch: bool) -> Loop | None:
        """A new loop that goes on with the epoch, if a callback has outdated the old one.

        Reopening cuts episodes short, so copies that Python steps wait for the epoch's end.
        """
        old, source = self.loop, self._source
        if old is None or source is None:
            return None
        is_online = isinstance(old, OnlineLoop)
        self._notice_edits(source if is_online or not within_epoch else None, not within_epoch)
        is_due = self._source_is_stale and (old.in_graph or not within_epoch)
        if not (is_due or self._graphs_are_stale):
            return None
        new = self._reopen(source)
        new.metrics.continue_from(old.metrics)
        if isinstance(new, OnlineLoop) and isinstance(old, OnlineLoop):
            new.track_info(old.info_metrics)
            self._record_task(new)
        return new

    def _explain_gaps(self, _: int, logs: dict[str, float]) -> None:
        if isinstance(self.loop, OnlineLoop):
            self.loop.explain_gaps(logs)
