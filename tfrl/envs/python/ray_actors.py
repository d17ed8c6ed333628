"""Ray's side of `vectorization="ray"`: the actors that hold the copies, and their driver."""

import contextlib
import itertools
import os
import queue
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

import cloudpickle
import numpy as np

from tfrl.envs.python import remote_errors
from tfrl.envs.python.copies import Copies, named, shares
from tfrl.errors import TfrlError
from tfrl.runtime import ray_cluster
from tfrl.spaces.leaves import Nested

# The driver reports at least this often, so that the training process can name a hung worker.
_REPORT_SECONDS = 0.25
_CLOSING_SECONDS = 10.0
# A worker that is lost this often in a row would be lost again, so the run ends.
_MOST_LOSSES = 3


class Progress(NamedTuple):
    """What has become of each actor's rows since the last report.

    An answer is True and the rows' records, or False and an exception. Records travel as bytes,
    which Ray passes on several times faster than it pickles arrays.
    """

    answers: list[tuple[slice, tuple[bool, bytes]]]
    replaced: list[slice]
    late: list[slice]


class EnvironmentWorker:
    """The actor for `rows` of the copies. Each copy has a thread, so that their waits overlap."""

    def __init__(self, job: bytes, rows: slice, import_path: list[str]) -> None:
        sys.path += [folder for folder in import_path if folder not in sys.path]
        self._job, self._rows = job, rows
        # Bare queues, since a pool's futures cost more than a fast simulator's step.
        self._orders: list[queue.SimpleQueue] = []
        self._errors: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run(self, method: str, arguments: tuple) -> tuple[bool, bytes]:
        """Call a method of `Copies` for every row. "start" only makes the copies."""
        try:
            if not self._orders:
                # Not in the constructor, where Ray would take an exception for a lost worker.
                self._make_copies()
            if method == "take_over":
                return True, self._take_over(*arguments).tobytes()
            if method == "step":
                self._step(*arguments)
            elif method != "start":
                self._order_all(method, *arguments)
            return True, self._records.tobytes()
        except Exception as error:
            return False, remote_errors.pack(error)

    def _make_copies(self) -> None:
        self._make, self._interface = cloudpickle.loads(self._job)
        self._records = np.zeros(self._rows.stop - self._rows.start, self._interface.record)
        for row in range(len(self._records)):
            self._orders.append(queue.SimpleQueue())
            threading.Thread(target=self._keep_copy, args=(row,), daemon=True).start()
            self._await(1)

    def _take_over(self, info_keys: Sequence[str], seed: int) -> np.ndarray:
        """Answer the step of a worker that was lost: its episodes are cut, and new ones start."""
        self._order_all("track_info", info_keys)
        self._order_all("reset", seed)
        cut = self._records.copy()
        cut["reached"], cut["truncated"], cut["lost"] = cut["fresh"], True, True
        return cut

    def _step(self, actions: bytes, idle: bytes) -> None:
        for name, values in (("action", actions), ("idle", idle)):
            column = self._records[name]
            column[:] = np.frombuffer(values, column.dtype).reshape(column.shape)
        self._order_all("step")

    def _order_all(self, *order: object) -> None:
        for orders in self._orders:
            orders.put(order)
        self._await(len(self._orders))

    def _await(self, count: int) -> None:
        for error in [self._errors.get() for _ in range(count)]:
            if error is not None:
                raise error

    def _keep_copy(self, row: int) -> None:
        copy, records = None, self._records[row : row + 1]
        for order in itertools.chain([()], iter(self._orders[row].get, None)):
            try:
                if copy is None:
                    copy = Copies([self._make()], self._interface, records, self._rows.start + row)
                else:
                    copy.run(*order)
            except BaseException as error:
                self._errors.put(error)
            else:
                self._errors.put(None)


class _ActorGroup:
    """The actors of one batch of copies."""

    def __init__(self, job: bytes, count: int, workers: int | None) -> None:
        import ray

        self._ray, self._job = ray, job
        self._shares = shares(count, workers or max(int(ray.cluster_resources().get("CPU", 0)), 1))
        # If actors claimed cores, validation's would wait for ever for those that training's hold.
        remote = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")
        self._actor_class: Nested = remote(EnvironmentWorker)
        self._actors = [self._start(rows) for rows in self._shares]
        self._losses = [0] * len(self._actors)
        self._calls: dict[Nested, int] = {}
        self._info_keys: Nested = ()
        self._seeds = np.random.default_rng(0)

    def begin(self, method: str, arguments: tuple) -> Progress:
        self._method, self._arguments = method, arguments
        if method == "track_info":
            self._info_keys = arguments[0]
        elif method == "reset":
            self._seeds = np.random.default_rng(arguments[0])
        for index, (actor, rows) in enumerate(zip(self._actors, self._shares, strict=True)):
            own = arguments
            if method == "step":
                own = tuple(each[rows].tobytes() for each in arguments)
            self._calls[actor.run.remote(method, own)] = index
        return self.wait()

    def wait(self) -> Progress:
        ray, calls, progress = self._ray, self._calls, Progress([], [], [])
        done, _ = ray.wait(list(calls), num_returns=len(calls), timeout=_REPORT_SECONDS)
        for call in done:
            index = calls.pop(call)
            try:
                progress.answers.append((self._shares[index], ray.get(call)))
                self._losses[index] = 0
            except (
                ray.exceptions.RayActorError,
                ray.exceptions.ObjectLostError,
                ray.exceptions.OutOfMemoryError,
            ) as error:
                self._replace(index, error)
                progress.replaced.append(self._shares[index])
        progress.late.extend(self._shares[index] for index in calls.values())
        return progress

    def close(self) -> None:
        busy = set(self._calls.values())
        idle = [actor for index, actor in enumerate(self._actors) if index not in busy]
        calls = [actor.run.remote("close", ()) for actor in idle]
        self._ray.wait(calls, num_returns=len(calls), timeout=_CLOSING_SECONDS)
        for actor in self._actors:
            self._ray.kill(actor)

    def _start(self, rows: slice) -> Nested:
        return self._actor_class.remote(self._job, rows, sys.path)

    def _replace(self, index: int, error: Exception) -> None:
        rows = self._shares[index]
        self._losses[index] += 1
        if self._losses[index] > _MOST_LOSSES:
            cause = str(error).strip().splitlines()[-1]
            raise TfrlError(
                f"The Ray worker of {named(rows)} is lost each time that it starts: {cause}"
            )
        self._ray.kill(self._actors[index])
        self._actors[index] = actor = self._start(rows)
        if self._method == "step":
            seed = int(self._seeds.integers(2**31))
            call = actor.run.remote("take_over", (self._info_keys, seed))
        else:
            actor.run.remote("track_info", (self._info_keys,))
            call = actor.run.remote(self._method, self._arguments)
        self._calls[call] = index


class Driver:
    """Keeps a numbered group of actors for each batch of copies, such as training's."""

    def __init__(self) -> None:
        self._groups: dict[int, _ActorGroup] = {}

    def ask(self, group: int, method: str, *arguments: Nested) -> Nested:
        """Call "open" to make the group, and then "begin", "wait" and "close" on it."""
        if method == "open":
            self._groups[group] = _ActorGroup(*arguments)
        elif method != "close":
            return getattr(self._groups[group], method)(*arguments)
        elif group in self._groups:
            self._groups.pop(group).close()


def relay(descriptor: int) -> None:
    """Be the driver for the process at the socket's other end, until it sends None or is gone.

    Its first message is the cluster's address, and each later one the arguments of `Driver.ask`.
    """
    connection, driver, parent = Connection(descriptor), None, os.getppid()
    with contextlib.ExitStack() as cluster, contextlib.suppress(EOFError, OSError):
        while os.getppid() == parent:
            if not connection.poll(_REPORT_SECONDS):
                continue
            if (request := connection.recv()) is None:
                return
            try:
                if driver is None:
                    cluster.enter_context(ray_cluster.joined(request[0], extra="ray"))
                    driver = Driver()
                    answer: tuple[bool, object] = True, None
                else:
                    answer = True, driver.ask(*request)
            except Exception as error:
                answer = False, remote_errors.pack(error)
            connection.send(answer)
