"""Every use of an agent compares what it is given with what the agent was trained on."""

import contextlib
import dataclasses
import json
import sys
import zipfile
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl
from tests.toys import ROOT, Negate, Pays, Strict, random_log, small

LINE = Box(-1, 1, (1,))


def trained(env, algo="a2c"):
    agent = small(algo, "eager")
    agent.fit(env, steps=8, verbose=0)
    return agent


def reloaded(agent, path="agent.keras"):
    agent.save(path)
    return keras.saving.load_model(path)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: tfrl.EnvConfig("Pays-v0", {"pay": 7}, max_episode_steps=2), "Pays-v0"),
        (lambda: tfrl.EnvConfig(Pays, {"pay": np.float32(7)}, max_episode_steps=2), Pays),
        (lambda: gymnasium.make("Pays-v0", pay=7, max_episode_steps=2), "tests.toys:Pays-v0"),
        (lambda: gymnasium.make_vec("Pays-v0", 2, pay=7, max_episode_steps=2), "Pays"),
    ],
)
def test_an_environments_bare_name_keeps_its_arguments_and_limit(make, name):
    agent, heir = trained(make()), small("ppo", "eager")
    heir.init_from(agent)
    for each in (agent, reloaded(agent), heir):
        logs = each.fit(name, steps=8, validation_data=name, verbose=0).history
        assert [*logs["return"], *logs["val_return"], each.evaluate(name)] == [14] * 3
        assert each.evaluate(tfrl.EnvConfig("Pays-v0")) == 4


def test_building_for_a_config_makes_it_the_task():
    agent = small("a2c", "eager")
    agent.build(tfrl.EnvConfig("Pays-v0", {"pay": 7}, max_episode_steps=2))
    assert agent.fit("Pays-v0", steps=8, verbose=0).history["return"] == [14]


def test_a_class_is_not_taken_for_an_id_of_the_same_name(command):
    trained(tfrl.EnvConfig(Pays, max_episode_steps=2)).save("agent.keras")
    # The id has a time limit of its own, and gives its environment a spec.
    made = tfrl.load_agent("agent.keras", trust=True).task.env.bare()
    assert (type(made.unwrapped), made.unwrapped.spec) == (Pays, None)
    assert "Score: 2.0" in command("evaluate", "--model=agent.keras", "--trust").out


def test_a_class_is_not_taken_for_another_modules_id(spy):
    Path("spy.py").write_text("from tests import toys\nclass Pays(toys.Pays): ...")
    assert type(tfrl.EnvConfig("spy:Pays").make()).__module__ == "spy"


def test_a_wrapper_is_needed_beside_one_for_training_alone():
    extra = ["ClipReward(0, 1)", "StickyAction(0.5)"]
    agent = trained(tfrl.EnvConfig("Pays-v0", wrappers=[Negate], training_wrappers=extra))
    assert agent.evaluate(Negate(gymnasium.make("Pays-v0"))) == 4
    with pytest.raises(tfrl.InputError, match="the wrapper Negate, which this env"):
        agent.evaluate(gymnasium.Wrapper(gymnasium.make("Pays-v0")))


@pytest.mark.parametrize(
    "flag",
    [
        "--env_kwargs=token=hunter2",
        '--env_kwargs={"token": "hunter2",}',
        "--wrappers=tests.toys.Negate(token=hunter2)",
        "--wrappers=tests.toys.Negate(token='hunter2', typo=1)",
    ],
)
def test_a_mistake_beside_a_password_does_not_show_it(flag, command):
    status, out, err = command("collect", "--env=CartPole-v1", "--out=log.npz", flag)
    assert (bool(status), "hunter2" in out + err) == (True, False)


def test_a_wrapper_is_added_or_missed_but_never_dropped():
    env = tfrl.EnvConfig("Pendulum-v1", max_episode_steps=5, wrappers=[Negate])
    agent, heir = trained(env), small("td3", "eager")
    heir.init_from(agent)
    wrapped = agent.evaluate(env)
    assert heir.evaluate("Pendulum-v1") == pytest.approx(wrapped)
    assert agent.evaluate(dataclasses.replace(env, wrappers=[])) != wrapped
    assert agent.evaluate(tfrl.EnvConfig("Pendulum-v1", max_episode_steps=5)) == wrapped
    plain = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    assert agent.evaluate(Negate(plain)) == pytest.approx(wrapped)
    for each, lacking in [(agent, plain), (trained(Negate(plain)), "Pendulum-v1")]:
        with pytest.raises(tfrl.InputError, match="the wrapper Negate, which this env"):
            each.evaluate(lacking)
        with pytest.raises(tfrl.InputError, match="the wrapper Negate, which this env"):
            each.fit(lacking, steps=8)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ((Box(-5, 5, (1,), np.int64), LINE), (Box(-5, 5, (1,)), LINE)),
        ((Box(0, 255, (4, 4), np.uint8), LINE), (Box(0, 1, (4, 4)), LINE)),
        ((Box(0, 1, (2,)), LINE), (Box(0, 255, (2,)), LINE)),
        ((LINE, Box(-2, 2, (1,))), (LINE, Box(0, 100, (1,)))),
        ((LINE, Box(0, 100, (1,))), (LINE, Box(-2, 2, (1,)))),
    ],
)
def test_spaces_with_other_meanings_are_refused_everywhere(ours, theirs, command):
    agent, other, env = small("td3", "eager"), small("td3"), lambda: Strict(*theirs)
    agent.build(ours)
    other.build(theirs)
    log = random_log(env, 40)
    for use in (
        lambda: agent.fit(env, steps=8),
        lambda: agent.fit(lambda: Strict(*ours), steps=8, validation_data=env),
        lambda: agent.fit(log, steps=8),
        lambda: agent.evaluate(env),
        lambda: agent.init_from(other),
        lambda: agent.fill_replay(log),
        lambda: tfrl.estimate_return(agent, log),
    ):
        with pytest.raises(tfrl.InputError, match=r"The agent (observes|acts in|expects)"):
            use()
    assert int(agent.clock.steps) == 0


def table(**columns):
    rows = len(next(iter(columns.values())))
    return pd.DataFrame({**columns, "reward": np.arange(rows, dtype=float), "episode": 0})


def test_columns_and_labels_are_matched_by_name():
    random = np.random.default_rng(0)
    numbers = {"sensor1": random.uniform(0, 1, 30), "sensor2": random.uniform(5, 6, 30)}
    frame = table(**numbers, city=["Bern", "Oslo", "Rome"] * 10, action=["a", "b", "c"] * 10)
    first = tfrl.load_dataset(frame, columns="observations=sensor1+sensor2+city")
    agent = small("cql", "eager", num_envs=1)
    agent.fill_replay(first)
    agent, later = reloaded(agent), frame[frame.city != "Bern"]
    agent.fill_replay(tfrl.load_dataset(later, columns="observations=city+sensor2+sensor1"))
    stored = agent.trainer.replays.replay.sample(tf.constant(0, tf.int64), 50)
    seen = {
        name.removeprefix("observation_"): np.array(v) for name, v in stored.observation.items()
    }
    np.testing.assert_allclose(
        seen["numbers"], first.observations["numbers"][np.int64(stored.reward)]
    )
    assert seen["city"].tolist() == np.ravel(stored.action).tolist()
    assert set(seen["city"]) == {1, 2}

    changed = frame.rename(columns={"sensor2": "price"})
    with pytest.raises(tfrl.InputError, match="from the columns sensor1"):
        agent.fit(tfrl.load_dataset(changed, columns="observations=sensor1+price+city"), steps=1)
    renamed = frame.replace("a", "new")
    agent.fit(tfrl.load_dataset(renamed, columns="observations=sensor1+sensor2+city"), steps=1)
    assert agent.spaces.action.labels == ["a", "b", "c", "new"]


@pytest.mark.parametrize(
    ("first", "second", "is_accepted"),
    [
        ("s1+s2", "s2+s3", False),
        ("price+flow", "s1+s2", False),
        ("obs_0+obs_1", "obs_1+obs_2", False),
        ("s1+s2", "obs_0+obs_1", True),
        ("obs_0+obs_1", "price+flow", True),
    ],
)
def test_only_columns_numbered_from_zero_go_by_position(first, second, is_accepted):
    def log(names):
        columns = {name: np.linspace(0, 1, 8) for name in names.split("+")}
        return tfrl.load_dataset(
            table(**columns, action=[0, 1] * 4), columns=f"observations={names}"
        )

    agent = small("cql", "eager", num_envs=1)
    agent.fill_replay(log(first))
    refused = pytest.raises(tfrl.InputError, match="from the columns")
    with contextlib.nullcontext() if is_accepted else refused:
        agent.fill_replay(log(second))


def test_a_stream_is_checked_past_its_first_rows(monkeypatch):
    monkeypatch.setattr("tfrl.datasets.stream._PREVIEW_ROWS", 16)
    seen, actions = np.zeros((32, 1), "f"), np.r_[np.arange(31) % 3, 3]
    rows = {"observations": seen, "next_observations": seen, "actions": actions}
    rows |= {"rewards": seen[:, 0], "terminated": seen[:, 0] > 0}
    agent = small("bc", "eager")
    with pytest.raises(tfrl.InputError, match=r"Discrete\(3\), but the stream's action holds 3"):
        agent.fit(tf.data.Dataset.from_tensor_slices(rows), steps=4, verbose=0)
    assert int(agent.clock.updates) == 3


def test_filling_the_replay_leaves_a_trained_policy_as_it_was():
    agent, log = tfrl.SAC(replay_capacity=500), random_log("Pendulum-v1", 200)
    agent.init_from(ROOT / "saved_models/zoo/sac.keras")
    before = agent.predict(log.observations), agent.value(log.observations)
    agent.fill_replay(log)
    np.testing.assert_equal(
        (agent.predict(log.observations), agent.value(log.observations)), before
    )


@pytest.mark.parametrize("learns_first", [False, True])
def test_a_log_that_replaces_another_brings_its_own_scale(learns_first):
    agent = small("td3", "eager")
    large, tiny = (random_log(tfrl.EnvConfig("Pays-v0", {"pay": pay}), 16) for pay in (41.7, 0.006))
    agent.fit(large, steps=1, verbose=0) if learns_first else agent.fill_replay(large)
    agent.fill_replay(tiny)
    assert float(agent.scale_rewards.unit()) == pytest.approx(0.006)


SPY = """
import pathlib
from tests.toys import Negate, Pays
pathlib.Path("imported").touch()
"""


@pytest.fixture
def spy(tmp_path, monkeypatch):
    """A module that leaves a file when it is imported."""
    Path("spy.py").write_text(SPY)
    monkeypatch.syspath_prepend(tmp_path)
    yield Path("imported")
    sys.modules.pop("spy", None)


def with_record(path, **changes):
    """Edit the environment that a .keras file records."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(entries["config.json"])
    config["config"]["environment"] |= changes
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (entries | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("record", "given", "named_again"),
    [
        ({"env": "spy:Pays"}, [], ["--env=spy:Pays"]),
        (
            {"wrappers": ["spy.Negate"]},
            ["--env=Pays-v0"],
            ["--env=Pays-v0", "--wrappers=spy.Negate"],
        ),
    ],
)
def test_a_file_alone_runs_no_code(record, given, named_again, spy, command):
    trained(tfrl.EnvConfig("Pays-v0", {"pay": 2}, max_episode_steps=3)).save("agent.keras")
    with_record("agent.keras", **record)
    Path("config.json").write_text('{"algo": "spy:Pays"}')
    assert command("export", "--model=agent.keras", "--export_dir=models").status == 0
    for model in ("--model=agent.keras", "--model=models"):
        for line in (["evaluate"], ["collect", "--out=log.npz"]):
            status, _, err = command(*line, model, *given)
            assert status == 1
            assert "may not choose what code runs" in err
            assert "--trust" in err
    if "wrappers" in record:
        with pytest.raises(tfrl.InputError, match=r"'spy.Negate'.*trust=True"):
            keras.saving.load_model("agent.keras").evaluate("Pays-v0")
    assert not spy.exists()
    for flags in (named_again, ["--trust"]):
        assert "Score: 6.0" in command("evaluate", "--model=models", "--episodes=1", *flags).out
    assert tfrl.load_agent("agent.keras", trust=True).evaluate(named_again[0][6:]) == 6


@pytest.mark.parametrize(
    ("record", "harmless"),
    [
        ({"wrappers": ["ClipReward(-1, 0)"], "env_kwargs": {"g": 1.0}}, True),
        ({"wrappers": ["RecordVideo('videos')"]}, False),
        ({"wrappers": ["gymnasium.wrappers.TimeLimit.__init__.__globals__.get"]}, False),
        ({"env": "Ant-v5", "env_kwargs": {"xml_file": "other.xml"}}, False),
    ],
)
def test_only_stock_names_need_no_trust(record, harmless, command):
    trained(tfrl.EnvConfig("Pendulum-v1", max_episode_steps=2)).save("agent.keras")
    with_record("agent.keras", **record)
    status, _, err = command("evaluate", "--model=agent.keras", "--episodes=1")
    assert (status, "--trust" in err) == ((0, False) if harmless else (1, True))


def test_text_arguments_stay_out_of_shared_files_and_messages(command):
    arguments = {"pay": 3, "api_key": "hunter2", "login": {"password": "hunter2"}}
    wrappers = "tests.toys.Negate(token='hunter2')"
    agent = trained(tfrl.EnvConfig("Pays-v0", arguments, wrappers=wrappers))
    agent.export("model")
    with pytest.raises(tfrl.InputError, match="arguments api_key, login, which its file leaves"):
        reloaded(agent).evaluate("Pays-v0")
    with zipfile.ZipFile("agent.keras") as archive:
        contents = [archive.read(name) for name in archive.namelist()]
    contents += [path.read_bytes() for path in Path("model").rglob("*") if path.is_file()]
    assert not any(b"hunter2" in content for content in contents)
    flags = ("evaluate", "--model=model", "--episodes=1", "--trust")
    assert "Give them again in --env_kwargs" in command(*flags).err
    status, out, err = command(
        *flags, "--env_kwargs=api_key=hunter2,login=x", f"--wrappers={wrappers}"
    )
    assert (status, "Score: 12.0" in out, "hunter2" in out + err) == (0, True, False)


def test_a_file_that_is_cut_short_is_called_so(command):
    trained("Pays-v0").save("agent.keras")
    Path("agent.keras").write_bytes(Path("agent.keras").read_bytes()[:-100])
    assert "cut short" in command("evaluate", "--model=agent.keras").err
    with pytest.raises(tfrl.InputError, match="cut short"):
        tfrl.A2C().init_from("agent.keras")
