import asyncio

import numpy as np
import pytest

from tfrl.errors import InputError
from tfrl.serving.batching import Batcher, QueueFullError

pytestmark = pytest.mark.quick


class Doubler:
    def __init__(self):
        self.calls = []

    def run(self, signature, inputs):
        self.calls.append((signature, len(inputs["x"])))
        if (inputs["x"] < 0).any():
            raise InputError("negative")
        return {"y": 2 * inputs["x"]}


def submit(batcher, model, requests, signatures=None):
    """Send all of `requests` before the model first runs. Errors come back as results."""

    async def one(values, signature):
        return (await batcher.run(model, signature, {"x": np.float64(values)}))["y"].tolist()

    async def together():
        calls = map(one, requests, signatures or "a" * len(requests))
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(together())


def test_waiting_requests_share_calls_up_to_the_batch_size():
    model = Doubler()
    results = submit(Batcher(4, 10), model, [[1], [2, 3], [4], [5, 6]])
    assert results == [[2], [4, 6], [8], [10, 12]]
    assert model.calls == [("a", 4), ("a", 2)]


def test_with_batching_off_each_request_is_a_call():
    model = Doubler()
    assert submit(Batcher(4, 10, join=False), model, [[1], [2, 3]]) == [[2], [4, 6]]
    assert model.calls == [("a", 1), ("a", 2)]


def test_signatures_never_mix_and_take_turns():
    model = Doubler()
    results = submit(Batcher(2, 10), model, [[1], [2], [3], [4]], signatures="abaa")
    assert results == [[2], [4], [6], [8]]
    assert model.calls == [("a", 2), ("b", 1), ("a", 1)]


def test_a_request_larger_than_a_batch_runs_in_slices():
    model = Doubler()
    assert submit(Batcher(2, 10), model, [[1, 2, 3, 4, 5]]) == [[2, 4, 6, 8, 10]]
    assert [rows for _, rows in model.calls] == [2, 2, 1]


def test_a_bad_request_fails_alone_and_costs_few_calls():
    model = Doubler()
    requests = [[value] for value in range(64)]
    requests[5], requests[40] = [-1], [np.inf]
    results = submit(Batcher(64, 1), model, requests)
    assert "'y' is not finite" in str(results.pop(40))
    assert str(results.pop(5)) == "negative"
    assert results == [[2 * value] for value in range(64) if value not in (5, 40)]
    assert len(model.calls) < 32


def test_a_full_queue_refuses_and_then_recovers():
    batcher = Batcher(2, 2)
    *accepted, refused, too_large = submit(batcher, Doubler(), [[1, 2, 3], [4], [5], [0] * 5])
    assert accepted == [[2, 4, 6], [8]]
    assert isinstance(refused, QueueFullError)
    assert "at most 4 rows" in str(too_large)
    assert submit(batcher, Doubler(), [[1, 2, 3, 4]]) == [[2, 4, 6, 8]]


def test_an_abandoned_request_is_not_run():
    model, batcher = Doubler(), Batcher(4, 1)

    async def scenario():
        abandoned, kept = (
            asyncio.create_task(batcher.run(model, "a", {"x": np.ones(rows)})) for rows in (3, 1)
        )
        await asyncio.sleep(0)
        abandoned.cancel()
        return await kept

    assert asyncio.run(scenario())["y"].tolist() == [2]
    assert model.calls == [("a", 1)]
