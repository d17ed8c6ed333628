"""One search on a real local Ray, in which a worker dies, a trial fails and the user stops it.

Its algorithm is from outside the package, so that each worker must find that too.
"""

import contextlib
import ipaddress
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tfrl.errors import InputError
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings import ExecutionSettings
from tfrl.sweeps import running
from tfrl.sweeps.cluster import Resources
from tfrl.sweeps.outcomes import TrialOutcome
from tfrl.sweeps.sweep import Sweep

pytestmark = pytest.mark.usefixtures("restored_registry")

MISHAPS = '''
"""CartPole, with one mishap in each trial once that trial has finished an epoch."""
import os, pathlib, shutil, signal, time
import gymnasium, psutil
from gymnasium.envs.classic_control import CartPoleEnv

class Mishaps(CartPoleEnv):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.run = None

    def reset(self, **arguments):
        if self.run is None:
            paths = (pathlib.Path(file.path) for file in psutil.Process().open_files())
            self.run = next((path.parent for path in paths if path.name == ".lock"), None)
        if self.run and (self.run / "metrics.csv").exists():
            self.strike(pathlib.Path(__file__).with_name(self.run.name + ".csv"))
        return super().reset(**arguments)

    def strike(self, before):
        if not before.exists():
            shutil.copy(self.run / "metrics.csv", before)
            if "000" in before.name:
                os.kill(os.getpid(), signal.SIGKILL)
            if "001" in before.name:
                raise KeyError("the pole broke")
            time.sleep(600)

gymnasium.register("Mishaps-v0", Mishaps, max_episode_steps=50)
'''
FLAGS = [
    "--algo=tests.outside_algorithms:Penalized",
    "--num_envs=8",
    "--rollout_steps=8",
    "--env=mishaps:Mishaps-v0",
    "--steps=768",
    "--eval_interval=256",
    "--eval_episodes=1",
    "--final_episodes=2",
    "--jit_compile=false",
]
SEARCH = ["--search=kl_weight=0.1:10:log", "--search=hidden_units=[8],[8,4]", "--samples=3"]
TRIALS = [f"trial-00{index}-seed-0" for index in range(3)]


def launch(home, *arguments):
    variables = {
        "HOME": str(home),
        "PYTHONPATH": os.pathsep.join([str(home), str(Path(__file__).parents[2])]),
        # Ray's workers would otherwise give way to everything else on a busy machine.
        "RAY_worker_niceness": "0",
    }
    return subprocess.Popen(
        [sys.executable, "-m", "apps.sweep", *arguments],
        cwd=home,
        env={k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    return SimpleNamespace(output=output, status=process.returncode)


def observe(driver):
    seen = SimpleNamespace(processes=driver.children(recursive=True), commands=[], hosts=set())
    for process in [driver, *seen.processes]:
        with contextlib.suppress(psutil.NoSuchProcess):
            seen.commands.append(" ".join(process.cmdline()))
            for link in process.net_connections():
                seen.hosts |= {
                    end.ip.removeprefix("::ffff:") for end in (link.laddr, link.raddr) if end
                }
    return seen


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "mishaps.py").write_text(MISHAPS)
    folder = home / "my sweep"
    process = launch(home, *FLAGS, *SEARCH, "--workers=2", "--sweep_dir=my sweep")
    awaited = [folder / TRIALS[0] / "result.json", home / f"{TRIALS[2]}.csv"]
    deadline = time.monotonic() + 400
    while not all(path.exists() for path in awaited):
        if process.poll() is not None or time.monotonic() > deadline:
            process.terminate()
            pytest.fail(finish(process).output)
        time.sleep(0.2)
    seen = observe(psutil.Process(process.pid))
    process.send_signal(signal.SIGINT)
    stopped = finish(process)
    drawn = Sweep.read(folder).candidates
    resumed = finish(launch(home, "--resume=my sweep", "--workers=1", "--trust"))
    return SimpleNamespace(
        home=home, folder=folder, seen=seen, stopped=stopped, drawn=drawn, resumed=resumed
    )


def test_the_local_ray_stays_on_loopback(story):
    assert story.seen.hosts
    assert all(ipaddress.ip_address(host).is_loopback for host in story.seen.hosts)
    assert any("--node_ip_address=127.0.0.1" in command for command in story.seen.commands)
    assert not any("dashboard.py" in command for command in story.seen.commands)


def test_a_stop_says_how_to_go_on_and_leaves_no_process(story):
    assert story.stopped.status == 128 + signal.SIGINT
    assert "python -m apps.sweep --resume='my sweep' --workers=2 --trust" in story.stopped.output
    alive = [process for process in story.seen.processes if process.is_running()]
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_a_failed_trial_is_named_and_the_rest_go_on(story):
    (line,) = (line for line in story.stopped.output.splitlines() if "failed" in line)
    assert TRIALS[1] in line
    assert "the pole broke" in line
    assert "Traceback" not in story.stopped.output


@pytest.mark.parametrize("name", TRIALS, ids=["killed", "failed", "stopped"])
def test_a_trial_goes_on_from_its_checkpoint(story, name):
    run = RunFolder(story.folder / name)
    # The rows hold timings, so a fresh start would not repeat them.
    before = (story.home / f"{name}.csv").read_text().splitlines()
    assert run.metrics.read_text().splitlines()[:2] == before[:2]
    assert [row["steps"] for row in run.read_metrics()] == [256, 512, 768]
    assert run.read_result()["export_path"] == str(run.path / "saved_model" / "1")
    assert run.read_plan().settings["kl_weight"] == story.drawn[TRIALS.index(name)]["kl_weight"]
    assert run.read_plan().run.threads == 1
    assert run.read_plan().execution == ExecutionSettings(device="cpu", jit_compile=False)


def test_the_end_is_a_ranking_and_a_command(story):
    assert story.resumed.status == 0, story.resumed.output
    assert "2 trials to run" in story.resumed.output
    assert Sweep.read(story.folder).candidates == story.drawn
    outcomes = [TrialOutcome.read(story.folder / name) for name in TRIALS]
    merits = [(outcome.validation, sum(outcome.curve)) for outcome in outcomes]
    best = story.drawn[merits.index(max(merits))]
    words = shlex.split(story.resumed.output.splitlines()[-1].removeprefix("Best settings: "))
    assert {"apps.train", *FLAGS, f"--kl_weight={best['kl_weight']}"} < set(words)
    assert sorted(path.name for path in story.folder.iterdir()) == [".lock", "sweep.json", *TRIALS]


def test_a_sweep_is_never_overwritten_or_run_twice(story):
    sweep = Sweep.read(story.folder)
    with pytest.raises(InputError, match="holds another sweep"):
        running.start(sweep, story.folder, Resources(), print)
    with RunFolder(story.folder).held(), pytest.raises(InputError, match="in use"):
        running.resume(story.folder, Resources(), print)
    assert len(running.resume(story.folder, Resources(), print).standings) == 3


def test_the_sweep_can_be_plotted(story, command):
    plotted = command("plot", story.folder)
    assert plotted.status == 0, plotted.err
    assert plotted.out.count("kl_weight=") == 3
    assert Path("comparison.png").read_bytes().startswith(b"\x89PNG")
