"""Checkpoints that hold a whole run, so that it can go on after the process has died."""

import contextlib
import os
import re
import time
import warnings
from pathlib import Path

import keras

from tfrl.errors import InputError, Interrupted, TfrlError
from tfrl.runtime import files, signals
from tfrl.training import checkpoint_file
from tfrl.training.epochs import EpochLogs, Position, check_finite
from tfrl.training.loop import Loop


class Resume(keras.callbacks.Callback):
    """Saves a run as it goes, and picks it up when the same `fit` call is made again.

    A checkpoint holds the weights, optimizers, normalisers, replay, random state and counters.
    During `fit`, Ctrl-C and SIGTERM save one and raise `Interrupted`, a `KeyboardInterrupt`.
    A second signal raises `KeyboardInterrupt` at once, and the last checkpoint stays whole.
    Put it last among the callbacks, so that a checkpoint comes after their work on the epoch.

    Args:
        directory: Where the checkpoints go. Use one for each `fit` call.
        interval: Steps between checkpoints. By default there is one after each epoch.
        keep: How many of the newest to keep.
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

    def attach(self, loop: Loop, position: Position, log: str | None = None) -> None:
        """Restore the newest whole checkpoint, if there is any. `fit` calls this first.

        `log` is the fingerprint of the dataset that the loop learns from.
        """
        self._loop, self._position, self._log = loop, position, log
        self._signal, self._in_batch, self._leaving = 0, False, False
        files.remove_partial(self.directory)
        paths = self._paths()
        if paths and not any(self._restore(path) for path in reversed(paths)):
            raise InputError(f"Every checkpoint in {self.directory} is damaged.")
        self._saved_at = int(loop.steps)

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
            self._save()

    def detach(self) -> None:
        """Give the signals back. `fit` calls this however it ends."""
        with self._listening:
            # A signal to the whole group also ends a simulator's own processes, and a video's
            # encoder. Their errors end `fit` before the batch does, with the agent still sound.
            if self._signal and not self._leaving and not self._loop.metrics.non_finite():
                self._save()

    def _on_signal(self, number: int) -> None:
        if not self._signal:
            self._signal, self._signalled_at = number, time.monotonic()
            # This cuts a batch short. At an epoch's end it would pass for the end of training.
            if self._in_batch:
                self.model.stop_training = True
        elif time.monotonic() - self._signalled_at > signals.ECHO_SECONDS:
            self._leaving = True
            signals.abandon(number)

    def _paths(self) -> list[Path]:
        paths = self.directory.glob("step-*.npz")
        return sorted(path for path in paths if re.fullmatch(r"step-\d{15}", path.stem))

    def _save(self) -> None:
        steps, self._leaving = int(self._loop.steps), bool(self._signal)
        check_finite(self.model, steps)
        path = self.directory / f"step-{steps:015d}.npz"
        try:
            with files.staged(path) as draft:
                checkpoint_file.write(draft, self._loop, self._position, self._log)
        except OSError as error:
            kept = (
                f"{paths[-1]} is still whole" if (paths := self._paths()) else "there is no other"
            )
            raise TfrlError(f"Cannot write {path}: {error.strerror}; {kept}.") from error
        self._saved_at = steps
        for old in self._paths()[: -self.keep]:
            old.unlink()
        if self._signal:
            self._leaving = True
            raise Interrupted(steps, self._signal)

    def _restore(self, path: Path) -> bool:
        try:
            found = checkpoint_file.restore(path, self._loop, self._log)
        except checkpoint_file.DamagedError as error:
            warnings.warn(f"{path} is damaged ({error}). Trying the one before.", stacklevel=1)
            path.replace(path.with_suffix(".damaged"))
            return False
        self._position.origin, self._position.epoch = found.origin, found.epoch
        if self._loop.learner.clock.is_held():
            self._loop.retrace()
        if not self._loop.in_graph:
            self._loop.restart()
        return True
