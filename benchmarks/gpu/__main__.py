"""Checks that every agent trains and exports on a GPU, and times training and exports there.

    python -m benchmarks.gpu [--parts=checks,commands,exports,training] [--agents=sac] [--rehearse]

Checks run side by side and timings one at a time. Whatever is still running at --time_limit is
stopped. The status is non-zero if a check fails or does not finish, or if a timing raises an error.
--rehearse takes the same path on the CPU with tiny sizes, so its figures mean nothing.
"""

import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from absl import flags

from apps import _program  # Before TensorFlow, which it keeps quiet.

# isort: split
import psutil
import tensorflow as tf

from benchmarks.gpu import timings, worker
from benchmarks.gpu.checks import CHECKS
from benchmarks.gpu.commands import COMMANDS
from tfrl.runtime import devices

Launch = Callable[..., worker.Results]

_PARTS = ["checks", "commands", "exports", "training"]
_ALGOS = list(dict.fromkeys(check.algo for check in CHECKS.values()))
_MOST_AT_ONCE = 8  # Each process holds over a gigabyte, on the host and on the GPU.

PARTS = flags.DEFINE_list("parts", _PARTS, "What to run.")
AGENTS = flags.DEFINE_list("agents", _ALGOS, "The agents to check.")
TIME_LIMIT = flags.DEFINE_float("time_limit", 560, "Seconds for all the parts.", lower_bound=1)
REHEARSE = flags.DEFINE_bool("rehearse", False, "Run on the CPU, with tiny sizes.")
flags.register_validator(PARTS, set(_PARTS).issuperset, f"expected some of {_PARTS}")
flags.register_validator(AGENTS, set(_ALGOS).issuperset, f"expected some of {_ALGOS}")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def broke(result: dict[str, Any]) -> bool:
    """A timing that the limit cut off has only gone unmeasured."""
    return result.get("error", worker.OUT_OF_TIME) != worker.OUT_OF_TIME


def side_by_side() -> ThreadPoolExecutor:
    """Nearly all of a check is compiling, which is work for the host's cores."""
    fitting = min(max((psutil.cpu_count() or 1) // 2, 2), _MOST_AT_ONCE)
    return ThreadPoolExecutor(1 if REHEARSE.value else fitting)


def with_command_buffers() -> dict[str, str]:
    """Flags that are already set stay, since they may say where CUDA is."""
    return {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {devices.COMMAND_BUFFERS}".strip()}


def run_checks(launch: Launch) -> int:
    """Like the other parts, prints a table and returns how many of its jobs failed."""
    names = [name for name, check in CHECKS.items() if check.algo in AGENTS.value]
    print_header("Check", "Training", "Gap to the CPU", "Gap between batch sizes", "Result")
    failures, variables = 0, with_command_buffers()  # As the commands have by default.
    with side_by_side() as pool:
        results = pool.map(lambda name: launch("check", [name], variables=variables)[name], names)
        for name, result in zip(names, results, strict=True):
            if "error" in result:
                failures += 1
                print_row(name, "", "", "", f"**failed**: {result['error']}")
            else:
                gaps = (f"{result[key]:.1g}" for key in ("devices", "batches"))
                print_row(name, f"{result['seconds']:.0f} s", *gaps, "passed")
    return failures


def run_commands(launch: Launch) -> int:
    print_header("apps.train", "It took", "Result")
    with side_by_side() as pool:
        results = list(pool.map(lambda name: launch("command", [name])[name], COMMANDS))
    for name, result in zip(COMMANDS, results, strict=True):
        verdict = f"**failed**: {result['error']}" if "error" in result else "passed"
        print_row(f"`{name}`", result.get("device", ""), verdict)
    return sum("error" in result for result in results)


def time_exports(launch: Launch) -> int:
    results = launch("export", list(timings.EXPORTS))
    sizes = (f"{rows:,} row{'s' * (rows > 1)}" for rows in timings.BATCHES)
    print_header("One call of an export, ms, GPU and CPU", *sizes)
    for name, result in results.items():
        if "error" in result:
            print_row(name, result["error"])
        else:
            pairs = zip(result["device"], result["cpu"], strict=True)
            print_row(name, *(f"{gpu:.1f} and {cpu:.1f}" for gpu, cpu in pairs))
    return sum(map(broke, results.values()))


def time_training(launch: Launch) -> int:
    names = list(timings.TRAINING)
    on_cpu = [name for name in names if timings.TRAINING[name].on_cpu_too]
    # A process reads XLA_FLAGS once, so each column has its own. The default comes first.
    columns = {
        "GPU": launch("training", names, variables=with_command_buffers()),
        "Without command buffers": launch("training", names),
        "CPU": launch("training", on_cpu, device="CPU"),
    }

    def cell(result: dict[str, Any] | None) -> str:
        if result is None:
            return ""
        return result.get("error") or f"{result['rate']:,.0f} ({result['first_fit_seconds']:.0f} s)"

    print_header("Training, steps/s (and the first fit, which compiles)", *columns)
    for name in names:
        print_row(name, *(cell(column.get(name)) for column in columns.values()))
    return sum(broke(result) for column in columns.values() for result in column.values())


def main(_: list[str]) -> None:
    started = time.monotonic()
    if REHEARSE.value:
        print("A rehearsal: the CPU stands in for the GPU, and the figures mean nothing.")
    elif gpus := tf.config.list_physical_devices("GPU"):
        model = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "A GPU")
        print(f"{model}, TensorFlow {tf.__version__}")
    else:
        _program.fail("TensorFlow finds no GPU. To try this command on the CPU, add --rehearse.")
    launch = functools.partial(
        worker.launch,
        device="CPU" if REHEARSE.value else "GPU",
        tiny=REHEARSE.value,
        deadline=started + TIME_LIMIT.value,
    )
    # The most important first, since the time limit cuts from the end.
    parts = {
        "checks": run_checks,
        "commands": run_commands,
        "exports": time_exports,
        "training": time_training,
    }
    failures = sum(run(launch) for name, run in parts.items() if name in PARTS.value)
    print(f"\nThis took {time.monotonic() - started:.0f} s.")
    if failures:
        _program.fail(f"{failures} of the jobs above failed.")


if __name__ == "__main__":
    _program.run(main)
