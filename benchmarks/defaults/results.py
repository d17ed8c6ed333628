"""Makes runs and keeps their results, one JSON line for each."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.defaults import returns
from benchmarks.defaults.tasks import TASKS
from benchmarks.runners.protocol import Policy, Workload

COMMITTED = Path(__file__).with_name("results.jsonl")


class Run(NamedTuple):
    """All that tells one result from another."""

    side: str
    algo: str
    task: str
    fingerprint: str
    steps: int
    seed: int
    settings: str = "{}"  # As JSON.

    @classmethod
    def of(cls, side: str, algo: str, task: str, seed: int, settings: str = "{}") -> Self:
        steps = TASKS[task].budget(algo)
        return cls(side, algo, task, TASKS[task].fingerprint, steps, seed, settings)

    @classmethod
    def constant(cls, task: str) -> Self:
        """The key of the best constant action's return."""
        return cls("constant", "", task, TASKS[task].fingerprint, steps=0, seed=0)


class Result(NamedTuple):
    mean_return: float | None  # None if training diverged.
    cpu_seconds: float


def read(*paths: Path) -> dict[Run, Result]:
    lines = [line for path in paths if path.exists() for line in path.read_text().splitlines()]
    return {
        Run(*map(row.get, Run._fields)): Result(*map(row.get, Result._fields))
        for row in map(json.loads, lines)
    }


def append(path: Path, run: Run, result: Result) -> None:
    with path.open("a") as file:
        file.write(json.dumps(run._asdict() | result._asdict()) + "\n")


def train_and_record(workload: Workload, train: Callable[[Run], Policy | None]) -> dict:
    """A runner's work. Each result is written as soon as it is known."""
    for run in map(Run._make, workload["runs"]):
        task, began = TASKS[run.task], time.process_time()
        if task.fingerprint != run.fingerprint:
            raise RuntimeError(f"The task {run.task} has changed since the benchmark started.")
        policy = train(run)
        seconds = round(time.process_time() - began, 1)
        found = None if policy is None else round(returns.expected_return(task, policy), 5)
        append(Path(workload["results"]), run, Result(found, seconds))
    return {}
