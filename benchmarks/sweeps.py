"""The throughput of a sweep on two workers, against one single-threaded worker.

    python -m benchmarks.sweeps [--steps=N] [--seeds=4]

Starts a Ray cluster of two one-core nodes on loopback, and runs the same `apps.sweep --address`
command on it with --workers=1 and --workers=2. The last line of output is JSON. It needs Linux.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import flags

from apps import _program
from tfrl.errors import TfrlError
from tfrl.runs.folder import RunFolder
from tfrl.runtime import extras, ray_cluster

TARGET = 1.6
STEPS = flags.DEFINE_integer("steps", 512_000, "Steps of A2C on CartPole in each trial.", 1)
SEEDS = flags.DEFINE_integer("seeds", 4, "Trials in each sweep; best an even number.", 2)


def measure(address: str, workers: int, folder: Path) -> dict[str, float]:
    """`trial_seconds` runs from the first trial's config.json to the last one's result.json."""
    command = [sys.executable, "-m", "apps.sweep", "--algo=a2c", "--env=CartPole-v1"]
    command += [f"--steps={STEPS.value}", f"--seeds={SEEDS.value}", f"--sweep_dir={folder}"]
    command += ["--eval_episodes=2", "--final_episodes=2", "--cpus=1"]
    command += [f"--address={address}", f"--workers={workers}"]
    started = time.perf_counter()
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        raise TfrlError(f"The sweep with --workers={workers} failed.")
    command_seconds = time.perf_counter() - started
    runs = [RunFolder(path) for path in folder.glob("trial-*")]
    first = min(run.config.stat().st_mtime for run in runs)
    seconds = max(run.result.stat().st_mtime for run in runs) - first
    return {
        "command_seconds": round(command_seconds, 1),
        "trial_seconds": round(seconds, 1),
        "steps_per_second": round(sum(run.read_metrics()[-1]["steps"] for run in runs) / seconds),
    }


def main(_: list[str]) -> None:
    ray_cluster.choose_mode(None)
    cluster = extras.require("ray.cluster_utils", "sweep", "This benchmark").Cluster()
    cores = os.sched_getaffinity(0)
    with ray_cluster.loopback_node() as node, tempfile.TemporaryDirectory() as scratch:
        try:
            for core in (min(cores), max(cores)):
                # A node inherits its core. Otherwise XLA would compile on the idle one too.
                os.sched_setaffinity(0, {core})
                cluster.add_node(num_cpus=1, node_ip_address=ray_cluster.LOOPBACK, **node)
            os.sched_setaffinity(0, cores)
            one, two = (measure(cluster.address, n, Path(scratch, str(n))) for n in (1, 2))
        finally:
            cluster.shutdown()
    speedup = two["steps_per_second"] / one["steps_per_second"]
    result = {
        "trials": SEEDS.value,
        "steps": STEPS.value,
        "one_worker": one,
        "two_workers": two,
        "speedup": round(speedup, 2),
        "speedup_with_startup": round(one["command_seconds"] / two["command_seconds"], 2),
        "target": TARGET,
        "met": speedup >= TARGET,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    _program.run(main)
