"""The time and peak memory of a run on a folder of Parquet files, for several sizes of the folder.

    python -m benchmarks.large_log [ROWS...]

Each run may take at most 2.5 GB of memory of its own, and 20 million rows would need several times
that to load. The files are sorted by action, so only a run that shuffles them can learn.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

_CAP, _FILES, _OFFERS, _READINGS = 2.5e9, 8, 4, 6


def write(folder: Path, rows: int) -> None:
    random, size = np.random.default_rng(0), rows // _FILES
    for number in range(_FILES):
        readings = {f"obs_{i}": random.normal(size=size).astype("f4") for i in range(_READINGS)}
        city, offer = random.integers(_OFFERS, size=size), number % _OFFERS
        cities = pd.Categorical.from_codes(city, list("abcd"))
        reward = random.random(size) < 0.1 + 0.2 * (city == offer)
        columns = {**readings, "obs_city": cities, "action": f"sku{offer}", "reward": reward}
        pd.DataFrame(columns).to_parquet(folder / f"{number}.parquet")


def peak_memory(command: list[str], folder: Path) -> int:
    """Of the command and its children. It is stopped if it passes the cap."""
    process, peak = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(
                peak, sum(each.memory_info().rss - each.memory_info().shared for each in family)
            )
        except psutil.NoSuchProcess:
            continue
        if peak > _CAP:
            process.kill()
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"The run failed, at a peak of {peak / 1e9:.2f} GB.")
    return peak


def main(*sizes: str) -> None:
    for rows in map(int, sizes or (2_000_000, 20_000_000)):
        with tempfile.TemporaryDirectory() as name:
            (log := Path(name, "log")).mkdir()
            write(log, rows)
            flags = ["--algo=iql", "--dataset=log", "--max_episode_steps=1", "--run_dir=run"]
            flags += ["--steps=4000", "--eval_interval=2000"]
            began = time.perf_counter()
            peak = peak_memory([sys.executable, "-m", "apps.train", *flags], log.parent)
            found = json.loads(Path(name, "run/result.json").read_text())["estimate"]
        print(
            f"{rows:,} rows: {peak / 1e9:.2f} GB, {time.perf_counter() - began:.0f} s, an estimate "
            f"of {found['policy_return']:.3f} where 0.3 is the best, {found['verdict']}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
