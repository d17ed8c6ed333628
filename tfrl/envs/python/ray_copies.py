"""Copies of an environment on a Ray cluster, as the training process sees them."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import sysconfig
import time
import warnings
import weakref
from multiprocessing.connection import Connection
from pathlib import Path

import cloudpickle
import numpy as np

from tfrl.envs.python import remote_errors, subprocesses
from tfrl.envs.python.copies import EnvInterface, Maker, named
from tfrl.envs.python.ray_actors import Driver, Progress
from tfrl.errors import TfrlError
from tfrl.runtime import ray_cluster
from tfrl.spaces.leaves import Nested

_CLOSING_SECONDS = 20.0
_GROUP_NUMBERS = itertools.count()
_RELAYS: "weakref.WeakValueDictionary[str | None, _Relay]" = weakref.WeakValueDictionary()
_RELAY_PROGRAM = "from tfrl.envs.python.ray_actors import relay; relay({descriptor})"


class _Relay:
    """A process that is Ray's driver in this one's place.

    Ray takes over its driver's SIGTERM, ends a driver whose cluster has gone, and chooses a network
    interface as it is imported. A run must outlive the first two, to save its checkpoint.
    """

    def __init__(self, address: str | None) -> None:
        ray_cluster.require_installed("ray", 'An environment with `vectorization="ray"`')
        ours, theirs = socket.socketpair()
        # TensorFlow would otherwise announce oneDNN once more, on this process's terminal.
        variables = {"TF_ENABLE_ONEDNN_OPTS": "0", **os.environ}
        # A local Ray's workers inherit this, and so may a simulator that runs another Python.
        variables["PYTHONPATH"] = os.pathsep.join(_folders_outside_python())
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _RELAY_PROGRAM.format(descriptor=theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=variables,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._connection, self._asking = Connection(ours.detach()), False
        weakref.finalize(self, _end, process, self._connection, os.getpid())
        self.ask(address)

    @property
    def usable(self) -> bool:
        """False once an exchange was broken off, since its answer may still come."""
        return not self._asking

    def ask(self, *request: object) -> Nested:
        try:
            if self._asking:
                raise EOFError
            self._asking = True
            self._connection.send(request)
            succeeded, answer = self._connection.recv()
        except (EOFError, OSError) as error:
            raise TfrlError("The connection to Ray was lost, and its workers with it.") from error
        self._asking = False
        if not succeeded:
            raise remote_errors.unpack(answer, "Ray's driver")
        return answer


def _folders_outside_python() -> list[str]:
    """The part of the import path that a new process of this Python would not find by itself."""
    folders = [Path(folder).absolute() for folder in sys.path]
    standard = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    return [str(each) for each in folders if not any(map(each.is_relative_to, standard))]


def _end(process: subprocess.Popen, connection: Connection, owner: int) -> None:
    if os.getpid() != owner:
        return
    with contextlib.suppress(OSError):
        # Closing the socket is not enough, because a forked child may hold it open too.
        connection.send(None)
    try:
        process.wait(_CLOSING_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
    connection.close()


def _driver(address: str | None) -> Driver | _Relay:
    """A program that has started Ray itself, as a sweep's trial has, uses that Ray."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        return Driver()
    relay = _RELAYS.get(address)
    if relay is None or not relay.usable:
        relay = _RELAYS[address] = _Relay(address)
    return relay


class RayCopies:
    """A `Runner` whose lost workers are replaced. Their rows then say that the step was lost."""

    replaces_workers = True

    def __init__(
        self,
        make: Maker,
        interface: EnvInterface,
        count: int,
        workers: int | None,
        address: str | None,
    ) -> None:
        self.records = np.zeros(count, interface.record)
        # Kept after `close`, so that a run's final score need not start Ray again.
        self._driver = _driver(address)
        self._group = next(_GROUP_NUMBERS)
        self._close = weakref.finalize(self, _close, self._driver, self._group)
        try:
            self._driver.ask(
                self._group, "open", cloudpickle.dumps((make, interface)), count, workers
            )
            self.run("start")
        except BaseException:
            self.close()
            raise

    def run(self, method: str, *arguments: object) -> None:
        if method == "step":
            arguments = (self.records["action"].copy(), self.records["idle"].copy())
        late: list[slice] = [slice(0, len(self.records))]
        patient_until = time.monotonic() + subprocesses.PATIENCE_SECONDS
        try:
            progress: Progress = self._driver.ask(self._group, "begin", method, arguments)
            while late := self._take(progress):
                if time.monotonic() > patient_until:
                    patient_until, waited = np.inf, subprocesses.PATIENCE_SECONDS
                    warnings.warn(
                        f"{_who(late)} has been in its {method} for {waited:g} s.", stacklevel=1
                    )
                progress = self._driver.ask(self._group, "wait")
        except KeyboardInterrupt as stop:
            stop.add_note(f"{_who(late)} had not finished its {method}.")
            raise

    def close(self) -> None:
        self._close()

    def _take(self, progress: Progress) -> list[slice]:
        for rows in progress.replaced:
            warnings.warn(
                f"{_who([rows])} was lost, so its episodes were cut and another takes over.",
                stacklevel=1,
            )
        for rows, (succeeded, answer) in progress.answers:
            if not succeeded:
                raise remote_errors.unpack(answer, _who([rows]))
            self.records[rows] = np.frombuffer(answer, self.records.dtype)
        return progress.late


def _close(driver: Driver | _Relay, group: int) -> None:
    with contextlib.suppress(TfrlError):
        driver.ask(group, "close")


def _who(shares: list[slice]) -> str:
    return f"The Ray worker of {' and of '.join(map(named, shares))}"
