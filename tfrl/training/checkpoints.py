"""Checkpoints that hold a whole run, so that it can go on after the process has died."""

import contextlib
import os
import re
import time
import warnings
import weakref
from pathlib import Path
from typing import Any, NamedTuple, cast

import keras

from tfrl.errors import InputError, Interrupted, WriteError
from tfrl.runtime import files, json_text, signals
from tfrl.training import checkpoint_file
from tfrl.training.checkpoint_file import Call, Checkpoint, DamagedError
from tfrl.training.clock import Clock
from tfrl.training.epochs import EpochLogs, Position, check_finite
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop
from tfrl.training.online import OnlineLoop
from tfrl.training.trainer import Trainer


class _Departure(NamedTuple):
    """How an agent last left a call with a `Resume`, perhaps on an error."""

    place: tuple[Path, int]
    call: Call
    # The settings and the environment's attributes, which callbacks may have changed in the call.
    in_force: tuple[dict[str, Any], dict[str, Any]]


_DEPARTURES: weakref.WeakKeyDictionary[Clock, _Departure] = weakref.WeakKeyDictionary()


class Resume(keras.callbacks.Callback):
    """Saves a run as it goes, and picks it up when the same `fit` call is made again.

    A checkpoint holds the weights, optimizers, normalisers, replay, random state and counters, and
    whatever `configure` and `set_env_attr` have changed.

    During `fit`, Ctrl-C and SIGTERM save one and raise `Interrupted`, a `KeyboardInterrupt`.
    A second signal raises `KeyboardInterrupt` at once, and the last checkpoint stays whole.
    Put it last among the callbacks, so that a checkpoint comes after their work on the epoch.

    A later `fit` of the same agent may use the same directory, and trains on. The last checkpoint
    of each earlier call is kept, so that a script which is run again passes through each of them.

    Args:
        directory: Where the checkpoints go. Use one for each agent.
        interval: Steps between checkpoints. By default there is one after each epoch.
        keep: How many of the present call's newest to keep.
    """

    def __init__(
        self, directory: str | os.PathLike[str], interval: int | None = None, keep: int = 3
    ) -> None:
        super().__init__()
        if keep < 1 or (interval is not None and interval < 1):
            raise InputError(
                f"`keep` and `interval` must be at least 1, not {keep} and {interval}."
            )
        self.directory, self.interval, self.keep = Path(directory), interval, keep
        self._listening = contextlib.ExitStack()

    def keep_defaults(self, learner: Learner) -> None:
        """Give an agent that is not yet built the defaults that its run began with.

        So a program resumes after an upgrade that has changed them.
        """
        earlier = [*self._finished_paths(), *reversed(self._paths())]
        for path in [] if learner.built else earlier:
            with contextlib.suppress(DamagedError):
                found = Checkpoint.read(path, verify=False)
                if found.description.get("algorithm") in (None, type(learner).__name__):
                    learner.take_defaults(found.defaults(learner.config_class))
                return

    def attach(
        self,
        trainer: Trainer,
        position: Position,
        steps: int,
        log: str | None,
        task: dict[str, Any] | None,
    ) -> None:
        """Restore this call's newest whole checkpoint, if it has any. `fit` calls this first."""
        self._trainer, self._position = trainer, position
        self._signal, self._in_batch, self._leaving = 0, False, False
        start = int(trainer.learner.clock.steps)
        origin, given = trainer.origin(), trainer.learner.given_settings
        self._call = Call(start, steps, *self._in_force(), log, task, origin, given)
        if (finished := self._finished_path(start)).exists():
            self._pass_through(finished)
        elif newest := self.newest():
            if self._is_of_this_call(newest):
                self._restore(newest)
                self._set_damaged_aside(newest)
            else:
                self._require_later_than(newest)
                self._finish(newest)
        elif earlier := self._finished_paths():
            self._require_later_than(self._whole(earlier[-1]))
        files.remove_partial(self.directory)
        self._saved_at = trainer.steps

    @property
    def loop(self) -> Loop:
        return cast(Loop, self._trainer.loop)

    def newest(self) -> Checkpoint | None:
        """The newest whole checkpoint of the latest call. If all are damaged, that is an error."""
        cause = ""
        for path in reversed(self._paths()):
            try:
                return Checkpoint.read(path)
            except DamagedError as error:
                cause = cause or f" ({path.name}: {error})"
        if cause or any(self.directory.glob("step-*.damaged")):
            damaged = f"Every checkpoint in {self.directory} is damaged{cause}."
            raise InputError(f"{damaged} {self._way_on()}")
        return None

    def newest_step(self) -> int | None:
        paths = self._paths()
        return int(paths[-1].stem.removeprefix("step-")) if paths else None

    def on_train_begin(self, logs: EpochLogs | None = None) -> None:
        self._listening.enter_context(signals.handled(signals.heeded(), self._on_signal))

    def on_train_batch_begin(self, batch: int, logs: EpochLogs | None = None) -> None:
        self._in_batch = True
        if self._signal:
            self.model.stop_training = True

    def on_train_batch_end(self, batch: int, logs: EpochLogs) -> None:
        self._in_batch = False
        if self._signal or (self.interval and logs["steps"] >= self._saved_at + self.interval):
            self._save()

    def on_epoch_end(self, epoch: int, logs: EpochLogs | None = None) -> None:
        last = self.model.stop_training or epoch + 1 == self.params["epochs"]
        if last or self._signal or not self.interval:
            self._save(ended=last and not self._signal)

    def detach(self) -> None:
        """Put the earlier signal handlers back. `fit` calls this however it ends."""
        clock = self.loop.learner.clock
        place = self.directory.resolve(), int(clock.steps)
        _DEPARTURES[clock] = _Departure(place, self._call, self._in_force())
        with self._listening:
            # A signal to the whole group also ends a simulator's own processes, and a video's
            # encoder. Their errors end `fit` before the batch does, with the agent still sound.
            if self._signal and not self._leaving and not self.loop.metrics.non_finite():
                self._save()

    def _on_signal(self, number: int) -> None:
        if not self._signal:
            self._signal, self._signalled_at = number, time.monotonic()
            # Between batches, other callbacks would take this flag for the end of training.
            if self._in_batch:
                self.model.stop_training = True
        elif time.monotonic() - self._signalled_at > signals.ECHO_SECONDS:
            self._leaving = True
            signals.abandon(number)

    def _paths(self) -> list[Path]:
        paths = self.directory.glob("step-*.npz")
        return sorted(path for path in paths if re.fullmatch(r"step-\d{15}", path.stem))

    def _finished_path(self, start: int) -> Path:
        return self.directory / "finished" / f"from-{start:015d}.npz"

    def _finished_paths(self) -> list[Path]:
        return sorted(self.directory.glob("finished/from-*.npz"))

    def _way_on(self) -> str:
        return "To go on from a saved agent, or to start again, use another directory."

    def _whole(self, path: Path) -> Checkpoint:
        try:
            return Checkpoint.read(path)
        except DamagedError as error:
            raise InputError(f"{path} is damaged ({error}). {self._way_on()}") from error

    def _is_of_this_call(self, found: Checkpoint) -> bool:
        """A call is known by the agent's steps at its start, which a new process repeats."""
        now = self._call.start
        if now == found.start:
            return True
        if found.steps not in (None, self._call.steps):
            return False
        if now < found.start:
            # An earlier `fit` that had no `Resume` may have taken fewer steps this time.
            return not self._finished_paths()
        # The same agent may be making the call again, after a signal or an error.
        return not found.ended and (now <= found.reached or bool(self._departure_from_here()))

    def _departure_from_here(self) -> _Departure | None:
        left = _DEPARTURES.get(self.loop.learner.clock)
        return left if left and left.place == (self.directory.resolve(), self._call.start) else None

    def _in_force(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._trainer.learner.config.to_dict(), self._trainer.env_attributes.values

    def _require_later_than(self, found: Checkpoint) -> None:
        found.require_same(self.loop, self._call, "algorithm", "spaces")
        if self._call.start < found.reached:
            raise InputError(
                f"{found.path} is from a call that took an agent from step {found.start:,} to "
                f"{found.reached:,}, and this agent is at step {self._call.start:,}. Make the same "
                "calls as before, or use another directory."
            )

    def _finish(self, last: Checkpoint) -> None:
        """Keep an earlier call's last checkpoint, and make room for the next call's."""
        self._set_damaged_aside(last)
        (kept := self._finished_path(last.start)).parent.mkdir(exist_ok=True)
        for old in self._paths()[:-1]:
            old.unlink()
        for damaged in self.directory.glob("step-*.damaged"):
            damaged.replace(kept.with_name(damaged.name))
        last.path.rename(kept)

    def _pass_through(self, path: Path) -> None:
        """End at once where this call ended before."""
        found, steps = self._whole(path), self._call.steps
        if found.steps not in (None, steps):
            raise InputError(
                f"{path} is from a call with `steps={found.steps}`, not {steps}, and later calls "
                "have gone on from it. Make the same calls as before, or use another directory."
            )
        self._restore(found)
        # No steps are left to take, even if a callback stopped that call early.
        self._position.origin = int(self.loop.steps) - steps
        self.loop.metrics.reset()

    def _set_damaged_aside(self, whole: Checkpoint) -> None:
        for path in self._paths():
            if path > whole.path:
                warnings.warn(f"{path} is damaged, so {whole.path.name} is used.", stacklevel=1)
                path.replace(path.with_suffix(".damaged"))

    def _save(self, ended: bool = False) -> None:
        steps, self._leaving = int(self.loop.steps), bool(self._signal)
        check_finite(self.model, steps)
        path = self.directory / f"step-{steps:015d}.npz"
        try:
            with files.staged(path) as draft:
                now = self._trainer.env_attributes.to_dict()
                checkpoint_file.write(draft, self.loop, self._position, self._call, ended, now)
        except OSError as error:
            paths, cause = self._paths(), os.strerror(error.errno) if error.errno else error
            kept = f"{paths[-1]} is still whole" if paths else "there is no other"
            raise WriteError(f"Cannot write {path}: {cause}; {kept}.") from error
        self._saved_at = steps
        for old in self._paths()[: -self.keep]:
            old.unlink()
        if self._signal:
            self._leaving = True
            raise Interrupted(steps, self._signal)

    def _restore(self, found: Checkpoint) -> None:
        trainer, left = self._trainer, self._departure_from_here()
        if left and left.call.start == found.start and left.in_force == self._in_force():
            # What its callbacks changed before the error does not make this another run.
            began = left.call
            self._call = self._call._replace(settings=began.settings, env_attrs=began.env_attrs)
        before, starts = trainer.env_attributes.to_dict(), dict(trainer.learner.clock.starts)
        found.require_same(self.loop, self._call, "algorithm", "spaces", "task")
        try:
            with json_text.blaming(found.path):
                trainer.restore_env_attributes(found.description.get("env_attrs_now", {}))
            found.restore(loop := self.loop, self._call)
        except InputError:
            trainer.restore_env_attributes(before)
            raise
        if loop.learner.clock.starts != starts:
            trainer.forget_graphs()
        if isinstance(loop, OnlineLoop):
            with trainer.ignoring_changes():
                trainer.env_attributes.follow_schedules(loop, int(loop.learner.clock.steps))
        self._call = self._call._replace(start=found.start, origin=found.origin)
        self._position.origin, self._position.epoch = found.position.origin, found.position.epoch
        if loop.learner.clock.is_held():
            loop.retrace()
        if not loop.in_graph:
            loop.restart()
