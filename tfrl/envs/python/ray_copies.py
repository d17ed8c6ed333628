"""Copies of an environment on a Ray cluster, as the training process sees them."""

import collections
import contextlib
import itertools
import sys
import time
import warnings
import weakref
from collections.abc import Iterable

import cloudpickle
import numpy as np

from tfrl.envs.python import subprocesses
from tfrl.envs.python.copies import EnvInterface, Maker, named, shares
from tfrl.envs.python.ray_actors import Driver, Lost, Order
from tfrl.envs.python.ray_relay import Relay, folders_outside_python
from tfrl.envs.python.remote_errors import RemoteError
from tfrl.errors import TfrlError
from tfrl.spaces.leaves import Nested

# A worker that is lost this often in a row would be lost again, so the run ends.
_MOST_LOSSES = 3
_WORKER_NUMBERS = itertools.count()
_RELAYS: weakref.WeakValueDictionary[str | None, Relay] = weakref.WeakValueDictionary()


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
        self._job = cloudpickle.dumps((make, interface))
        self._info_keys, self._seeds = (), np.random.default_rng(0)
        self._attributes: dict[str, Nested] = {}
        # Kept after `close`, so that a run's final score need not start Ray again.
        self._driver = _driver(address)
        parts = shares(count, workers or self._driver.ask("cores"))
        self._rows = {next(_WORKER_NUMBERS): rows for rows in parts}
        self.close = weakref.finalize(self, _close, self._driver, list(self._rows))
        try:
            self.run("start")
        except BaseException:
            self.close()
            raise

    def run(self, method: str, *arguments: Nested) -> None:
        if method == "track_info":
            self._info_keys = arguments[0]
        elif method == "set_attr":
            self._attributes[arguments[0]] = arguments[1]
        elif method == "reset":
            self._seeds = np.random.default_rng(arguments[0])
        orders = {worker: self._orders(worker, method, arguments) for worker in self._rows}
        late, losses = list(orders), collections.Counter[int]()
        patient_until = time.monotonic() + subprocesses.PATIENCE_SECONDS
        try:
            while late:
                if time.monotonic() > patient_until:
                    patient_until, waited = np.inf, subprocesses.PATIENCE_SECONDS
                    message = f"{self._who(late)} has been in its {method} for {waited:g} s."
                    warnings.warn(message, stacklevel=1)
                answers, orders = self._driver.ask("run", orders, late), {}
                for worker, answer in answers.items():
                    if isinstance(answer, Lost):
                        losses[worker] += 1
                        self._report_loss(worker, answer, losses[worker])
                        orders[worker] = self._orders(worker, method, arguments, is_new=True)
                    else:
                        self._take(worker, answer, is_cut=method == "step" and worker in losses)
                        late.remove(worker)
        except KeyboardInterrupt as stop:
            stop.add_note(f"{self._who(late)} had not finished its {method}.")
            raise

    def _orders(
        self, worker: int, method: str, arguments: tuple, is_new: bool = False
    ) -> list[Order]:
        """A new worker first catches up. It has no episodes to step, so it starts others."""
        rows = self._rows[worker]
        if method == "start":
            return [(method, self._job, rows, folders_outside_python())]
        order = (method, *arguments)
        if method == "step" and is_new:
            order = ("reset", int(self._seeds.integers(2**31)))
        elif method == "step":
            order = (method, *(self.records[name][rows].tobytes() for name in ("action", "idle")))
        if is_new:
            earlier: list[Order] = [("set_attr", *each) for each in self._attributes.items()]
            earlier.append(("track_info", self._info_keys))
            return [*self._orders(worker, "start", ()), *earlier, order]
        return [order]

    def _take(self, worker: int, answer: bytes | RemoteError, is_cut: bool) -> None:
        if isinstance(answer, RemoteError):
            raise answer.rebuilt(self._who([worker]))
        records = self.records[self._rows[worker]]
        records[:] = np.frombuffer(answer, records.dtype)
        if is_cut:
            records["reached"], records["truncated"], records["lost"] = records["fresh"], True, True

    def _report_loss(self, worker: int, loss: Lost, count: int) -> None:
        who = self._who([worker])
        if count > _MOST_LOSSES:
            raise TfrlError(f"{who} is lost each time that it starts: {loss.cause}")
        message = f"{who} was lost, so its episodes were cut and another takes over."
        warnings.warn(message, stacklevel=1)

    def _who(self, workers: Iterable[int]) -> str:
        return f"The Ray worker of {' and of '.join(named(self._rows[each]) for each in workers)}"


def _driver(address: str | None) -> Driver | Relay:
    """A program that has started Ray itself, as a sweep's trial has, uses that Ray."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        return Driver()
    relay = _RELAYS.get(address)
    if relay is None or not relay.usable:
        relay = _RELAYS[address] = Relay(address)
    return relay


def _close(driver: Driver | Relay, workers: list[int]) -> None:
    with contextlib.suppress(TfrlError):
        driver.ask("close", workers)
