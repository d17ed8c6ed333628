"""Runs jobs in a process of their own, which can be given variables and be stopped on time.

The process prints a line as each job ends, so one that crashes or is stopped keeps its earlier
results. A result with an "error" is a job that failed, or that the process did not reach.
"""

import json
import os
import subprocess
import sys
import time
import traceback
from typing import Any

from benchmarks import peers
from benchmarks.gpu import checks, commands, timings

Results = dict[str, dict[str, Any]]  # By the job's name.

OUT_OF_TIME = "out of time"
_MARK = "result: "
_KINDS = {
    "check": checks.run,
    "command": commands.run,
    "training": timings.training,
    "export": timings.export_call,
}


def launch(
    kind: str,
    names: list[str],
    *,
    device: str,
    tiny: bool,
    deadline: float,
    variables: dict[str, str] | None = None,
) -> Results:
    """`deadline` is on the clock of `time.monotonic`."""
    # Without growth, the first process would take all of the GPU's memory.
    environment = os.environ | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"} | (variables or {})
    if device == "CPU":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, "-m", __name__, json.dumps([kind, names, device, tiny])]
    try:
        done = subprocess.run(
            command,
            cwd=peers.HERE.parent,
            env=environment,
            capture_output=True,
            timeout=max(deadline - time.monotonic(), 0),
        )
    except subprocess.TimeoutExpired as stopped:
        output, errors, unfinished = stopped.stdout, stopped.stderr, OUT_OF_TIME
    else:
        output, errors = done.stdout, done.stderr
        unfinished = f"the process exited with status {done.returncode}"
    results: Results = {name: {"error": unfinished} for name in names}
    for line in (output or b"").decode(errors="replace").splitlines():
        if line.startswith(_MARK):
            results |= json.loads(line.removeprefix(_MARK))
    if any(result.get("error", OUT_OF_TIME) != OUT_OF_TIME for result in results.values()):
        ending = (errors or b"").decode(errors="replace").splitlines()[-40:]
        print(*ending, sep="\n", file=sys.stderr)
    return results


def main(kind: str, names: list[str], device: str, tiny: bool) -> None:
    for name in names:
        try:
            result = _KINDS[kind](name, device, tiny)
        except Exception as error:  # The other jobs still have something to say.
            traceback.print_exc()
            result = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"}
        print(_MARK + json.dumps({name: result}), flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
