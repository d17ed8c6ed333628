import shlex

import pytest

from tfrl.sweeps.outcomes import TrialOutcome, rank, ranking_table, train_command
from tfrl.sweeps.sweep import Sweep

pytestmark = pytest.mark.quick


def test_ranking_goes_by_validation_and_never_by_score(tmp_path, write_run):
    sweep = Sweep("a2c", {}, [0, 1], 4, [{"gamma": g} for g in (0.1, 0.2, 0.3, 0.4)], {}, False)
    curves = [[1, 2, 3, 4], [1, 1, 1, 9], [1, 9, 9, 2], [50, 50, 50, 50]]
    for trial in sweep.trials():
        finished = trial != (3, 1)
        score = 100.0 - trial.candidate if finished else None
        write_run(tmp_path / trial.name, curves[trial.candidate], score)
    standings = rank(sweep, tmp_path)
    # 2 ties with 1 but learned sooner, and 3 lost a seed.
    assert [standing.candidate for standing in standings] == [2, 1, 0, 3]
    lines = [line.split() for line in ranking_table(sweep, standings).splitlines()]
    assert lines[1] == ["1", "002", "9.00", "±", "0.00", "5.25", "98.0", "2/2", "0.3"]
    assert "1/2" in lines[4]


def test_an_outcome_is_the_exported_agents(tmp_path, write_run):
    assert TrialOutcome.read(write_run(tmp_path, [1, 9, 3, 2], exported="final")).validation == 2


def test_reaching_the_target_is_not_being_stopped(tmp_path, write_run):
    assert TrialOutcome.read(write_run(tmp_path / "a", [1, 2], target_return=5)).stopped_early
    assert not TrialOutcome.read(write_run(tmp_path / "b", [1, 6], target_return=5)).stopped_early


def test_the_command_survives_a_shell():
    flags = {"dataset": "my log's $HOME.csv", "env_kwargs": {"g": 9.8}, "twin": False}
    sweep = Sweep("sac", flags, [0], 1, [{"hidden_units": [8, 4], "decay_steps": None}], {}, False)
    assert shlex.split(train_command(sweep, 0))[2:] == [
        "apps.train",
        "--algo=sac",
        "--dataset=my log's $HOME.csv",
        '--env_kwargs={"g": 9.8}',
        "--twin=false",
        "--hidden_units=8,4",
        "--decay_steps=none",
    ]
