import csv
import json
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.toys import python
from tfrl.agent import presets
from tfrl.agent.registry import AGENTS
from tfrl.forecasting import forecast
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.runs.training import Run
from tfrl.runtime.console import rounded
from tfrl.serving.saved_policy import SavedPolicy

QUICK = ("--steps=256", "--final_episodes=2", "--eval_episodes=1", "--hidden_units=8")
SPEED = ("--algo=a2c", *QUICK)


def read(path):
    return json.loads(Path(path).read_text())


def test_one_command_from_nothing_to_a_saved_model(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    monkeypatch.setenv("TFRL_CACHE_DIR", str(tmp_path / "cache"))
    places = (f"--run_dir={tmp_path}/run", f"--export_dir={tmp_path}/models")
    finished = python("-m", "apps.train", *SPEED, *places, "--gamma=0.9", "--video_interval=200")
    assert (finished.returncode, finished.stderr) == (0, "")
    run, result = tmp_path / "run", read(tmp_path / "run/result.json")
    assert (result["steps"], result["exported"], result["device"]) == (256, "best", "CPU")
    assert finished.stdout.startswith("Device: CPU")
    assert any((tmp_path / "cache").rglob("*.pb"))
    assert result["export_path"] == f"{tmp_path}/models/1"
    assert f"Score: {rounded(result['mean_return'])} ±" in finished.stdout
    assert result["export_path"] in finished.stdout
    assert read(run / "config.json")["agent"]["gamma"] == 0.9
    assert read(run / "config.json")["versions"]["keras"] == keras.__version__
    for pattern in (
        "curve.png",
        "final.keras",
        "checkpoints/*.npz",
        "tensorboard/*/*",
        "videos/*.mp4",
    ):
        assert next(run.glob(pattern)).stat().st_size
    rows = csv.DictReader((run / "metrics.csv").read_text().splitlines())
    assert [row["steps"] for row in rows] == ["128", "256"]
    observations = np.random.default_rng(0).normal(size=(20, 4))
    exported = SavedPolicy(tmp_path / "models")({"observation": observations})["action"]
    np.testing.assert_array_equal(
        exported, keras.saving.load_model(run / "best.keras").predict(observations)
    )
    assert (
        read(tmp_path / "models/1/assets.extra/tfrl.json")["score"]["mean_return"]
        == result["mean_return"]
    )


def test_help_lists_one_algorithms_flags():
    listed = python("-m", "apps.train", "--algo=trpo", "--help").stdout
    assert "--max_kl" in listed
    assert "--steps" in listed
    assert "--clip_ratio" not in listed


def test_going_on_by_init_from_and_by_resume(command):
    assert command("train", *SPEED).status == 0
    first = "runs/a2c-CartPole-v1-1"
    flags = ("--steps=128", "--final_episodes=1", "--learning_rate=1e-9", "--run_dir=more")
    assert command("train", "--algo=a2c", f"--init_from={first}/final.keras", *flags).status == 0
    before, after = (keras.saving.load_model(f"{run}/final.keras") for run in (first, "more"))
    np.testing.assert_allclose(after.actor.flat_weights(), before.actor.flat_weights(), atol=1e-6)
    assert int(after.actor.optimizer.iterations) == 3

    assert "a2c-CartPole-v1/1" in command("train", f"--resume={first}").out
    assert "256 are already done" in command("train", f"--resume={first}", "--steps=10").err
    assert "a2c-CartPole-v1/3" in command("train", f"--resume={first}", "--steps=512").out
    assert [row["steps"] for row in RunFolder(first).read_metrics()] == [128, 256, 384, 512]
    assert "holds another run" in command("train", *SPEED, f"--run_dir={first}").err
    other = ("--algo=ppo", "--hidden_units=9", f"--init_from={first}/best.keras")
    assert "--hidden_units" in command("train", *other).err
    wider = command("train", "--algo=a2c", "--gamma=0.9", *other[1:]).err
    assert "Keep its --hidden_units" in wider and "gamma" not in wider
    with RunFolder(first).held():
        assert "in use" in command("train", f"--resume={first}", "--steps=640").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--algo is needed"),
        ("--algo=ppx", "Unknown algorithm 'ppx'. Choose one of: a2c"),
        ("--algo=a2c --env=CartPol-v1", "Did you mean: `CartPole`"),
        ("--algo=a2c --env=nowhere:Task-v0", "No module named 'nowhere'"),
        ("--algo=a2c --env_kwargs=weight=3", "unexpected keyword argument 'weight'"),
        ("--algo=a2c --max_kl=0.1", "--max_kl is no setting of a2c. It is for: trpo."),
        ("--algo=a2c --maxkl=0.1", "Unknown command line flag 'maxkl'"),
        ("--algo=a2c --gamma=2", "--gamma must be at most 1"),
        ("--algo=a2c --gamma=high", "--gamma=high"),
        ("--algo=a2c --steps=-5", "--steps must be at least 1"),
        ("--algo=a2c CartPole-v1", "unexpected argument"),
        ("--algo=td3 --env=CartPole-v1", "TD3 needs Box actions"),
        ("--algo=a2c --run_dir=file/run", "Cannot write to file/run"),
        ("--algo=a2c --export_dir=file", "Cannot write to"),
        ("--algo=a2c --run_dir=.", "is not empty"),
        ("--algo=a2c --init_from=file", "no .keras file"),
        ("--algo=a2c --vectorization=envpool", 'pip install "tfrl[envpool]"'),
        ("--algo=a2c --env=tests.toys:Counter-v0 --video_interval=9", "no rgb_array rendering"),
        ("--algo=a2c --dataset=file", "cannot use --dataset"),
        ("--algo=a2c --device=tpu", "--device must be one of auto, cpu, gpu"),
        ("--algo=bcq", "python -m apps.collect"),
        ("--algo=rdpg --series=file", "needs --column"),
        ("--resume=nowhere", "not a run folder"),
        ("--resume=nowhere --cost_limits=wear=3", "start a new run with --init_from"),
        ("--gamma=0.9", "--gamma is an agent's setting, so it needs --algo"),
        ("--resume=nowhere --frame_stack=2", "takes only --steps"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(flags, message, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    Path("file").write_text("not a folder")
    status, _, err = command("train", *flags.split())
    assert status in (1, 2)
    assert message in err
    assert len(err.splitlines()) == 1
    assert list(Path().iterdir()) == [Path("file")]


def test_a_users_environment_with_its_arguments(command):
    flags = (
        "--env=tests.toys:Counter-v0",
        "--env_kwargs=terminates=false",
        "--max_episode_steps=2",
    )
    assert "Score: 2.0" in command("train", *SPEED, *flags).out
    assert Path("saved_models/a2c-tests.toys-Counter-v0/1").is_dir()


def test_how_a_run_is_computed_is_kept_and_may_change_on_resuming(command, monkeypatch):
    asked = []
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", lambda: asked.append(1))
    assert command("train", *SPEED, "--nojit_compile", "--device=cpu", "--run_dir=run").status == 0
    assert not keras.saving.load_model("run/final.keras").get_compile_config()["jit_compile"]
    assert not asked
    more = ("--resume=run", "--steps=384", "--device=auto", "--deterministic")
    assert command("train", *more).status == 0
    assert asked
    config = read("run/config.json")
    kept = {"device": "auto", "jit_compile": False, "deterministic": True, "address": None}
    assert config["execution"] == kept


def test_a_run_has_xla_unless_it_is_deterministic(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for deterministic in (False, True):
        run = Run(Plan.make("a2c", {"deterministic": deterministic}), None, verbose=False)
        run.close()
        assert bool(run.agent.get_compile_config()["jit_compile"]) != deterministic


def test_a_diverged_run_exports_nothing(command):
    status, _, err = command("train", *SPEED, "--optimizer=sgd", "--learning_rate=1e30")
    assert (status, "finite at step" in err) == (1, True)
    assert not Path("saved_models").exists()


@pytest.mark.quick
@pytest.mark.parametrize("algo", AGENTS)
def test_every_preset_is_valid_and_yields_to_a_flag(algo):
    tasks = presets.tasks(algo)
    for task in [*tasks, "NoPreset-v0"]:
        flags = {"series": "x.csv", "column": "x"} if task == "series" else {"env": task}
        flags |= {"dataset": "x.npz"} if algo in ("bc", "bcq", "cql", "iql") else {}
        plan = Plan.make(algo, flags | {"gamma": 0.5, "steps": 77})
        assert (plan.settings["gamma"], plan.run.steps) == (0.5, 77)
        assert plan.settings["decay_steps"] in (None, 77)


@pytest.mark.parametrize(
    ("given", "interval"),
    [
        ({}, 8000),
        ({"steps": 2000}, 100),
        ({"steps": 3_200_000}, 160_000),
        ({"steps": 8_000_000, "env": "LunarLander-v3"}, 200_000),
        ({"steps": 3_200_000, "eval_interval": 5}, 5),
    ],
)
def test_a_run_of_a_chosen_length_is_validated_20_times_or_as_often_as_its_preset(given, interval):
    assert Plan.make("a2c", given).run.eval_interval == interval


@pytest.mark.quick
def test_forecasting_a_series_that_leaves_its_training_range(command):
    values = 500 + 20 * np.arange(200) + 100 * (np.arange(200) % 2)
    rows = "".join(f"{day},{value}\n" for day, value in enumerate(values))
    Path("series.csv").write_text("day,Größe\n" + rows, encoding="cp1252")
    flags = ("--series=series.csv", "--column=Größe", "--encoding=cp1252", "--window=3")
    out = command("train", "--algo=rdpg", *flags, "--steps=3000", "--run_dir=run").out
    assert "beats repeating the last value, but not least squares" in out
    errors = read("run/result.json")["mean_absolute_error"]
    assert errors["last_value"] == pytest.approx((120 + 80) / 2)
    assert errors["agent"] < 20
    assert Path("run/forecast.png").exists()
    windows = np.lib.stride_tricks.sliding_window_view(values[147:-1], 3)
    forecasts = SavedPolicy("saved_models/rdpg-series")({"observation": windows})["action"]
    assert errors["agent"] == pytest.approx(np.abs(forecasts[:, 0] - values[150:]).mean(), abs=1e-3)


def test_a_forecast_that_beats_no_baseline_is_called_so():
    errors = {"agent": 3.0, "last_value": 2.0, "least_squares": 3.0}
    assert "beats no baseline: repeating the last value" in forecast.verdict(errors)


def test_from_a_log_to_a_policy(command):
    rows = [f"{t % 5},{t % 3},{60.5 + t % 20},1,{t // 10}\n" for t in range(100)]
    Path("log.csv").write_text("temp,flow,valve,gain,batch\n" + "".join(rows))
    log = (
        "--dataset=log.csv",
        "--columns=observations=temp+flow,actions=valve,rewards=gain,episode=batch",
    )
    log += ("--estimate_updates=20",)
    out = command(
        "train", "--algo=bcq", *log, "--steps=20", "--action_range=0,100", "--run_dir=run"
    ).out
    assert "transitions:  90" in out
    assert "Estimated discounted return" in out
    result = read("run/result.json")
    assert (result["mean_return"], result["exported"]) == (None, "final")
    assert (
        30 < SavedPolicy("saved_models/bcq-log")({"observation": [[1, 1]]})["action"].item() < 100
    )

    estimate = json.loads(command("evaluate", "--model=run/final.keras", *log, "--json").out)
    assert estimate["logged_return"] == pytest.approx(sum(0.99**t for t in range(9)))
    assert estimate["policy_return"] == pytest.approx(result["estimate"]["policy_return"])


@pytest.mark.parametrize(("algo", "exported"), [("bc", "final"), ("td3", "best")])
def test_a_collected_log_with_its_environment(algo, exported, command):
    assert command("collect", "--env=Pendulum-v1", "--steps=2000", "--out=log.npz").status == 0
    flags = ("--env=Pendulum-v1", "--dataset=log.npz", "--eval_interval=256", "--run_dir=run")
    assert command("train", f"--algo={algo}", *flags, *QUICK).status == 0
    assert read("run/result.json")["exported"] == exported
    assert RunFolder("run").read_metrics()[0]["actor_loss"] != 0


def test_wrappers_stacks_and_metrics_follow_a_run_into_its_export(command):
    env = ("--env=tests.envs.simulators:Walk", "--env_kwargs=length=2", "--frame_stack=3")
    env += ("--wrappers=tests.envs.simulators.Scale(by=5)", "--log_info=cost")
    shaped = "--training_wrappers=tests.envs.simulators.Scale(by=2)"
    out = command("train", *SPEED, *env, shaped, "--run_dir=run", "--export_dir=models").out
    assert "Score: 10.0" in out
    assert "success_rate: 1, info_cost: 3" in out
    assert command("train", "--resume=run", "--steps=384", "--trust").status == 0
    last = RunFolder("run").read_metrics()[-1]
    expected = {"return": 20, "val_return": 10, "info_cost": 3, "val_success_rate": 1}
    assert {name: last[name] for name in expected} == expected
    events = (
        event
        for path in Path("run/tensorboard/validation").iterdir()
        for event in tf.compat.v1.train.summary_iterator(str(path))
    )
    plotted = {e.step for e in events for v in e.summary.value if v.tag == "epoch_info_cost"}
    assert plotted == {128, 256, 384}

    for model in ("models", "run/best.keras"):
        scores = json.loads(command("evaluate", f"--model={model}", "--json", "--trust").out)
        assert (scores["return"], scores["info_cost"]) == (10, 3)
    assert command("collect", "--model=models", "--trust", "--steps=4", "--out=log.npz").status == 0
    log = tfrl.load_dataset("log.npz")
    assert (log.observations.shape, set(log.rewards)) == ((4, 3, 1), {5})


def test_a_device_trains_and_is_scored_with_one_handle(command):
    flags = (
        "--env=tests.envs.simulators:Device",
        "--num_envs=1",
        "--eval_episodes=0",
        "--steps=16",
    )
    assert command("train", "--algo=a2c", *flags, "--nojit_compile").status == 0


def test_held_out_episodes_give_the_verdict_and_are_never_trained_on(command):
    random = np.random.default_rng(0)
    seen, taken = random.integers(2, size=(2, 400))
    rows = [f"{s},{a},{int(s == a)},0.5,1\n" for s, a in zip(seen, taken, strict=True)]
    Path("log.csv").write_text("obs,action,reward,action_probability,terminal\n" + "".join(rows))
    flags = ("--dataset=log.csv", "--holdout=0.25", "--steps=200", "--run_dir=run")
    flags += ("--eval_episodes=0",)
    assert "Verdict: better than the log" in command("train", "--algo=cql", *flags).out
    estimate = read("run/result.json")["estimate"]
    assert estimate["episodes"] == pytest.approx(100, abs=25)
    assert estimate["policy_return"] == pytest.approx(1)
    moments = keras.saving.load_model("run/final.keras").reward_moments
    assert int(moments.count.numpy()) == 400 - estimate["episodes"]
    again = command("evaluate", "--model=run/final.keras", "--dataset=log.csv", "--json").out
    assert json.loads(again)["methods"] == estimate["methods"]
