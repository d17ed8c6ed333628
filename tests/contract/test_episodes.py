"""Each episode's return, length and metrics, in scores and in training."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv

import tfrl
from tests.toys import FAMILIES, Match, random_log, small
from tfrl.envs.info import parse_log_info

WAYS = {"cost": ["sum", "mean", "min", "max", "last"]}


class Countdown(tfrl.TensorEnv):
    """Lasts one to five steps, and pays 2 for each. A step costs the steps that were left."""

    observation_space, action_space = Box(0, 5, (1,)), Box(-1, 1, (1,))

    def reset(self, seeds):
        return tf.floor(tfrl.noise.uniform(seeds, 1, 1.0, 6.0))

    def step(self, state, action, seeds):
        return state - 1, 2 + 0 * state[:, 0], state[:, 0] == 1

    def info(self, state):
        return {"cost": state[:, 0] + 1, "is_success": state[:, 0] == 0}


def stepped_by_python():
    return tfrl.EnvConfig(Countdown()).make()


def assert_rows_agree(episodes):
    length = episodes["length"]
    expected = {"return": 2 * length, "success": 1, "info_cost": length * (length + 1) / 2}
    expected |= {"info_cost_mean": (length + 1) / 2, "info_cost_min": 1, "info_cost_max": length}
    expected |= {"info_cost_last": 1, "length": length}
    rows = episodes.drop(columns="steps", errors="ignore")
    pd.testing.assert_frame_equal(rows, pd.DataFrame(expected), check_dtype=False, check_like=True)
    assert length.nunique() > 1


@pytest.mark.parametrize("env", [Countdown(), stepped_by_python], ids=["compiled", "python"])
def test_episodes_are_those_that_evaluate_averages(env):
    agent = small("a2c")
    agent.build(env)
    episodes = agent.episodes(env, episodes=27, log_info=WAYS)
    assert len(episodes) == 27
    assert_rows_agree(episodes)
    later = agent.episodes(env, episodes=3, seed=10_024, log_info=WAYS)
    pd.testing.assert_frame_equal(later, episodes[24:].reset_index(drop=True))
    scores = agent.evaluate(env, episodes=3, seed=10_024, log_info=WAYS, return_dict=True)
    assert scores.pop("return_std") == pytest.approx(np.std(later["return"]))
    assert scores == pytest.approx(later.mean().rename({"success": "success_rate"}).to_dict())
    with pytest.warns(UserWarning, match="'cots', which no step"):
        assert agent.episodes(env, episodes=1, log_info="cots")["info_cots"].isna().all()


def test_a_metric_is_named_by_its_reduction_only_beside_another():
    names = [each.name for each in parse_log_info("a:max,b,b:last,b:sum,c:min,c:max")[1:]]
    assert names == ["info_a", "info_b", "info_b_last", "info_c_min", "info_c_max"]
    with pytest.raises(tfrl.InputError, match="two metrics as 'info_a_max'"):
        parse_log_info("a,a:max,a_max")


@pytest.mark.parametrize(
    ("algo", "how", "env"),
    [
        *((algo, "eager", Countdown()) for algo in FAMILIES[1:]),
        ("a2c", "xla", Countdown()),
        ("a2c", "graph", stepped_by_python),
        ("reinforce", "eager", SyncVectorEnv([stepped_by_python] * 2)),
    ],
)
def test_a_callback_reads_every_training_episode_once(algo, how, env):
    agent, read = small(algo, how, **{"warmup_steps": 999} if algo in FAMILIES[2:] else {}), []
    reader = keras.callbacks.LambdaCallback(on_episodes_end=read.append)
    for _ in range(2):
        read.clear()
        logs = agent.fit(env, steps=32, epochs=2, log_info=WAYS, callbacks=[reader], verbose=0)
        logs = logs.history
        assert [len(each) for each in read] == logs["episodes"]
        for name in ("return", "length", "info_cost", "info_cost_max"):
            assert [each[name].mean() for each in read] == pytest.approx(logs[name])
        assert_rows_agree(episodes := pd.concat(read, ignore_index=True))
        assert episodes["steps"].is_monotonic_increasing and episodes["steps"].is_unique
        assert (
            logs["steps"][0] < read[1]["steps"].min() <= episodes["steps"].max() <= logs["steps"][1]
        )


def test_reading_episodes_changes_no_run():
    read, weights = [], []
    for callbacks in ([], [keras.callbacks.LambdaCallback(on_episodes_end=read.append)]):
        agent, env = small("a2c", "eager"), Match()
        for listening in ([], callbacks, []):
            agent.fit(env, steps=8, callbacks=listening, verbose=0)
        weights.append(agent.get_weights())
    np.testing.assert_equal(*weights)
    assert list(read[0]) == ["steps", "return", "length"]
    assert pd.concat(read)["steps"].tolist() == list(range(9, 17))
    with pytest.raises(tfrl.InputError, match="`on_episodes_end` needs an environment"):
        small("bc").fit(random_log(env, 2), steps=1, callbacks=callbacks)


@pytest.mark.parametrize("env", [Countdown(), stepped_by_python], ids=["compiled", "python"])
def test_an_algorithm_sees_each_episodes_sum_of_info(env):
    seen = []

    class Auditor(tfrl.A2C):
        def batch_spec(self):
            return tfrl.RolloutSpec(2, info=("cost",))

        def observe_episodes(self, totals):
            seen.extend(np.stack([totals.length, totals.info["cost"]], -1)[totals.ended])

    agent = Auditor(num_envs=4, hidden_units=(2,))
    agent.compile(run_eagerly=True)
    assert agent.fit(env, steps=24, verbose=0).history["episodes"] == [len(seen)]
    lengths, costs = np.transpose(seen)
    assert lengths.max() > 2
    np.testing.assert_equal(costs, lengths * (lengths + 1) / 2)


def test_the_command_writes_each_episode(command):
    agent = small("a2c")
    agent.build(Countdown())
    agent.save("agent.keras")
    flags = ("--model=agent.keras", f"--env={__name__}:Countdown", "--csv=episodes.csv")
    ways = "--log_info=cost,cost:mean,cost:min,cost:max,cost:last"
    assert command("evaluate", *flags, "--episodes=5", "--seed=7", ways).status == 0
    assert_rows_agree(episodes := pd.read_csv("episodes.csv", index_col="seed"))
    assert episodes.index.tolist() == [7, 8, 9, 10, 11]
    assert "already exists" in command("evaluate", *flags).err
