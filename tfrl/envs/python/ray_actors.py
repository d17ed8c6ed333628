"""Ray's side of `vectorization="ray"`: the actors that hold the copies, and their driver."""

import functools
import queue
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
import numpy as np

from tfrl.envs.python.copies import Copies
from tfrl.envs.python.remote_errors import RemoteError

# The driver answers at least this often, so that the training process can name a hung worker.
REPORT_SECONDS = 0.25
_CLOSING_SECONDS = 10.0

# "start" or the name of a method of `Copies`, and then the arguments.
Order: TypeAlias = tuple[Any, ...]


class Lost(NamedTuple):
    """The answer for an actor that has died."""

    cause: str


class EnvironmentWorker:
    """The actor for some of the copies. Each copy has a thread, so that their waits overlap."""

    def __init__(self) -> None:
        self._copies: list[Copies] = []
        # Bare queues, since a pool's futures cost more than a fast simulator's step.
        self._queues: list[queue.SimpleQueue] = []
        self._errors: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run(self, orders: Sequence[Order]) -> bytes | RemoteError:
        """Records travel as bytes, which Ray passes on several times faster than arrays."""
        try:
            for method, *arguments in orders:
                if method == "start":
                    self._start(*arguments)
                elif method == "step":
                    self._step(*arguments)
                else:
                    self._run_all(method, *arguments)
            return self._records.tobytes()
        except Exception as error:
            return RemoteError(error)

    def _start(self, job: bytes, rows: slice, import_path: list[str]) -> None:
        """Not in the constructor, where Ray would take an exception for a lost worker."""
        sys.path += [folder for folder in import_path if folder not in sys.path]
        make, interface = cloudpickle.loads(job)
        self._records = np.zeros(rows.stop - rows.start, interface.record)

        def add_copy(row: int) -> None:
            records = self._records[row : row + 1]
            self._copies.append(Copies([make()], interface, records, rows.start + row))

        for row in range(len(self._records)):
            self._queues.append(queue.SimpleQueue())
            threading.Thread(target=self._work, args=(self._queues[row],), daemon=True).start()
            self._in_threads({row: functools.partial(add_copy, row)})

    def _step(self, actions: bytes, idle: bytes) -> None:
        for name, values in (("action", actions), ("idle", idle)):
            column = self._records[name]
            column[:] = np.frombuffer(values, column.dtype).reshape(column.shape)
        self._run_all("step")

    def _run_all(self, *order: Any) -> None:
        copies = enumerate(self._copies)
        self._in_threads({row: functools.partial(copy.run, *order) for row, copy in copies})

    def _in_threads(self, tasks: Mapping[int, Callable[[], None]]) -> None:
        for row, task in tasks.items():
            self._queues[row].put(task)
        for error in [self._errors.get() for _ in tasks]:
            if error is not None:
                raise error

    def _work(self, tasks: queue.SimpleQueue) -> None:
        while True:
            try:
                tasks.get()()
            except BaseException as error:
                self._errors.put(error)
            else:
                self._errors.put(None)


class Driver:
    """Keeps actors by number. One starts with its first orders, and again after it was lost."""

    def __init__(self) -> None:
        import ray

        self._ray: Any = ray
        self._actors: dict[int, Any] = {}
        self._calls: dict[int, Any] = {}
        # If actors claimed cores, validation's would wait for ever for those that training's hold.
        remote = self._ray.remote(num_cpus=0, scheduling_strategy="SPREAD")
        self._actor_class = remote(EnvironmentWorker)

    def ask(self, method: str, *arguments: object) -> Any:
        return getattr(self, method)(*arguments)

    def cores(self) -> int:
        return max(int(self._ray.cluster_resources().get("CPU", 0)), 1)

    def run(
        self, orders: Mapping[int, Sequence[Order]], awaited: Collection[int]
    ) -> dict[int, bytes | RemoteError | Lost]:
        """Hand out `orders`, and return the answers of those `awaited` that come soon."""
        for number, its_orders in orders.items():
            if number not in self._actors:
                self._actors[number] = self._actor_class.remote()
            self._calls[number] = self._actors[number].run.remote(its_orders)
        numbers = {self._calls[number]: number for number in awaited}
        done, _ = self._ray.wait(list(numbers), num_returns=len(numbers), timeout=REPORT_SECONDS)
        return {numbers[call]: self._answer(numbers[call]) for call in done}

    def close(self, numbers: Collection[int]) -> None:
        """An actor that is still busy may be hung, so it is killed without a word."""
        actors = {number: self._actors.pop(number) for number in self._actors.keys() & numbers}
        idle = [actor for number, actor in actors.items() if self._calls.pop(number, None) is None]
        calls = [actor.run.remote([("close",)]) for actor in idle]
        self._ray.wait(calls, num_returns=len(calls), timeout=_CLOSING_SECONDS)
        for actor in actors.values():
            self._ray.kill(actor)

    def _answer(self, number: int) -> bytes | RemoteError | Lost:
        errors = self._ray.exceptions
        try:
            return self._ray.get(self._calls.pop(number))
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
            self._ray.kill(self._actors.pop(number))
            return Lost(str(error).strip().splitlines()[-1])
