import math

import numpy as np
import pytest
from matplotlib.image import imread

from tfrl.errors import InputError
from tfrl.sweeps.comparison import gather, score_table
from tfrl.sweeps.intervals import bootstrap, interquartile_mean
from tfrl.sweeps.picture import band, draw_comparison
from tfrl.sweeps.sweep import Sweep

pytestmark = pytest.mark.quick


def test_the_interquartile_mean_ignores_outliers():
    assert interquartile_mean([1000, 1, 2, 3, 4, -1000, 0, 9]) == 2.5
    assert interquartile_mean([1, 2, 6]) == 3
    assert math.isnan(bootstrap([4.0]).low)


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    samples = np.random.default_rng(1).normal(size=(300, 20))
    covered = [each.low < 0 < each.high for each in map(bootstrap, samples)]
    assert 0.89 < np.mean(covered) < 0.98


@pytest.fixture
def folders(tmp_path, write_run):
    sweep = Sweep("a2c", {}, [0, 1], 2, [{"gamma": 0.5}, {"gamma": 0.9}], {}, False)
    sweep.write(tmp_path / "sweep")
    for trial in sweep.trials():
        level = 10.0 * trial.candidate + 2 * trial.seed
        flags = sweep.candidates[trial.candidate] | {"seed": trial.seed}
        write_run(tmp_path / "sweep" / trial.name, [level] * 4, level, **flags)
    unfinished = write_run(tmp_path / "more", [17, 17], None, gamma=0.9, seed=7)
    return [tmp_path / "sweep", unfinished, write_run(tmp_path / "ppo", [5] * 4, 5.0, "ppo")]


def test_runs_group_by_all_but_the_seed(folders):
    lines = score_table(gather([*folders, folders[0]])).splitlines()
    assert [" ".join(line.split()) for line in lines[1:]] == [
        "CartPole-v1 a2c gamma=0.9 2/3 11.0 [10.0, 12.0]",
        "CartPole-v1 ppo 1/1 5.00 -",
        "CartPole-v1 a2c gamma=0.5 2/2 1.00 [0.00, 2.00]",
    ]


def test_a_curve_uses_the_runs_that_got_that_far(folders):
    rows = band(gather(folders)[0], "val_return")
    assert rows[:, :2].tolist() == [[1000, 13], [2000, 13], [3000, 11], [4000, 11]]
    assert rows[-1, 2:].tolist() == [10, 12]


def test_a_repeated_seed_counts_once(tmp_path, write_run):
    with pytest.warns(UserWarning, match="left out"):
        (group,) = gather([write_run(tmp_path / name, [1]) for name in "ab"])
    assert len(group.runs) == 1


def test_the_picture_has_a_panel_for_each_task(folders, tmp_path, write_run):
    other = write_run(tmp_path / "other", [1, 2], env=r"$\notmath$-v0")
    draw_comparison(gather(folders), "val_return", 8, tmp_path / "one.png")
    draw_comparison(gather([*folders, other]), "val_return", 8, tmp_path / "two.png")
    assert len(imread(tmp_path / "two.png")) > 1.8 * len(imread(tmp_path / "one.png"))


def test_mistakes_are_named(folders, tmp_path):
    with pytest.raises(InputError, match="They log: epoch, steps, val_return"):
        draw_comparison(gather(folders), "reward", 8, tmp_path / "out.png")
    with pytest.raises(InputError, match="suffix"):
        draw_comparison(gather(folders), "val_return", 8, tmp_path / "out.txt")
    with pytest.raises(InputError, match="neither a run folder nor a sweep"):
        gather([tmp_path])
