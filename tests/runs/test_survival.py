"""A run that is killed again and again ends where an unbroken one does."""

import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np

from tests.processes import in_new_process
from tests.toys import ROOT
from tfrl.runs import training
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan

FLAGS = {"steps": 5120, "eval_interval": 256, "eval_episodes": 1, "final_episodes": 1}


def go_on(folder, fatal_operation=None, delay=0.0):
    """Train or resume. Dies `delay` seconds into the given operation on the folder's files."""
    operations = []

    def watch(event, arguments):
        if event in ("open", "os.rename", "os.remove") and str(folder) in str(arguments[0]):
            operations.append(event)
            if len(operations) == fatal_operation:
                threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL]).start()

    sys.addaudithook(watch)
    if (folder / "config.json").exists():
        training.resume(folder, verbose=False)
    else:
        places = {"run_dir": str(folder), "export_dir": f"{folder}-models"}
        training.train(Plan.make("a2c", FLAGS | places | {"hidden_units": [8]}), verbose=False)


def test_sigkill_at_many_moments(tmp_path):
    moments = random.Random(0)
    assert in_new_process(go_on, tmp_path / "unbroken") == 0
    for _ in range(4):
        moment = moments.randint(15, 60), moments.uniform(0, 0.004)
        assert in_new_process(go_on, tmp_path / "killed", *moment) == -signal.SIGKILL
    assert len(RunFolder(tmp_path / "killed").read_metrics()) > 2
    assert in_new_process(go_on, tmp_path / "killed") == 0
    runs = [RunFolder(tmp_path / name) for name in ("unbroken", "killed")]
    np.testing.assert_equal(*(dict(np.load(max(run.checkpoints.glob("*.npz")))) for run in runs))
    np.testing.assert_equal(*([row | {"seconds": 0} for row in run.read_metrics()] for run in runs))
    assert len(runs[1].read_metrics()) == 20
    assert runs[0].read_result()["mean_return"] == runs[1].read_result()["mean_return"]


def test_sigterm_saves_and_says_how_to_resume(tmp_path):
    run = tmp_path / "my run"
    flags = [
        "--algo=a2c",
        "--notwin",
        "--steps=1e8",
        "--final_episodes=1",
        f"--run_dir={run}",
        f"--export_dir={tmp_path}",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", "apps.train", *flags, "--checkpoint_interval=1000"],
        cwd=ROOT,
        **pipes,
    ) as process:
        try:
            while process.poll() is None and not any(run.glob("checkpoints/*.npz")):
                time.sleep(0.1)
            process.terminate()
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 128 + signal.SIGTERM
    assert f"--resume='{run}'" in err
    saved = int(max(run.glob("checkpoints/*.npz")).stem[5:])
    assert f"saved at step {saved:,}" in err
    assert training.resume(run, saved + 128, verbose=False)["steps"] == saved + 128
