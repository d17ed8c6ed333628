"""The model server under 64 concurrent clients on loopback. The last line printed is JSON.

python -m benchmarks.serving --model=SAVED_MODEL_DIR           batching on against off
python -m benchmarks.serving --model=SAVED_MODEL_DIR --soak    100k requests, two version swaps
"""

import asyncio
import contextlib
import dataclasses
import functools
import json
import math
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import urllib3
from absl import flags

from apps._program import run
from tfrl.errors import InputError, TfrlError
from tfrl.runtime.files import staged
from tfrl.serving.remote_policy import RemotePolicy
from tfrl.serving.saved_policy import find_saved_model

MODEL = flags.DEFINE_string("model", None, "A SavedModel, or a folder of numbered versions.")
CLIENTS = flags.DEFINE_integer("clients", 64, "Concurrent connections.", lower_bound=1)
SECONDS = flags.DEFINE_float("seconds", 3.0, "The length of each timed run.", lower_bound=0.1)
SOAK = flags.DEFINE_bool("soak", False, "Count failures and memory over two version swaps.")
REQUESTS = flags.DEFINE_integer("requests", 100_000, "The length of the soak.", lower_bound=1000)

REPEATS = 3
SWAP_PATIENCE_SECONDS = 60
CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclasses.dataclass
class Server:
    process: subprocess.Popen[str]
    port: int
    request: bytes

    def megabytes(self) -> float:
        return round(psutil.Process(self.process.pid).memory_info().rss / 1e6, 1)

    def version(self) -> int:
        url = f"http://127.0.0.1:{self.port}/v1/models/policy/metadata"
        return int(urllib3.request("GET", url).json()["model_spec"]["version"])


@dataclasses.dataclass
class Tally:
    latencies: list[float] = dataclasses.field(default_factory=list)
    failures: int = 0
    sent: int = 0


@contextlib.contextmanager
def started(base: Path, *options: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "apps.serve", f"--model_base_path={base}"]
    command += ["--model_name=policy", "--rest_api_port=0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            found = re.search(r"http://\S+", process.stdout.readline())
            if not found:
                raise TfrlError("the server did not start")
            url = urllib.parse.urlsplit(found[0])
            assert url.port
            yield Server(process, url.port, one_row_request(url))
        finally:
            process.terminate()


def one_row_request(url: urllib.parse.SplitResult) -> bytes:
    """A whole HTTP request, built once so that the clients take little of the server's cores."""
    random = np.random.default_rng(0)
    row = {}
    for name, spec in RemotePolicy(url.geturl()).inputs.items():
        shape = spec.shape.as_list()[1:]
        value = (
            random.normal(size=shape)
            if spec.dtype.is_floating
            else np.full(shape, spec.dtype.is_bool)
        )
        row[name] = value.astype(spec.dtype.as_numpy_dtype).tolist()
    body = json.dumps({"instances": [row]})
    head = f"POST {url.path}:predict HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def load(server: Server, more: Callable[[Tally], bool]) -> Tally:
    """Each client sends its next request when the last is answered, for as long as `more`."""
    tally = Tally()

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while more(tally):
            tally.sent += 1
            start = time.perf_counter()
            writer.write(server.request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(CONTENT_LENGTH.findall(head)[0]))
            tally.latencies.append(time.perf_counter() - start)
            tally.failures += not head.startswith(b"HTTP/1.1 200")

    async def client() -> None:
        while more(tally):
            reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
            try:
                await converse(reader, writer)
            except (OSError, asyncio.IncompleteReadError):
                tally.failures += 1
            finally:
                writer.close()

    async def clients() -> None:
        await asyncio.gather(*(client() for _ in range(CLIENTS.value)))

    asyncio.run(clients())
    return tally


def timed_run(server: Server, seconds: float) -> dict[str, float]:
    start = time.perf_counter()
    tally = load(server, lambda _: time.perf_counter() < start + seconds)
    if tally.failures:
        raise TfrlError(f"{tally.failures} of {tally.sent} requests failed")
    rate = tally.sent / (time.perf_counter() - start)
    median, tail = 1000 * np.percentile(tally.latencies, [50, 99])
    return {"requests_per_second": rate, "p50_ms": median, "p99_ms": tail}


def compare_batching(base: Path) -> dict[str, Any]:
    with started(base) as batched, started(base, "--noenable_batching") as unbatched:
        servers = {"batching_on": batched, "batching_off": unbatched}
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in servers}
        for server in servers.values():
            timed_run(server, 0.5)
        for _ in range(REPEATS):  # In turns, so that a slow spell of the machine falls on both.
            for name, server in servers.items():
                runs[name].append(timed_run(server, SECONDS.value))
    medians = {
        name: {key: round(statistics.median(one[key] for one in each), 2) for key in each[0]}
        for name, each in runs.items()
    }
    on, off = (medians[name]["requests_per_second"] for name in servers)
    return {"clients": CLIENTS.value, **medians, "speedup": round(on / off, 2)}


def soak(base: Path) -> dict[str, Any]:
    """Ten stretches of load with memory read after each. The fourth and seventh see a swap."""
    stretch = math.ceil(REQUESTS.value / 10)
    sent = failures = 0
    memory = []

    def unfinished(swap: Future[None] | None, tally: Tally) -> bool:
        # A stretch runs on until its swap is over, so that all of the swap is under load.
        return tally.sent < stretch or (swap is not None and not swap.done())

    with started(base) as server, ThreadPoolExecutor(1) as background:
        for index in range(10):
            swap = background.submit(swap_version, base, server) if index in (3, 6) else None
            tally = load(server, functools.partial(unfinished, swap))
            if swap:
                swap.result()
            sent += tally.sent
            failures += tally.failures
            memory.append(server.megabytes())
        swaps = server.version() - 1
    return {
        "clients": CLIENTS.value,
        "requests": sent,
        "failures": failures,
        "version_swaps": swaps,
        "server_megabytes": memory,
        "growth_megabytes": round(memory[-1] - memory[0], 1),
    }


def swap_version(base: Path, server: Server) -> None:
    version = server.version() + 1
    with staged(base / str(version)) as draft:
        shutil.copytree(base / "1", draft)
    deadline = time.monotonic() + SWAP_PATIENCE_SECONDS
    while server.version() != version:
        if time.monotonic() > deadline:
            raise TfrlError(f"the server never took up version {version}")
        time.sleep(0.1)


def main(_: list[str]) -> None:
    if not MODEL.value:
        raise InputError("--model is required: a SavedModel, or a folder of numbered versions")
    with tempfile.TemporaryDirectory() as scratch:
        base = Path(scratch)
        shutil.copytree(find_saved_model(Path(MODEL.value)), base / "1")
        print(json.dumps(soak(base) if SOAK.value else compare_batching(base)))


if __name__ == "__main__":
    run(main)
