"""Times tfrl beside its peers on this machine's CPU, and prints a Markdown table.

    python -m benchmarks.speed [--rows=throughput,images,time_to_score] [--dataset=FILE]

Every run is a fresh process, and the sides of a row take turns. Each side is tried with one thread
and with one a core, and keeps the better, unless its row fixes the count. In a race tfrl takes its
preset's, and runs with a cold and with a warm compile cache. Figures and ratios are medians over
the repeats. A missed target is a result: only a failed run gives a non-zero status.
"""

import json
import math
import os
import platform
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from absl import app, flags

# Nothing of tfrl is imported: on Linux a runner's peak memory starts from this process's.
from benchmarks import peers, report, workloads

_NAMES = [*workloads.GROUPS, *workloads.ROWS]
_RUNNERS = sorted({side.runner for row in workloads.ROWS.values() for side in row.sides.values()})

ROWS = flags.DEFINE_list("rows", ["throughput"], f"Groups or rows, of: {', '.join(_NAMES)}.")
RUNNERS = flags.DEFINE_list("runners", _RUNNERS, "Run only these sides, as when tuning one.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Runs of each side.", lower_bound=1)
THREADS = flags.DEFINE_integer("threads", None, "Threads for every side, to try no others.", 1)
SECONDS = flags.DEFINE_float("seconds", 3, "Steady state to time in a run.", lower_bound=0.1)
TIME_CAP = flags.DEFINE_float(
    "time_cap",
    180,
    "Seconds allowed to reach a score, in rows with no cap of their own.",
    lower_bound=1,
)
DATASET = flags.DEFINE_string(
    "dataset", None, "An expert's Pendulum log: an .npz of obs, actions, rewards, episode_starts."
)
flags.register_validator(ROWS, set(_NAMES).issuperset, f"expected some of {', '.join(_NAMES)}")
flags.register_validator(RUNNERS, set(_RUNNERS).issuperset, f"expected some of {_RUNNERS}")
flags.register_validator(DATASET, lambda path: not path or Path(path).is_file(), "no such file")


def cores() -> int:
    """The cores that this process, and so every runner, may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def hardware() -> str:
    processor = platform.machine()
    if sys.platform == "linux":
        described = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.split(":")[1].strip() for line in described if line.startswith("model name"))
        processor = next(names, processor)
    memory = psutil.virtual_memory().total / 2**30
    software = f"{platform.system()}, Python {platform.python_version()}"
    return f"{processor}, {cores()} cores, {memory:.0f} GiB, {software}"


def write_synthetic_log(path: Path, episodes: int = 100, length: int = 200) -> None:
    """Random numbers in the shape of a Pendulum log, which is all that a throughput run needs."""
    random, rows = np.random.default_rng(0), episodes * length
    np.savez(
        path,
        obs=random.uniform([-1, -1, -8], [1, 1, 8], (rows, 3)).astype(np.float32),
        actions=random.uniform(-2, 2, (rows, 1)).astype(np.float32),
        rewards=random.uniform(-16, 0, rows).astype(np.float32),
        episode_starts=np.arange(rows) % length == 0,
    )


def run_side(
    side: workloads.Side, workload: dict[str, Any], threads: int | None, caches: Path
) -> dict[str, Any]:
    """One run. The compile caches of its row are kept in `caches`."""
    if not side.cache:
        return peers.launch(side.runner, workload, threads, side.variables)
    cache = caches / "warm" if side.cache == "warm" else Path(tempfile.mkdtemp(dir=caches))
    workload = workload | {"compile_cache": True}
    variables = side.variables | {"TFRL_CACHE_DIR": str(cache)}
    if side.cache == "warm" and not cache.exists():
        cache.mkdir()
        # No timed run has this seed. Any score will do: by the first one, all has been compiled.
        filling = workload | {"seed": REPEATS.value, "score": -math.inf}
        peers.launch(side.runner, filling, threads, variables)
    return peers.launch(side.runner, workload, threads, variables)


def run_row(row: workloads.Row, shared: dict[str, Any], caches: Path) -> report.Runs:
    sides = {name: side for name, side in row.sides.items() if side.runner in RUNNERS.value}
    runs: report.Runs = {name: [] for name in sides}
    # Memory does not vary with the machine's load, so one run of it is enough.
    for seed in range(1 if row.workload["kind"] == "memory" else REPEATS.value):
        for name, side in sides.items():
            workload = shared | row.workload | side.fields | {"seed": seed}
            if row.longest_lead and name != "tfrl" and "tfrl" in runs:
                workload["time_cap"] = row.longest_lead * runs["tfrl"][seed]["value"]
            if runs[name]:
                result = run_side(side, workload, runs[name][0]["threads"], caches)
            elif not side.threads and (THREADS.value or cores() == 1):
                result = run_side(side, workload, THREADS.value or 1, caches)
            elif not side.threads and (
                row.unit.endswith("/s") or side.runner in peers.ENVIRONMENTS
            ):
                one, many = (run_side(side, workload, count, caches) for count in (1, cores()))
                result = one if report.advantage(row, one, many) > 1 else many
            else:
                result = run_side(side, workload, side.threads, caches)
            runs[name].append({"value": result["peak_mb"]} | result)
    return runs


def run_rows(names: list[str], synthetic_log: Path) -> bool:
    """Prints and stores each row as it ends, and says whether every run gave a result."""
    path = peers.HERE / "results" / time.strftime("speed-%Y%m%d-%H%M%S.json")
    path.parent.mkdir(exist_ok=True)
    record: dict[str, Any] = {"version": 1, "hardware": hardware(), "rows": {}}
    print(f"{record['hardware']}; median of {REPEATS.value}\n\n{report.HEADER}", flush=True)
    for name in names:
        row = workloads.ROWS[name]
        shared: dict[str, Any] = {"seconds": SECONDS.value, "time_cap": TIME_CAP.value}
        if row.workload["algo"] == "bcq":
            log = DATASET.value if name in workloads.TIME_TO_SCORE else synthetic_log
            if not log:
                print(f"| {row.title} | skipped: give the log as --dataset=FILE.npz |", flush=True)
                continue
            shared["dataset"] = str(Path(log).resolve())
        try:
            with tempfile.TemporaryDirectory() as caches:
                runs = run_row(row, shared, Path(caches))
        except peers.RunnerError as error:
            print(f"| {row.title} | failed |", flush=True)
            print(error, file=sys.stderr)
            record["rows"][name] = {"error": str(error)}
        else:
            if not runs:
                continue
            print(*report.lines(row, runs), sep="\n", flush=True)
            record["rows"][name] = {
                "workload": shared | row.workload,
                "unit": row.unit,
                "runs": runs,
                "verdicts": report.verdicts(row, runs),
            }
        path.write_text(json.dumps(record, indent=2))
    if record["rows"]:
        print(f"\nEvery run is in {path}")
    return not any("error" in entry for entry in record["rows"].values())


def main(arguments: list[str]) -> int:
    if arguments[1:]:
        raise app.UsageError(f"Unexpected argument {arguments[1]!r}; name rows with --rows.")
    names = [name for asked in ROWS.value for name in workloads.GROUPS.get(asked, [asked])]
    with tempfile.TemporaryDirectory() as folder:
        synthetic_log = Path(folder) / "synthetic.npz"
        write_synthetic_log(synthetic_log)
        return 0 if run_rows(list(dict.fromkeys(names)), synthetic_log) else 1


if __name__ == "__main__":
    app.run(main)
