"""A process that is Ray's driver in the training process's place.

Ray takes over its driver's SIGTERM, ends a driver whose cluster has gone, and chooses a network
interface as it is imported. A run must outlive the first two, to save its checkpoint.
"""

import contextlib
import os
import socket
import subprocess
import sys
import sysconfig
import weakref
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tfrl.envs.python.ray_actors import REPORT_SECONDS, Driver
from tfrl.envs.python.remote_errors import RemoteError
from tfrl.errors import TfrlError
from tfrl.runtime import ray_cluster

_CLOSING_SECONDS = 20.0


class Relay:
    """The training process's end. It is asked as a `Driver` is."""

    def __init__(self, address: str | None) -> None:
        ray_cluster.require_installed("ray", 'An environment with `vectorization="ray"`')
        ours, theirs = socket.socketpair()
        # TensorFlow would otherwise announce oneDNN once more, on this process's terminal.
        variables = {"TF_ENABLE_ONEDNN_OPTS": "0", **os.environ}
        # A local Ray's workers inherit this, and so may a simulator that runs another Python.
        variables["PYTHONPATH"] = os.pathsep.join(folders_outside_python())
        program = f"from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=subprocess.DEVNULL,
                env=variables,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        # False once an exchange was broken off, since its answer may still come.
        self.usable = True
        weakref.finalize(self, _end, process, self._connection, os.getpid())
        self.ask(address)

    def ask(self, *request: object) -> Any:
        try:
            if not self.usable:
                raise EOFError
            self.usable = False
            self._connection.send(request)
            answer = self._connection.recv()
        except (EOFError, OSError) as error:
            raise TfrlError("The connection to Ray was lost, and its workers with it.") from error
        self.usable = True
        if isinstance(answer, RemoteError):
            raise answer.rebuilt("Ray's driver")
        return answer


def folders_outside_python() -> list[str]:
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


def serve(descriptor: int) -> None:
    """Be the driver for the process at the socket's other end, until it sends None or is gone.

    Its first message is the cluster's address, and each later one the arguments of `Driver.ask`.
    """
    connection, driver, parent = Connection(descriptor), None, os.getppid()
    with contextlib.ExitStack() as cluster, contextlib.suppress(EOFError, OSError):
        while os.getppid() == parent:
            if not connection.poll(REPORT_SECONDS):
                continue
            if (request := connection.recv()) is None:
                return
            try:
                if driver is None:
                    cluster.enter_context(ray_cluster.joined(request[0], extra="ray"))
                    driver, answer = Driver(), None
                else:
                    answer = driver.ask(*request)
            except Exception as error:
                answer = RemoteError(error)
            connection.send(answer)
