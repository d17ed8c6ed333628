"""A run exports the best agent that keeps its `cost_limits`, or says that it found none."""

import gymnasium
import pandas as pd
import pytest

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
from tfrl.training.evaluation import VALIDATION_SEED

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


def test_a_limit_is_broken_only_beyond_the_sampling_error():
    episodes = pd.DataFrame({"info_a": [4, 8, 6, 6], "info_b": [6] * 4, "info_c": float("nan")})
    verdicts = limits.judge(episodes, {"a": 5, "b": 5, "c": 0})
    assert [each["kept"] for each in verdicts.values()] == [True, False, True]
    assert verdicts["a"]["error"] == pytest.approx(2 * (8 / 3) ** 0.5 / 2)
    assert "a: 6 an episode (sampling error 1.6), which is within" in limits.describe(verdicts)


@pytest.mark.parametrize(
    ("first", "further", "pooled", "taken"),
    [
        (6, [[4, 6], [2, 2], [0, 0], [9, 9]], 3.25, 3),  # Errors of 1.41, 1.56 and 1.65.
        (6, [[8, 8], [0, 0]], 7, 1),
        (5, [[4, 6], [6, 4]], 5, 2),
        (6, [], 6, 0),
    ],
)
def test_a_close_call_takes_further_rounds_until_it_is_plain(first, further, pooled, taken):
    rounds = iter([pd.DataFrame({"info_a": costs, "info_b": float("nan")}) for costs in further])
    logs = {"val_info_a": first, "val_info_b": float("nan")}
    found = limits.surer_costs(logs, {"a": 5, "b": 0}, rounds)
    assert found == {"val_info_a": pooled, "val_info_b": 0}
    assert len(list(rounds)) == len(further) - taken


class LuckyStart(gymnasium.Wrapper):
    """Wears on each of its four steps, except in the first episode of a validation."""

    def reset(self, *, seed=None, options=None):
        self.wear = float(seed != VALIDATION_SEED)
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        return *self.env.step(action)[:4], {"wear": self.wear}


@pytest.mark.parametrize(("episodes", "wear"), [(2, 3), (5, 3.2)])
def test_a_run_looks_again_at_a_lucky_validation_if_it_has_the_steps(episodes, wear, tmp_path):
    flags = FLAGS | {"wrappers": "tests.runs.test_limits.LuckyStart", "cost_limits": {"wear": 2.5}}
    flags |= {"eval_episodes": episodes, "steps": 8, "export_dir": str(tmp_path / "export")}
    training.train(Plan.make("ppo", flags | {"run_dir": str(tmp_path / "run")}), verbose=False)
    [row] = RunFolder(tmp_path / "run").read_metrics()
    assert row["val_info_wear"] == pytest.approx(wear)


def test_only_an_agent_that_keeps_the_limit_is_exported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = FLAGS | {"cost_limits": {"wear": 3}, "eval_episodes": 1, "run_dir": "broken"}
    training.train(Plan.make("ppo", flags), verbose=False)
    folder = (tmp_path / "broken").rename(tmp_path / "moved")
    train.report(result := training.resume(folder))
    with pytest.raises(tfrl.TfrlError, match=r"No agent was found that keeps .*best\.keras"):
        train.require_export(result)
    assert (
        "wear: 4 an episode (sampling error 0), which BREAKS its limit of 3"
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
