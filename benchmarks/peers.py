"""Installs the peers in environments of their own, and starts a runner in a fresh process."""

import json
import os
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# A peer's runner to its requirements file. Any other runner uses the project's own Python.
ENVIRONMENTS = {
    "sb3": "online",
    "sb3_defaults": "online",
    "sbx": "online",
    "rejax": "online",
    "d3rlpy": "d3rlpy",
    "d3rlpy_defaults": "d3rlpy",
}


class RunnerError(Exception):
    """A runner could not be installed, or gave no result."""


def python_for(runner: str) -> Path:
    """The runner's interpreter, installed first if it is missing or its requirements changed."""
    if runner not in ENVIRONMENTS:
        return Path(sys.executable)
    requirements = HERE / "requirements" / f"{ENVIRONMENTS[runner]}.txt"
    folder = HERE / ".peers" / ENVIRONMENTS[runner]
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing {requirements.name} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        output_of([python, "-m", "pip", "install", "--quiet", "-r", requirements])
        installed.write_text(requirements.read_text())  # Last, so a broken install is redone.
    return python


def launch(
    runner: str,
    workload: dict[str, Any],
    threads: int | None = None,
    variables: dict[str, str] | None = None,
) -> dict[str, Any]:
    """One measurement. Without `threads`, the library uses as many as it likes."""
    python = python_for(runner)
    variables = {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"} | (variables or {})
    if threads:  # These are read by PyTorch, JAX and TensorFlow.
        names = ("OMP_NUM_THREADS", "NPROC", "TF_NUM_INTRAOP_THREADS")
        variables |= dict.fromkeys(names, str(threads))
    argument = json.dumps(workload | {"launched_at": time.time()})
    command = [python, "-m", f"benchmarks.runners.{runner}_runner", argument]
    return json.loads(output_of(command, variables).splitlines()[-1]) | {"threads": threads}


def output_of(command: list[Any], variables: dict[str, str] | None = None) -> str:
    environment = os.environ | (variables or {})
    done = subprocess.run(command, cwd=HERE.parent, env=environment, capture_output=True, text=True)
    if done.returncode:
        ending = "\n".join(done.stderr.splitlines()[-15:])
        raise RunnerError(f"{command[2]} exited with status {done.returncode}:\n{ending}")
    return done.stdout
