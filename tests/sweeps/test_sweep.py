import json
from unittest import mock

import pytest

from tfrl.errors import InputError
from tfrl.sweeps.space import Axis, parse_axes
from tfrl.sweeps.sweep import Sweep, SweepSettings

pytestmark = pytest.mark.quick


def make(flags=None, grid=None, search=None, algo="a2c", **settings):
    return Sweep.make(algo, flags or {}, SweepSettings(**settings), grid or {}, search or {})


def read(name, text):
    return text if name == "text" else json.loads(text)


def test_lists_brackets_and_ranges():
    entries = ["text=[64,64], [8],mod:Id-v0", "rate=1e-4:1e-2:log", "count = 1:8"]
    assert parse_axes(entries, read) == {
        "text": Axis(["64,64", "8", "mod:Id-v0"]),
        "rate": Axis([1e-4, 1e-2], "log"),
        "count": Axis([1, 8], "linear"),
    }


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["rate"], "Expected NAME="),
        (["rate=1,2", "rate=3"], "swept twice"),
        (["rate=0.1,1e-1"], "same value twice"),
        (["rate=2:1"], "low to high"),
        (["rate=0:1:log"], "above 0"),
        (["text=1:2"], "not a number"),
    ],
)
def test_bad_entries(entries, message):
    with pytest.raises(InputError, match=message):
        parse_axes(entries, read)


def test_a_grid_is_every_combination_on_every_seed(tmp_path):
    grid = {"gamma": Axis([0.9, 0.99]), "hidden_units": Axis([[8], [8, 8]])}
    sweep = make({"seed": 5}, grid, seeds=2)
    assert sweep.candidates == [
        {"gamma": gamma, "hidden_units": units} for gamma in (0.9, 0.99) for units in ([8], [8, 8])
    ]
    names = [trial.name for trial in sweep.trials()]
    assert names[:3] == ["trial-000-seed-5", "trial-000-seed-6", "trial-001-seed-5"]
    assert len(names) == 8
    assert not sweep.early_stopping
    sweep.write(tmp_path)
    assert Sweep.read(tmp_path) == sweep


@pytest.mark.parametrize("given", ["log.csv", "l*.csv", "~/log.csv", "~/l*.csv"])
def test_a_log_is_recorded_so_that_any_working_directory_finds_it(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("tfrl.sweeps.sweep.Run", mock.Mock())
    (tmp_path / "log.csv").touch()
    sweep = make({"dataset": given, "env": "Pendulum-v1"}, algo="bc")
    assert sweep.flags["dataset"] == str(tmp_path / given.removeprefix("~/"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"gamma": Axis([0.9, 1.5])}}, "`gamma` must be at most 1"),
        ({"search": {"gamma": Axis([0.9, 1.5], "linear")}}, "`gamma` must be at most 1"),
        ({"flags": {"env": "Nowhere-v0"}}, "Nowhere"),
        ({"grid": {f"n{i}": Axis(list(range(100))) for i in range(9)}}, "at most 10,000"),
        ({"seeds": 10**12}, "at most 10,000"),
        ({"flags": {"eval_episodes": 0}}, "ranks by validation"),
        ({"flags": {"run_dir": "here"}}, "takes no run_dir"),
        ({"flags": {"gamma": 0.9}, "grid": {"gamma": Axis([0.8])}}, "both swept and set"),
        ({"grid": {"seed": Axis([1, 2])}}, "`seeds=COUNT`"),
        ({"grid": {"gamma": Axis([0.8, 0.9], "linear")}}, "use `search`"),
        ({"grid": {"gamma": Axis([0.8])}, "search": {"steps": Axis([9])}}, "not both"),
    ],
)
def test_bad_sweeps_are_refused_without_ray(arguments, message):
    with pytest.raises(InputError, match=message):
        make(**arguments)


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 2}', "newer tfrl"), ('{"form', "damaged")]
)
def test_unreadable_state(tmp_path, text, message):
    (tmp_path / "sweep.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Sweep.read(tmp_path)
