"""A run exports the best agent that keeps its `cost_limits`, or says that it found none."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import tests.toys  # noqa: F401, which registers Pays-v0.
import tfrl
from apps import train
from tfrl.runs import limits, training
from tfrl.runs.callbacks import EpochRecorder
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.sweeps.outcomes import TrialOutcome
from tfrl.sweeps.space import Axis
from tfrl.sweeps.sweep import Sweep, SweepSettings
from tfrl.training.evaluation import SCORING_SEED, VALIDATION_SEED

WEAR = "tests.runs.test_limits.Wear"
FLAGS = {"env": "Pays-v0", "wrappers": WEAR, "steps": 32, "eval_interval": 8, "final_episodes": 2}
FLAGS |= {"hidden_units": [2], "num_envs": 1, "rollout_steps": 8, "update_epochs": 1}
FLAGS |= {"jit_compile": False}


class Wear(gymnasium.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {"wear": 1.0}


@pytest.mark.parametrize(
    ("costs", "best"), [([4, 5, 5.1, 9], 1), ([8, 6, 7, 9], 1), ([9, 9, 1, float("nan")], 3)]
)
def test_the_best_keeps_the_limit_or_else_comes_nearest(costs, best, tmp_path):
    class Best(list):
        def keep(self):
            self.append(epoch)

        def save_if_due(self):
            pass

    agent, kept = tfrl.PPO(cost_limits={"wear": 5}), Best()
    agent.stop_training = False
    for epoch, cost in enumerate(costs):
        recorder = EpochRecorder(RunFolder(tmp_path), kept, target_return=2)  # As after a resume.
        recorder.set_model(agent)
        recorder.on_epoch_begin(epoch)
        recorder.on_epoch_end(epoch, {"steps": epoch, "val_return": epoch, "val_info_wear": cost})
    assert kept[-1] == best
    assert agent.stop_training == (best == 3)


def test_a_limit_is_kept_or_broken_only_beyond_the_sampling_error():
    costs = pd.DataFrame({"a": [4, 8, 6, 6], "b": [6] * 4, "c": 0, "d": [-1, 1, 1, 3]})
    verdicts = limits.judge(costs, {"a": 5, "b": 5, "c": 0, "d": 3})
    assert [each["kept"] for each in verdicts.values()] == [None, False, True, True]
    assert verdicts["a"]["error"] == verdicts["d"]["error"] == pytest.approx((8 / 3) ** 0.5)
    described = limits.describe(verdicts)
    assert "a: 6 an episode (sampling error 1.6 over 4 episodes), which may be on" in described
    assert "final_episodes" in described
    assert not limits.none_broken({"costs": verdicts})
    assert limits.none_broken({"costs": {"a": verdicts["a"]}})


@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("failures", [1, 2, 9, 10, 12])
def test_a_rare_cost_is_judged_as_by_wilsons_interval(failures, size):
    costs = pd.DataFrame({"a": size * (np.arange(100) < failures)})
    test = scipy.stats.binomtest(failures, 100)
    low, high = test.proportion_ci(scipy.stats.norm.cdf(2) * 2 - 1, "wilson")
    expected = None if low < 0.05 < high else high < 0.05
    assert limits.judge(costs, {"a": 0.05 * size})["a"]["kept"] == expected


@pytest.mark.parametrize(("limit", "episodes"), [(0.2, 100), (0.02, 500), (0.001, 1000)])
def test_seeing_no_failure_settles_a_limit_only_once_some_were_due(limit, episodes):
    """That takes 9 (1 - limit) / limit episodes, for three standard errors."""
    rounds = (pd.DataFrame({"info_a": [float("nan")] * 100}) for _ in range(10))
    costs = limits.costs_until_plain(rounds, {"a": limit})
    assert costs["a"].tolist() == [0] * episodes
    assert limits.judge(costs, {"a": limit})["a"]["kept"] == (episodes < 1000 or None)


class LuckyStart(gymnasium.Wrapper):
    """Wears on each of its four steps, except in the first episode of a validation or a score."""

    def reset(self, *, seed=None, options=None):
        self.wear = float(seed not in (VALIDATION_SEED, SCORING_SEED))
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        return *self.env.step(action)[:4], {"wear": self.wear}


@pytest.mark.parametrize(("episodes", "wear"), [(2, 3), (5, 3.2)])
def test_a_run_looks_again_at_a_lucky_validation_if_it_has_the_steps(episodes, wear, tmp_path):
    flags = FLAGS | {"wrappers": "tests.runs.test_limits.LuckyStart", "cost_limits": {"wear": 2.5}}
    flags |= {"eval_episodes": episodes, "steps": 8, "export_dir": str(tmp_path / "export")}
    result = training.train(
        Plan.make("ppo", flags | {"run_dir": str(tmp_path / "run")}), verbose=False
    )
    [row] = RunFolder(tmp_path / "run").read_metrics()
    assert row["val_info_wear"] == pytest.approx(wear)
    # The final score's two episodes become six, since eight steps pay for two more rounds.
    assert result["costs"]["wear"]["mean"] == pytest.approx(20 / 6)
    assert (result["episodes"], result["costs"]["wear"]["episodes"]) == (2, 6)


def test_only_an_agent_that_keeps_the_limit_is_exported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = FLAGS | {"cost_limits": {"wear": 3}, "eval_episodes": 1, "run_dir": "broken"}
    training.train(Plan.make("ppo", flags), verbose=False)
    folder = (tmp_path / "broken").rename(tmp_path / "moved")
    train.report(result := training.resume(folder))
    with pytest.raises(tfrl.TfrlError, match=r"No agent was found that keeps .*best\.keras"):
        train.require_export(result)
    assert (
        "wear: 4 an episode (sampling error 0 over 2 episodes), which BREAKS its limit of 3"
        in capsys.readouterr().out
    )
    assert not list(tmp_path.glob("saved_models/*/*"))
    assert not TrialOutcome.read(folder).keeps_limits

    flags |= {"cost_limits": {"wear": 4}, "init_from": "moved/best.keras", "run_dir": "kept"}
    train.report(training.train(Plan.make("ppo", flags | {"steps": 8})))
    printed = capsys.readouterr().out
    assert "val_info_wear: 4" in printed and "keeps its limit of 4" in printed
    assert len(list(tmp_path.glob("saved_models/*/1"))) == 1


def test_what_could_not_be_judged_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = FLAGS | {"cost_limits": {"wear": 3}}
    plan = Plan.make("ppo", flags | {"wrappers": None, "training_wrappers": WEAR})
    assert plan.run.eval_episodes == 100
    refused = pytest.raises(tfrl.InputError, match="judged without `training_wrappers`")
    with refused, pytest.warns(UserWarning, match="no step's info"):
        training.train(plan, verbose=False)
    with pytest.raises(tfrl.InputError, match="favour settings that break `cost_limits`"):
        Sweep.make("ppo", flags, SweepSettings(), {}, {"gamma": Axis([0.9, 0.99], None)})


@pytest.mark.parametrize(
    ("earlier", "flags", "expected"),
    [
        ({}, {}, (0.15, True)),
        ({"weight_averaging": 0.3}, {}, (0.3, True)),
        ({}, {"smooth_choices": False}, (0.15, False)),
        ({"cost_limits": {"wear": 4}, "smooth_choices": False}, {}, (0.15, False)),
    ],
)
def test_a_limit_that_is_added_to_a_trained_agent_brings_its_defaults(
    earlier, flags, expected, tmp_path
):
    agent, path = tfrl.PPO(hidden_units=[2], **earlier), str(tmp_path / "earlier.keras")
    agent.build("Pays-v0")
    agent.save(path)
    settings = Plan.make("ppo", {"init_from": path, "cost_limits": {"wear": 4}} | flags).settings
    assert (settings["weight_averaging"], settings["smooth_choices"]) == expected
