"""Kills runs at seeded moments, resumes each, and counts those that end as an unbroken one does.

python -m benchmarks.kills [--kills=200] [--jobs=2] [--seed=0] [--only=sac,bcq]

A moment is one of a run's operations on its files, and a share of the time until the next. So
kills fall in training, saving, scoring and exporting alike. The last line printed is JSON.
"""

import collections
import contextlib
import dataclasses
import importlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # TensorFlow reads it as it loads.

import numpy as np
from absl import flags

from tfrl.runs import training
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.runtime.compile_cache.enabling import enable_compile_cache

# After tfrl, which settles how TensorFlow loads.
import tensorflow as tf  # isort: skip

KILLS = flags.DEFINE_integer("kills", 200, "How many runs to kill.", lower_bound=1)
JOBS = flags.DEFINE_integer("jobs", 1, "Runs at a time.", lower_bound=1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the moments and the signals.")
ONLY = flags.DEFINE_list("only", None, "The cases to run; by default all.")

# This process never starts TensorFlow, so a forked run is spared the imports and nothing else.
FORK = multiprocessing.get_context("fork")
LATE_IMPORTS = ("tfrl.serving.warmup", "tensorboard.summary", "matplotlib.backends.backend_agg")
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "shutil.rmtree")

SMALL = {"steps": 512, "eval_interval": 128, "checkpoint_interval": 64, "hidden_units": [8]}
SMALL |= {"eval_episodes": 1, "final_episodes": 2, "threads": 1}
ROLLOUTS = {"env": "CartPole-v1", "num_envs": 4, "rollout_steps": 8}
REPLAY = {"batch_size": 8, "warmup_steps": 64, "replay_capacity": 300}
PENDULUM = {"env": "Pendulum-v1", "max_episode_steps": 20}
LOGGED = {"dataset": "log.npz", "batch_size": 8, "estimate_updates": 0}
CASES = {
    "a2c": ROLLOUTS,
    "a2c-target": ROLLOUTS | {"target_return": 1},
    "reinforce": {"env": "CartPole-v1", "episodes_per_update": 2, "longest_episode": 16},
    "trpo": ROLLOUTS,
    "ppo-memory": ROLLOUTS | {"memory_units": 4, "batch_size": 16},
    "cvae": ROLLOUTS,
    "pqn": ROLLOUTS | {"batch_size": 16},
    "dqn-priorities": REPLAY | {"env": "CartPole-v1", "n_step": 3, "priority_exponent": 0.6},
    "sac": REPLAY | PENDULUM,
    "td3-mixed": REPLAY | PENDULUM | LOGGED | {"dataset_share": 0.5},
    "rdpg-series": REPLAY | {"series": "series.csv", "column": "load", "memory_units": 4},
    "bc": LOGGED,
    "bcq": LOGGED | PENDULUM,
    "iql": LOGGED,
    "a2c-gymnasium": ROLLOUTS | {"twin": False, "vectorization": "async", "num_envs": 2},
}


@dataclasses.dataclass(frozen=True)
class Kill:
    case: str
    number: signal.Signals
    operation: int
    delay: float


def write_logs(base: Path) -> None:
    numbers = np.random.default_rng(0)
    np.savez(
        base / "log.npz",
        observations=numbers.uniform(-1, 1, (200, 3)),
        actions=numbers.uniform(-2, 2, (200, 1)),
        rewards=numbers.normal(size=200),
        terminals=np.arange(200) % 20 == 19,
    )
    np.savetxt(base / "series.csv", np.sin(np.arange(200) / 5), header="load", comments="")


def go_on(case: str, place: Path, operations: Connection) -> None:
    """Train or resume in a process group of its own, and report each operation on `place`."""
    os.setsid()
    enable_compile_cache()
    process = os.getpid()

    def report(event: str, arguments: tuple[object, ...]) -> None:
        if event in FILE_EVENTS and str(place) in str(arguments[0]) and os.getpid() == process:
            operations.send(time.monotonic())

    sys.addaudithook(report)
    places = {"run_dir": str(place / "run"), "export_dir": str(place / "models")}
    with contextlib.chdir(place.parent), contextlib.suppress(KeyboardInterrupt):
        if RunFolder(place / "run").config.exists():
            training.resume(place / "run", verbose=False)
        else:
            plan = Plan.make(case.partition("-")[0], SMALL | CASES[case] | places)
            training.train(plan, verbose=False)


def attempt(case: str, place: Path, kill: Kill | None = None) -> list[float]:
    """The times of a run's operations. With `kill`, the list is empty if the run ended first."""
    receiver, sender = FORK.Pipe(duplex=False)
    (child := FORK.Process(target=go_on, args=(case, place, sender))).start()
    sender.close()
    times, hit = [], kill is None
    with receiver, contextlib.suppress(EOFError):
        while True:
            times.append(receiver.recv())
            if kill and len(times) == kill.operation + 1:
                time.sleep(kill.delay)
                if hit := not RunFolder(place / "run").result.exists() and child.is_alive():
                    os.killpg(child.pid, kill.number)
    child.join()
    return times if hit else []


def outcome(place: Path) -> dict[str, object]:
    folder = RunFolder(place / "run")
    with np.load(max(folder.checkpoints.glob("*.npz"))) as checkpoint:
        state = dict(checkpoint)
    weights = tf.train.load_checkpoint(str(place / "models/1/variables/variables"))
    names = weights.get_variable_to_shape_map()
    return {
        "state": state,
        "metrics": [row | {"seconds": 0} for row in folder.read_metrics()],
        "result": folder.read_result() | {"run_dir": "", "export_path": ""},
        # A SavedModel's variables have no fixed order or names.
        "export": sorted(weights.get_tensor(name).tobytes() for name in names if "weights" in name),
    }


def faults(place: Path, unbroken: Path) -> Iterator[str]:
    result, expected = (RunFolder(each / "run").read_result() for each in (place, unbroken))
    if result is None:
        yield "it did not finish"
        return
    if result["steps"] != expected["steps"]:
        yield f"it took {result['steps']} steps, not {expected['steps']}"
    if (exports := sorted(path.name for path in (place / "models").iterdir())) != ["1"]:
        yield f"it exported {exports}"
    yield from (f"it left {path.relative_to(place)}" for path in place.rglob(".partial-*"))


def differences(place: Path, unbroken: Path) -> Iterator[str]:
    ours, theirs = outcome(place), outcome(unbroken)
    for part in ours:
        try:
            np.testing.assert_equal(ours[part], theirs[part])
        except AssertionError:
            yield f"its {part} differs"


def is_repeatable(case: str) -> bool:
    """A Python simulator's episodes in progress cannot be saved, and start again."""
    return CASES[case].get("twin", True)


def kill_and_resume(kill: Kill, place: Path) -> tuple[list[str], list[str]]:
    while not attempt(kill.case, place, kill):
        shutil.rmtree(place)
        kill = dataclasses.replace(kill, operation=kill.operation - 1)
    attempt(kill.case, place)
    unbroken = place.parent / kill.case
    found = list(faults(place, unbroken))
    different = [] if found else list(differences(place, unbroken))
    shutil.rmtree(place)
    return found, different


def choose_kills(timings: dict[str, list[float]]) -> Iterator[Kill]:
    chance, cases = random.Random(SEED.value), list(timings)
    for index in range(KILLS.value):
        gaps = np.diff(timings[case := cases[index % len(cases)]])
        operation = chance.randrange(len(gaps))
        yield Kill(case, chance.choice(SIGNALS), operation, chance.random() * gaps[operation])


def main(_: list[str]) -> None:
    cases = (ONLY.value or list(CASES))[: KILLS.value]
    if unknown := set(cases) - CASES.keys():
        sys.exit(f"Unknown cases {sorted(unknown)}. Choose from: {', '.join(CASES)}.")
    for module in LATE_IMPORTS:
        importlib.import_module(module)
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(JOBS.value, FORK) as pool:
        write_logs(base := Path(scratch))
        times = pool.map(attempt, cases, [base / case for case in cases])
        timings = dict(zip(cases, times, strict=True))
        if failed := [case for case in cases if not RunFolder(base / case / "run").read_result()]:
            sys.exit(f"These fail with no kill: {', '.join(failed)}.")
        kills = list(choose_kills(timings))
        places = [base / f"kill-{index:04}" for index in range(len(kills))]
        endings = pool.map(kill_and_resume, kills, places)
        for kill, (found, different) in zip(kills, endings, strict=True):
            repeatable = is_repeatable(kill.case)
            counts["repeatable" if repeatable else "python_simulator"].update(
                kills=1, finished_cleanly=int(not found), bit_for_bit=int(not found + different)
            )
            moment = f"{kill.number.name} at {kill.operation} of {len(timings[kill.case])}"
            print(f"{kill.case}, {moment}: {'; '.join(found + different) or 'equal'}", flush=True)
    print(json.dumps(counts))


if __name__ == "__main__":
    # Under absl's `run` TensorFlow would start, and the forks could not use the compile cache.
    main(flags.FLAGS(sys.argv))
