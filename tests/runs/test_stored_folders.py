"""Run folders, sweeps and SavedModels that a release wrote still open, resume and serve."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.toys import ROOT
from tfrl.runs import training
from tfrl.runs.folder import RunFolder
from tfrl.serving.model_store import ModelStore
from tfrl.sweeps.outcomes import rank
from tfrl.sweeps.sweep import Sweep
from tfrl.sweeps.trial import Job

PLAIN = {"verbose": False, "flags": {"jit_compile": False}}


@pytest.fixture(autouse=True)
def no_curve(monkeypatch):
    monkeypatch.setattr(training, "draw_curve", lambda *_: None)


def steps_of(run):
    return [row["steps"] for row in RunFolder(run).read_metrics()]


@pytest.mark.parametrize("release", "12")
def test_each_saved_model_is_served_with_its_old_answers(release):
    folder = ROOT / "tests/stored" / release / "folders"
    answers = json.loads((folder / "answers.json").read_text())
    assert len(answers) == len(list(folder.rglob("saved_model.pb"))) > 0
    for path, calls in answers.items():
        model = ModelStore((folder / path).parent, print).live.model
        for name, call in calls.items():
            found = model.run(name, model.signatures[name].cast(call["inputs"]))
            for key, expected in call["outputs"].items():
                np.testing.assert_allclose(found[key], expected, atol=1e-5)


def test_a_run_goes_on_with_its_wrappers_and_stack(stored):
    result = training.resume("wrapped", 48, **PLAIN)
    assert (result["mean_return"], steps_of("wrapped")) == (6 * -0.5, [16, 32, 48])
    assert result["export_path"] == str(stored / "models/wrapped/2")


def test_an_offline_run_goes_on_with_its_holdout(stored):
    before = RunFolder("offline").read_result()["estimate"]
    after = training.resume("offline", 48, **PLAIN)["estimate"]
    assert (after["held_out"], after["episodes"], steps_of("offline")) == (True, 5, [16, 32, 48])
    assert after["logged_return"] == pytest.approx(before["logged_return"])


def test_an_interrupted_run_ends(stored):
    first = RunFolder("interrupted").read_metrics()
    assert training.resume("interrupted", **PLAIN)["steps"] == 32
    np.testing.assert_equal(RunFolder("interrupted").read_metrics()[:-1], first)


def test_a_run_on_the_users_own_code_goes_on_once_that_is_named(stored, command):
    flags = ["--resume=own", "--steps=48", "--nojit_compile"]
    env = ["--env=own_room:Room", "--env_kwargs=city=Oslo"]
    for given, message in (
        ([], "'own_room:Room' in --env and 'city' in --env_kwargs"),
        (env, "'own_room.Bonus' in --wrappers"),
        (["--env_kwargs=city=Rome", "--trust"], "another --env_kwargs"),
    ):
        assert message in command("train", *flags, *given).err
    assert "own_room:Room" in command("plot", "own").out
    assert "own_room" not in sys.modules
    named = command("train", *flags, *env, "--wrappers=own_room.Bonus(amount=1)")
    assert ("Score: 15.0" in named.out, steps_of("own")) == (True, [16, 32, 48])
    assert all(line.isprintable() for line in named.out.split("\n"))


@pytest.mark.parametrize("release", "12")
def test_a_sweeps_trial_goes_on(release, tmp_path):
    path = shutil.copytree(ROOT / "tests/stored" / release / "folders/half-sweep", tmp_path / "s")
    sweep = Sweep.read(path)
    assert (len(sweep.trials()), len(rank(sweep, path))) == (3, 1)
    assert sweep.flags["image_axes"] == "positional"
    started = json.loads((path / sweep.trials()[0].name / "config.json").read_text())["agent"]
    assert sweep.flags["max_gradient_norm"] == started["max_gradient_norm"] == 0.5
    assert sweep.flags["weight_averaging"] == 0
    trial = path / sweep.trials()[1].name
    Job(sweep.algo, sweep.flags | sweep.candidates[1], trial, None).run()
    assert (steps_of(trial), len(rank(sweep, path))) == ([16, 32], 2)
    assert (trial / "saved_model/1").is_dir()


def test_a_finished_sweep_is_ranked_and_plotted(stored, command):
    assert "Best settings" in command("sweep", "--resume=finished-sweep").out
    assert "gamma=0.7 0/1" in " ".join(command("plot", "finished-sweep", "half-sweep").out.split())
    assert Path("comparison.png").exists()
