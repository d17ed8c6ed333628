"""Ray's side of `vectorization="ray"`: the actors that hold the copies, and their driver.

Both start without TensorFlow, which would cost each process seconds and half a gigabyte.
"""

import contextlib
import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable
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
# A worker that is lost this often before it answers once has a fault that no new one will mend.
_MOST_LOSSES = 3


class Progress(NamedTuple):
    """Since the last report. An answer says whether it is the rows' records or an exception.

    Arrays travel as bytes, which Ray passes on several times faster than it pickles them.
    """

    answers: list[tuple[slice, tuple[bool, bytes]]]
    replaced: list[slice]
    late: list[slice]


def light_import() -> Callable[[], None]:
    """A function, pickled by value, after which tfrl's modules can be imported one by one.

    The package's own `__init__`, and so TensorFlow, is put off until one of its names is used.
    """

    def install() -> None:
        import importlib.util
        import sys

        if "tfrl" in sys.modules:
            return
        spec = importlib.util.find_spec("tfrl")
        if spec is None or spec.loader is None:
            raise ModuleNotFoundError("Every node of the Ray cluster needs tfrl.", name="tfrl")
        package, loader = importlib.util.module_from_spec(spec), spec.loader

        def load(name: str) -> object:
            if name.startswith("_") or importlib.util.find_spec(f"tfrl.{name}"):
                raise AttributeError(name)
            del package.__getattr__
            loader.exec_module(package)
            return getattr(package, name)

        package.__getattr__ = load  # type: ignore[method-assign]
        sys.modules["tfrl"] = package

    return install


class ThreadedCopies:
    """An actor's share. Each copy keeps a thread of its own, so that their waits overlap."""

    def __init__(self, job: bytes, rows: slice) -> None:
        self._make, self._inspect = cloudpickle.loads(job)
        self._records = np.zeros(rows.stop - rows.start, self._inspect.record)
        self._first = rows.start
        # Bare queues, since a pool's futures cost more than a fast simulator's step.
        self._orders: list[queue.SimpleQueue] = [queue.SimpleQueue() for _ in self._records]
        self._errors: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        for row in range(len(self._records)):
            threading.Thread(target=self._keep_copy, args=(row,), daemon=True).start()
            self._await(1)

    def run(self, method: str, arguments: tuple) -> np.ndarray:
        if method == "take_over":
            keys, seed = arguments
            self.run("track_info", (keys,))
            cut = self.run("reset", (seed,)).copy()
            cut["reached"], cut["truncated"], cut["lost"] = cut["fresh"], True, True
            return cut
        if method == "step":
            for name, values in zip(("action", "idle"), arguments, strict=True):
                column = self._records[name]
                column[:] = np.frombuffer(values, column.dtype).reshape(column.shape)
            arguments = ()
        if method != "start":
            for orders in self._orders:
                orders.put((method, *arguments))
            self._await(len(self._orders))
        return self._records

    def _await(self, count: int) -> None:
        for error in [self._errors.get() for _ in range(count)]:
            if error is not None:
                raise error

    def _keep_copy(self, row: int) -> None:
        copy, records = None, self._records[row : row + 1]
        for order in itertools.chain([()], iter(self._orders[row].get, None)):
            try:
                if copy is None:
                    copy = Copies([self._make()], self._inspect, records, self._first + row)
                else:
                    copy.run(*order)
            except BaseException as error:
                self._errors.put(error)
            else:
                self._errors.put(None)


def _actor_class() -> type:
    """Local, so that Ray ships it by value, and tfrl is not imported before it runs."""
    install = light_import()

    class EnvironmentWorker:
        def __init__(self, job: bytes, rows: slice, folders: list[str]) -> None:
            import sys

            sys.path += [folder for folder in folders if folder not in sys.path]
            install()
            self._job, self._rows = job, rows
            self._copies: object = None

        def run(self, method: str, arguments: tuple) -> object:
            from tfrl.envs.python import ray_actors, remote_errors

            try:
                self._copies = self._copies or ray_actors.ThreadedCopies(self._job, self._rows)
                return True, self._copies.run(method, arguments).tobytes()  # type: ignore[attr-defined]
            except Exception as error:
                return False, remote_errors.pack(error)

    return EnvironmentWorker


class _Fleet:
    """The actors of one batch of copies."""

    def __init__(self, job: bytes, count: int, workers: int | None) -> None:
        import ray

        self._ray, self._job = ray, job
        self._shares = shares(count, workers or max(int(ray.cluster_resources().get("CPU", 0)), 1))
        # They claim no core, or validation's actors would wait for ever behind training's.
        self._kind: Nested = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_actor_class())
        self._actors = [self._start(rows) for rows in self._shares]
        self._losses = [0] * len(self._actors)
        self._calls: dict[Nested, int] = {}
        self._keys: Nested = ()
        self._seeds = np.random.default_rng(0)

    def begin(self, method: str, arguments: tuple) -> None:
        self._method, self._arguments = method, arguments
        if method == "track_info":
            self._keys = arguments[0]
        elif method == "reset":
            self._seeds = np.random.default_rng(arguments[0])
        for index, (actor, rows) in enumerate(zip(self._actors, self._shares, strict=True)):
            own = arguments
            if method == "step":
                own = tuple(each[rows].tobytes() for each in arguments)
            self._calls[actor.run.remote(method, own)] = index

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
        return self._kind.remote(self._job, rows, sys.path)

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
            call = actor.run.remote("take_over", (self._keys, int(self._seeds.integers(2**31))))
        else:
            actor.run.remote("track_info", (self._keys,))
            call = actor.run.remote(self._method, self._arguments)
        self._calls[call] = index


class Driver:
    """What the training process asks of Ray. Each batch of copies is a fleet, with a number."""

    def __init__(self) -> None:
        self._fleets: dict[int, _Fleet] = {}
        self.connection = contextlib.ExitStack()

    def ask(self, method: str, *arguments: object) -> Nested:
        return getattr(self, method)(*arguments)

    def connect(self, address: str | None) -> None:
        self.connection.enter_context(ray_cluster.joined(address, extra="ray"))

    def open(self, fleet: int, job: bytes, count: int, workers: int | None) -> None:
        self._fleets[fleet] = _Fleet(job, count, workers)

    def begin(self, fleet: int, method: str, arguments: tuple) -> Progress:
        self._fleets[fleet].begin(method, arguments)
        return self.wait(fleet)

    def wait(self, fleet: int) -> Progress:
        return self._fleets[fleet].wait()

    def close(self, fleet: int) -> None:
        if fleet in self._fleets:
            self._fleets.pop(fleet).close()


def relay(connection: Connection) -> None:
    """Be the driver for the process at the other end, until it says None or is gone."""
    driver, parent = Driver(), os.getppid()
    with driver.connection, contextlib.suppress(EOFError, OSError):
        while os.getppid() == parent:
            if not connection.poll(_REPORT_SECONDS):
                continue
            if (request := connection.recv()) is None:
                return
            try:
                answer = True, driver.ask(request[0], *request[1])
            except Exception as error:
                answer = False, remote_errors.pack(error)
            connection.send(answer)
