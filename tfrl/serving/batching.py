"""Joining concurrent requests into one call of the model."""

import asyncio
import collections
import dataclasses
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from tfrl.errors import InputError, TfrlError
from tfrl.serving.signatures import Arrays, concatenate, count_rows, in_slices, take_rows


class QueueFullError(TfrlError):
    """More rows are waiting for the model than the server allows."""


class Model(Protocol):
    def run(self, signature: str, inputs: Arrays) -> Arrays: ...


@dataclasses.dataclass
class _Job:
    inputs: Arrays
    rows: int
    answer: asyncio.Future[Arrays]


class Batcher:
    """Runs a model on a thread of its own. Requests that come meanwhile make the next batch.

    Nothing waits for a batch to fill, so a lone request pays no delay, and batches grow with load.
    """

    def __init__(self, max_batch_size: int, max_enqueued_batches: int, join: bool = True) -> None:
        self._max_batch_size = max_batch_size
        self._capacity = max_batch_size * max_enqueued_batches
        self._join = join
        # It is told the number of rows in each call of the model.
        self.on_call: Callable[[int], None] = lambda rows: None
        self._queues: dict[tuple[Model, str], collections.deque[_Job]] = {}
        self._waiting_rows = 0
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="model")
        self._worker: asyncio.Task[None] | None = None

    async def run(self, model: Model, signature: str, inputs: Arrays) -> Arrays:
        """The model's outputs for these rows alone."""
        rows = count_rows(inputs)
        if rows > self._capacity:
            raise InputError(f"a request may have at most {self._capacity} rows, got {rows}")
        if self._waiting_rows + rows > self._capacity:
            raise QueueFullError(f"the queue of {self._capacity} rows is full; try again shortly")
        job = _Job(inputs, rows, asyncio.get_running_loop().create_future())
        self._queues.setdefault((model, signature), collections.deque()).append(job)
        self._waiting_rows += rows
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.answer

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._queues:
            model, signature, jobs = self._next_batch()
            if not jobs:
                continue
            results = await loop.run_in_executor(self._thread, self._answer, model, signature, jobs)
            for job, result in zip(jobs, results, strict=True):
                if job.answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    job.answer.set_exception(result)
                else:
                    job.answer.set_result(result)

    def _next_batch(self) -> tuple[Model, str, list[_Job]]:
        key = next(iter(self._queues))
        queue = self._queues.pop(key)
        jobs = [queue.popleft()]
        rows = jobs[0].rows
        while self._join and queue and rows + queue[0].rows <= self._max_batch_size:
            jobs.append(queue.popleft())
            rows += jobs[-1].rows
        if queue:  # To the back, so that signatures and versions take turns.
            self._queues[key] = queue
        self._waiting_rows -= rows
        return *key, [job for job in jobs if not job.answer.cancelled()]

    def _answer(self, model: Model, signature: str, jobs: list[_Job]) -> list[Arrays | Exception]:
        """Each job's outputs or error. A failed batch is halved until the fault stands alone."""

        def call(inputs: Arrays) -> Arrays:
            self.on_call(count_rows(inputs))
            return model.run(signature, inputs)

        try:
            inputs = concatenate([job.inputs for job in jobs])
            outputs = in_slices(call, inputs, self._max_batch_size)
            check_outputs(outputs, count_rows(inputs))
        except Exception as error:
            if len(jobs) == 1:
                return [error]
            halves = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
            return [result for half in halves for result in self._answer(model, signature, half)]
        starts = itertools.accumulate((job.rows for job in jobs[:-1]), initial=0)
        return [take_rows(outputs, at, job.rows) for at, job in zip(starts, jobs, strict=True)]


def check_outputs(outputs: Arrays, rows: int) -> None:
    """Refuse outputs that cannot be shared out by row, or that no client should act on."""
    for name, value in outputs.items():
        if value.shape[:1] != (rows,):
            raise InputError(f"the model's {name!r} has shape {list(value.shape)} for {rows} rows")
        if value.dtype != object and not np.isfinite(value).all():
            raise InputError(f"the model's {name!r} is not finite for these inputs")
