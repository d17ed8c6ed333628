"""A run on a log stops in time, and keeps the right one of its agents."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.estimation.test_held_out import clicks, plant
from tests.toys import small
from tfrl.datasets.identities import coins, identify
from tfrl.dynamics.validation import LogValidation
from tfrl.networks.calibration import Calibration
from tfrl.runs import logs
from tfrl.runs.choosing import Chooser, ModelledReturn
from tfrl.runs.plan import Plan


def scored(pooled, val=None, val_strayed=0.0, gaps=(0.5, 0.5), steps=0):
    row = {"steps": steps}
    parts = ("pooled", pooled, 0.0), ("val", pooled if val is None else val, val_strayed)
    for (part, value, strayed), gap in zip(parts, gaps, strict=True):
        row |= {f"{part}_return": value, f"{part}_hopeful_return": value, f"{part}_return_std": 0.1}
        row |= {f"{part}_strayed": strayed, f"{part}_action_gap": gap}
    return row


def noisy_offers(rows, seed=0):
    """The operator's choice 0 pays 1 more than the others, under noise that is three times that."""
    random = np.random.default_rng(seed)
    actions = np.where(random.random(rows) < 0.6, 0, random.integers(1, 3, rows))
    frame = pd.DataFrame(random.normal(size=(rows, 8))).add_prefix("obs_")
    return frame.assign(action=actions, reward=(actions == 0) + random.normal(0, 3, rows), done=1)


def result_of(command, *flags):
    out = command("train", "--dataset=log.csv", "--run_dir=run", *flags).out
    return json.loads(Path("run/result.json").read_text()), out


@pytest.fixture(scope="module")
def chooser():
    agent, log = small("bc", "eager"), tfrl.load_dataset(clicks(50))
    agent.fit(log, steps=1, verbose=0)
    return Chooser(agent, log, log)


@pytest.mark.parametrize(
    ("rival", "holder", "wins"),
    [
        ((5, 5, 0.1, 0), (4, 4, 0.1, 0), True),
        ((5, 5, 0.1, 0), (4.9, 4.9, 0.1, 0), False),
        ((5, 5, 0.1, 0), (1, 7, 0.1, 0.15), False),
        ((5, 5, 0.1, 0), (1, 4, 0.1, 0.15), True),
        ((5, 5, 0.1, 0), (1, 61, 0.1, 0.9), True),
        ((5 + 1e-12, 5, 0, 0), (5, 5, 0, 0), False),
        ((5, 5, 0.1, 0.15), (1, 1, 0.1, 0), False),
    ],
)
def test_a_policy_that_strays_a_little_has_the_benefit_of_the_doubt(rival, holder, wins):
    assert ModelledReturn(*rival).clearly_beats(ModelledReturn(*holder)) == wins


@pytest.mark.parametrize(
    ("rival", "holder", "wins"),
    [
        (scored(5, val=1), scored(4, val=4), True),
        (scored(1, val=5), scored(4, val=4), False),
        (scored(3, val=3), scored(9, val=1), True),
        (scored(3, val=0), scored(9, val=1), False),
        (scored(3, val=3), scored(9, val=1, val_strayed=0.5), False),
    ],
)
def test_the_larger_model_decides_unless_it_flatters_the_agent(rival, holder, wins, chooser):
    assert chooser.is_clearly_better(rival, holder) == wins


@pytest.mark.parametrize(
    ("first", "last", "stops"),
    [
        (scored(0), scored(0, gaps=(0.4, 0.51)), True),
        (scored(0), scored(0, gaps=(0.6, 0.61)), False),
        (scored(0), scored(0, gaps=(0.3, 0.49)), False),
        (scored(0), scored(1, gaps=(0.4, 0.51)), False),
        (scored(0), scored(1, gaps=(0.4, 0.51), val_strayed=0.5), True),
        (scored(0, gaps=(0.4, 0.5)), scored(0, gaps=(0.4, 0.51)), False),
        (scored(0, gaps=(0, 0)), scored(0, gaps=(0, 0)), False),
    ],
)
def test_it_stops_when_only_the_training_actions_come_nearer(first, last, stops, chooser):
    assert bool(chooser.reason_to_stop([first, last])) == stops


@pytest.mark.parametrize(("gaps", "kept"), [((0.5, 0.51), "final"), ((0.4, 0.51), "best")])
def test_an_agent_that_memorises_loses_the_benefit_of_the_doubt(gaps, kept, chooser):
    best = scored(5)
    final = scored(1, gaps=gaps) | {"pooled_hopeful_return": 9, "val_hopeful_return": 9}
    assert chooser.winner({"final": final, "best": best}, [best, final]) == kept


@pytest.mark.parametrize(
    ("limit", "most", "rows"), [("ROWS", 1000, 1000), ("NUMBERS", 1000, 500), ("ROWS", 9000, None)]
)
def test_the_pooled_episodes_hold_the_validations_and_none_of_the_verdicts(
    limit, most, rows, tmp_path, monkeypatch
):
    monkeypatch.setattr(logs, f"_MOST_POOLED_{limit}", most)
    plant(600).to_csv(tmp_path / "log.csv")
    log = logs.open_log(Plan.make("iql", {"dataset": str(tmp_path / "log.csv")}), tfrl.IQL())
    pooled, validation, verdict = (
        set(identify(x)) for x in (log.pooled, log.validation, log.held_out)
    )
    assert validation <= pooled and not pooled & verdict
    assert len(log.pooled) == (rows or 3000 - len(log.held_out))


def test_validation_episodes_that_fill_the_model_serve_for_both(command, monkeypatch):
    monkeypatch.setattr(logs, "_MOST_POOLED_ROWS", 10)
    clicks(600).to_csv("log.csv")
    result, _ = result_of(command, "--algo=bc", "--steps=20", "--eval_interval=10")
    assert list(result["candidates"]) == ["final", "best"]
    for scores in (result["candidates"]["final"], pd.read_csv("run/metrics.csv").iloc[0]):
        assert scores["pooled_return"] == scores["val_return"] > 0


def test_a_rare_loss_that_the_validation_episodes_lack_still_counts(command):
    actions, seen = np.random.default_rng(0).choice(2, 6000, p=[0.2, 0.8]), np.arange(6000) + 0.5
    frame = pd.DataFrame({"obs": seen, "action": actions, "reward": 1.0 + actions, "done": 1})
    is_trained_on = coins(identify(tfrl.load_dataset(frame))) >= 0.3
    frame.loc[is_trained_on & (actions == 1) & (frame.index % 20 == 0), "reward"] = -50
    frame.to_csv("log.csv", index=False)
    result, _ = result_of(command, "--algo=iql", "--hidden_units=16", "--learning_rate=0.01")
    cloning, final = (result["candidates"][name] for name in ("cloning", "final"))
    assert (cloning["val_return"], final["val_return"]) == pytest.approx((2, 1), abs=0.1)
    assert keras.saving.load_model(f"run/{result['exported']}.keras").act([3000.0]) == 0


@pytest.mark.parametrize("algo", ["bc", "iql"])
def test_a_run_on_a_small_log_stops_before_it_has_learned_the_noise(algo, command):
    noisy_offers(1500).to_csv("log.csv", index=False)
    flags = "--steps=6000", "--eval_interval=50", "--hidden_units=64,64", "--learning_rate=1e-3"
    result, out = result_of(
        command, f"--algo={algo}", *flags, "--estimate_updates=0", "--holdout=.3"
    )
    assert result["steps"] < 3000 and "learn the log's noise by heart" in out
    agent = keras.saving.load_model(f"run/{result['exported']}.keras")
    assert (agent.predict(noisy_offers(2000, 1).filter(like="obs").to_numpy()) == 0).mean() > 0.7


def test_cloning_is_exported_if_the_agent_only_looks_better_on_its_own_episodes(command):
    noisy_offers(5000).to_csv("log.csv", index=False)
    flags = "--steps=2500", "--eval_interval=2500", "--hidden_units=128,128", "--learning_rate=3e-3"
    result, _ = result_of(
        command, "--algo=dqn", "--offline", *flags, "--estimate_updates=0", "--holdout=.6"
    )
    cloning, final = (result["candidates"][name] for name in ("cloning", "final"))
    assert final["pooled_return"] > cloning["pooled_return"]
    assert result["exported"] == "cloning"


def test_the_commands_choose_on_some_episodes_and_judge_on_others(command):
    clicks(3000).to_csv("log.csv")
    flags = ("--dataset=log.csv", "--steps=300", "--eval_interval=100", "--run_dir=run")
    out = command("train", "--algo=iql", *flags, "--hidden_units=16", "--learning_rate=0.01").out
    assert "Verdict: better than the log" in out and Path("run/estimate.png").exists()
    assert "Kept final.keras, since no other is clearly better." in out
    result = json.loads(Path("run/result.json").read_text())
    assert (result["exported"], list(result["candidates"])) == (
        "final",
        ["final", "best", "cloning"],
    )
    trained = int(keras.saving.load_model("run/final.keras").reward_moments.count.numpy())
    assert (trained, result["estimate"]["episodes"]) == pytest.approx((2100, 600), abs=70)

    Path("log.csv").rename("copy.csv")
    for model in ("final", "cloning"):
        again = command(
            "evaluate", f"--model=run/{model}.keras", "--dataset=copy.csv", "--json"
        ).out
        assert json.loads(again)["episodes"] == result["estimate"]["episodes"]


def test_cloning_is_exported_if_the_agent_is_clearly_worse(command):
    frame = clicks(3000)
    frame[(frame.action == (frame.obs == "bath")) | (frame.index % 5 == 0)].to_csv("log.csv")
    # This critic hardly learns, so its policy is as good as a random one.
    flags = ("--algo=cql", "--learning_rate=1e-9", "--hidden_units=16", "--seed=1", "--steps=300")
    command("train", *flags, "--dataset=log.csv", "--eval_interval=300", "--run_dir=run")
    result = json.loads(Path("run/result.json").read_text())
    assert result["exported"] == "cloning"
    assert result["estimate"]["policy_return"] == pytest.approx(0.7, abs=0.08)


@pytest.mark.parametrize(("slope", "exported"), [(0.0, "unchecked"), (1.0, "final")])
def test_iql_gets_a_bolder_rival_if_it_doubted_its_critics(slope, exported, command, monkeypatch):
    monkeypatch.setattr(Calibration, "sure_slope", lambda _: tf.constant(slope))
    frame = plant(400).drop(columns="done")
    rare = 1 * (np.random.default_rng(1).random(len(frame)) < 0.3)
    frame.assign(action=rare, reward=rare).to_csv("log.csv", index=False)
    flags = "--steps=400", "--eval_interval=400", "--hidden_units=16", "--learning_rate=0.01"
    result, out = result_of(command, "--algo=iql", *flags, "--estimate_updates=1")
    assert result["exported"] == exported
    assert Path("run/unchecked.keras").exists() == ("did little but clone" in out) == (not slope)
    assert keras.saving.load_model(f"run/{exported}.keras").act([0.5, 0.5]) == 1

    # A run that was killed while it chose comes to the same choice.
    Path("run/result.json").unlink()
    command("train", "--resume=run")
    assert json.loads(Path("run/result.json").read_text()) == result


def test_a_run_that_spoils_its_initial_agent_exports_that_one(command):
    frame = clicks(3000, seed=1)
    frame[(frame.action != (frame.obs == "bath")) | (frame.index % 3 == 0)].to_csv("log.csv")
    agent = small("iql", "graph", learning_rate=0.01, batch_size=128)
    agent.fit(tfrl.load_dataset(clicks(2000)), steps=400, verbose=0)
    agent.save("good.keras")
    # With no preference for the better actions, it takes up the new log's worse ones.
    flags = ("--algo=iql", "--init_from=good.keras", "--beta=0", "--steps=300")
    command("train", *flags, "--dataset=log.csv", "--eval_interval=300", "--run_dir=run")
    result = json.loads(Path("run/result.json").read_text())
    assert result["exported"] == "initial"
    assert result["estimate"]["policy_return"] == pytest.approx(0.7, abs=0.08)


@pytest.mark.parametrize(("interval", "stop"), [(500, 6000), (2000, 12_000)])
def test_a_run_stops_after_four_worse_validations_that_span_5000_updates(
    interval, stop, command, monkeypatch
):
    returns = iter([0, 0, 1, 1])  # Each epoch plays in both models.

    def validate(*_):
        row = scored(next(returns, 0))
        return {name[4:]: value for name, value in row.items() if name.startswith("val_")}

    monkeypatch.setattr(LogValidation, "__call__", validate)
    clicks(600).to_csv("log.csv")
    flags = ("--dataset=log.csv", "--steps=20000", f"--eval_interval={interval}", "--run_dir=run")
    flags += ("--hidden_units=4", "--batch_size=4")
    assert "Training stopped, since" in command("train", "--algo=iql", *flags).out
    assert json.loads(Path("run/result.json").read_text())["steps"] == stop
