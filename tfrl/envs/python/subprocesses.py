"""Copies of an environment in subprocesses, several to each, over shared memory."""

import atexit
import contextlib
import gc
import multiprocessing
import os
import signal
import threading
import time
import warnings
import weakref
from collections.abc import Sequence

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from tfrl.envs.python.copies import Copies, EnvInterface, Maker, make_copies, named, shares
from tfrl.envs.python.remote_errors import RemoteError
from tfrl.errors import TfrlError
from tfrl.runtime import signals
from tfrl.spaces.leaves import Nested

# Waking a sleeping process takes as long as a fast simulator's step, so "split" polls at first.
_POLLING_SECONDS = 0.003
_CHECKING_SECONDS = 0.25
_CLOSING_SECONDS = 10.0
# A worker that has not answered for this long is named in a warning.
PATIENCE_SECONDS = 30.0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Signal:
    """Tells one other process to go on, and whether a message follows in their pipe."""

    def __init__(self, polls: bool) -> None:
        self._semaphore, self._polls = multiprocessing.Semaphore(0), polls
        self.with_message = multiprocessing.RawValue("b", False)

    def give(self, with_message: bool) -> None:
        self.with_message.value = with_message
        self._semaphore.release()

    def wait(self) -> bool:
        """Wait briefly for the signal, and say whether it came."""
        deadline = time.perf_counter() + _POLLING_SECONDS * self._polls
        while time.perf_counter() < deadline:
            if self._semaphore.acquire(False):
                return True
            os.sched_yield()
        return self._semaphore.acquire(timeout=_CHECKING_SECONDS)


class _Worker:
    """This process's end of one subprocess. Its first task is to make its copies."""

    def __init__(
        self, make: Maker, interface: EnvInterface, memory: Nested, rows: slice, polls: bool
    ) -> None:
        self._rows, self._go, self._done = rows, _Signal(polls), _Signal(polls)
        self._pipe, theirs = multiprocessing.Pipe()
        job = CloudpickleWrapper(lambda: (make, interface))  # type: ignore[type-var]
        arguments = (job, memory, rows, self._go, self._done, theirs)
        self._process = multiprocessing.Process(target=_serve, args=arguments, name="tfrl-env")
        self._process.start()
        theirs.close()
        self._task: str | None = "start"

    def __str__(self) -> str:
        return f"The worker of {named(self._rows)} (process {self._process.pid})"

    def begin(self, method: str, *arguments: object) -> None:
        self._task = method
        # Before the message, since a long one fills the pipe until the worker reads it.
        self._go.give(with_message=method != "step")
        if method != "step":
            with contextlib.suppress(OSError):  # If it has died, `finish` says so.
                self._pipe.send((method, arguments))

    def finish(self) -> None:
        waits = 0
        try:
            while not self._done.wait():
                if not self._process.is_alive():
                    raise TfrlError(f"{self} {self._fate()} in its {self._task}.")
                waits += 1
                if waits == round(PATIENCE_SECONDS / _CHECKING_SECONDS):
                    late = f"{self} has been in its {self._task} for {PATIENCE_SECONDS:g} s."
                    warnings.warn(late, stacklevel=1)
        except KeyboardInterrupt as stop:
            stop.add_note(f"{self} had not finished its {self._task}.")
            raise
        self._task = None
        if self._done.with_message.value:
            raise self._pipe.recv().rebuilt(str(self))

    def ask_to_close(self) -> None:
        self._was_busy = self._task is not None
        self.begin("close")

    def end(self, asked_at: float) -> None:
        """Wait for it to exit, then kill it. A busy worker may be hung, so it gets little time."""
        patience = 2 * _CHECKING_SECONDS if self._was_busy else _CLOSING_SECONDS
        try:
            self._process.join(max(asked_at + patience - time.monotonic(), 0))
        finally:
            if self._process.is_alive():
                if hasattr(os, "killpg"):
                    with contextlib.suppress(OSError):
                        os.killpg(self._process.pid or 0, signal.SIGKILL)
                self._process.kill()
                self._process.join()
            self._pipe.close()

    def _fate(self) -> str:
        code = self._process.exitcode or 0
        if code < 0:
            return f"was killed by {signal.Signals(-code).name}"
        return f"exited with status {code}"


class Subprocesses:
    """A `Runner` of `count` copies in `processes` processes. `takes_part` counts this one."""

    replaces_workers = False

    def __init__(
        self, make: Maker, interface: EnvInterface, count: int, processes: int, takes_part: bool
    ) -> None:
        memory = multiprocessing.RawArray("B", count * interface.record.itemsize)
        self.records = np.frombuffer(memory, interface.record)
        parts = shares(count, processes)
        polls = takes_part and len(parts) <= usable_cores() and hasattr(os, "sched_yield")
        self._workers: list[_Worker] = []
        self._own: Copies | None = None
        self._end_workers = weakref.finalize(self, _end, self._workers, os.getpid())
        try:
            for rows in parts[takes_part:]:
                self._workers.append(_Worker(make, interface, memory, rows, polls))
            if takes_part:
                envs = make_copies(make, parts[0].stop)
                self._own = Copies(envs, interface, self.records[parts[0]])
            for worker in self._workers:
                worker.finish()
        except BaseException:
            self.close()
            raise
        # Registered last, it runs before multiprocessing's own hook, which would wait for ever.
        atexit.register(self._end_workers)

    def run(self, method: str, *arguments: object) -> None:
        for worker in self._workers:
            worker.begin(method, *arguments)
        if self._own:
            self._own.run(method, *arguments)
        for worker in self._workers:
            worker.finish()

    def close(self) -> None:
        atexit.unregister(self._end_workers)
        self._end_workers()
        if self._own:
            self._own.close()


def _end(workers: Sequence[_Worker], owner: int) -> None:
    if os.getpid() != owner:
        return
    for worker in workers:
        worker.ask_to_close()
    asked_at = time.monotonic()
    with contextlib.ExitStack() as ending:
        for worker in workers:
            ending.callback(worker.end, asked_at)


def _serve(
    job: Nested, memory: Nested, rows: slice, go: _Signal, done: _Signal, pipe: Nested
) -> None:
    """Run in a worker: make its copies, then do what the training process asks until it closes."""
    # Collecting the objects that a fork inherited would run the parent's finalisers here.
    gc.freeze()
    _outlast_signals()
    parent = multiprocessing.parent_process()
    assert parent is not None
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    make, interface = job()
    records = np.frombuffer(memory, interface.record)[rows]
    copies, method, arguments = None, "start", ()
    while method != "close":
        try:
            if copies is None:
                copies = Copies(make_copies(make, len(records)), interface, records, rows.start)
            else:
                copies.run(method, *arguments)
            done.give(with_message=False)
        except Exception as error:
            done.give(with_message=True)
            pipe.send(RemoteError(error))
        while not (asked := go.wait()) and parent.is_alive():
            pass
        if not asked:
            break
        method, arguments = pipe.recv() if go.with_message.value else ("step", ())
    if copies:
        copies.close()


def _outlast_signals() -> None:
    """Ignore signals to stop, since the training process must finish a rollout and save first."""
    if hasattr(os, "setsid"):
        # This also spares any simulator that the environment starts as a program of its own.
        with contextlib.suppress(PermissionError):
            os.setsid()
    for number in signals.STOPPING:
        # Unlike SIG_IGN, a handler is not passed on to such a program.
        signal.signal(number, lambda *_: None)


def _follow(parent: multiprocessing.process.BaseProcess) -> None:
    """End a worker that hangs, once its parent has gone."""
    parent.join()
    time.sleep(8 * _CHECKING_SECONDS)
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
