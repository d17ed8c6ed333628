"""`set_env_attr` reaches every copy that trains, lasts, and leaves validation alone."""

import functools
import zipfile

import gymnasium
import jax.numpy as jnp
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from keras.optimizers.schedules import PiecewiseConstantDecay

import tfrl
from tests.replay.test_hindsight_checks import CompiledLine
from tests.toys import Pays, random_log, small

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
LINE = Box(-1, 1, (1,))


class Wages(tfrl.TensorEnv):
    """Pays `pay` for four steps. The other attributes scale that, each in its own way."""

    observation_space = action_space = LINE
    max_episode_steps = 4

    def __init__(self, pay=1, variable=False):
        self.pay, self.traces = tf.Variable(float(pay)) if variable else pay, []
        self.rank, self.span, self.shifts, self.unread = 0, (0.0, 1.0), 1, 0

    def reset(self, seeds):
        return tfrl.noise.uniform(seeds, 1, -1.0, 1.0)

    def step(self, state, action, seeds):
        self.traces.append(1)
        low, high = self.span
        scale = tf.gather([1.0, 10.0], self.rank) * (high - low) * len(range(self.shifts))
        return state, self.pay * scale + 0 * state[:, 0], tf.zeros_like(state[:, 0], tf.bool)


def in_jax():
    traces = []

    def step(state, action, key, pay):
        traces.append(1)
        return state, pay, False

    env = tfrl.JaxEnv(
        lambda key: jnp.zeros(1), step, LINE, LINE, max_episode_steps=4, params={"pay": 1.0}
    )
    env.traces = traces
    return env


def pays(**arguments):
    return gymnasium.make("Pays-v0", **arguments)


def fit(agent, env, *callbacks, epochs=1, **more):
    arguments = {"epochs": epochs, "callbacks": callbacks, "verbose": 0}
    return agent.fit(env, steps=8 * epochs, **arguments, **more).history


def curriculum(agent, name="pay", rise=1):
    return keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: agent.set_env_attr(name, agent.get_env_attr(name) + rise)
    )


def in_processes(vectorization):
    return tfrl.EnvConfig("Pays-v0", vectorization=vectorization, env_workers=2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: "Pays-v0",
        lambda: in_processes("async"),
        lambda: in_processes("split"),
        pays,
        lambda: SyncVectorEnv([pays] * 2, autoreset_mode="SameStep"),
        lambda: tfrl.EnvConfig(
            lambda: AsyncVectorEnv([pays] * 2, autoreset_mode="SameStep"), frame_stack=2
        ),
        lambda: tfrl.EnvConfig(Wages, wrappers=["ClipAction"]),
        lambda: tfrl.EnvConfig(Wages(), frame_stack=2),
        lambda: Wages(variable=True),
    ],
)
def test_a_curriculum_reaches_every_copy_and_no_validation(make):
    agent, env = small("a2c", "eager"), make()
    validation = {"validation_data": env, "validation_episodes": 1}
    logs = fit(agent, env, curriculum(agent), epochs=2, **validation)
    assert (logs["return"], logs["return_std"], logs["val_return"]) == ([4, 8], [0, 0], [4, 4])
    loop = agent.trainer.loop
    agent.set_env_attr("pay", 0.5)
    with pytest.raises(tfrl.InputError, match="cannot set 'pai'"):
        agent.set_env_attr("pai", 1)
    assert fit(agent, env)["return"] == [2]
    assert agent.trainer.loop is loop
    agent.trainer.close()


def test_a_long_value_reaches_a_subprocess():
    class Totals(Pays):
        table = None

        def step(self, action):
            self.pay = float(np.sum(self.table))
            return super().step(action)

    agent = small("a2c", "eager")
    agent.set_env_attr("table", np.ones(100_000))
    env = tfrl.EnvConfig(Totals, max_episode_steps=4, vectorization="async", env_workers=1)
    assert fit(agent, env)["return"] == [400_000]
    agent.trainer.close()


@pytest.mark.parametrize(
    ("make", "how", "first_is_free"),
    [(Wages, "xla", False), (lambda: Wages(variable=True), "graph", True), (in_jax, "xla", True)],
    ids=["plain", "variable", "jax"],
)
def test_a_compiled_environment_is_not_traced_again(make, how, first_is_free):
    agent, env = small("a2c", how), make()
    if not first_is_free:
        agent.set_env_attr("pay", 1)
    assert fit(agent, env)["return"] == [4]
    call, traces = agent.trainer.loop._call, len(env.traces)
    assert fit(agent, env, curriculum(agent, rise=1.5), epochs=3)["return"] == [4, 10, 16]
    assert (agent.trainer.loop._call, len(env.traces)) == (call, traces)


def test_an_attribute_may_be_an_index_a_range_or_a_python_number():
    agent, env = small("a2c", "graph"), Wages()
    fit(agent, env)
    for name, value in {"rank": 1, "span": (1, 3), "shifts": 3}.items():
        agent.set_env_attr(name, value)
    for name, value, why in [
        ("unread", 1, "never read self.unread"),
        ("shifts", 0.5, "fails with shifts=0.5"),
        ("step", 1, "is code"),
        ("max_episode_steps", 2, "read once"),
        ("pay", len, "what a checkpoint can hold"),
    ]:
        with pytest.raises(tfrl.InputError, match=why):
            agent.set_env_attr(name, value)
    assert fit(agent, env)["return"] == [4 * 10 * 2 * 3]
    assert (env.rank, agent.evaluate(env, episodes=1)) == (0, 4)
    with pytest.warns(UserWarning, match="each change compiles"):
        agent.set_env_attr("shifts", 2)


def test_gymnaxs_parameters_can_be_set():
    agent = small("a2c", "eager")
    agent.set_env_attr("x_threshold", -1.0)
    assert fit(agent, "gymnax/CartPole-v1")["length"] == [1]


def test_the_latest_word_on_an_attribute_counts(tmp_path):
    agent = small("a2c", "eager")
    agent.set_env_attr("pay", 3)
    env = Wages(2)
    assert fit(agent, env)["return"] == [12]
    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    assert loaded.get_env_attr("pay") == 3
    assert fit(loaded, Wages(2))["return"] == [12]
    env.pay = 5
    with pytest.warns(UserWarning, match="its own new 'pay'"):
        assert fit(agent, env)["return"] == [20]
    fit(agent, live := pays(), curriculum(agent))
    assert live.unwrapped.pay == 2
    live.unwrapped.pay = 1
    assert fit(agent, live)["return"] == [4]
    agent.compile(run_eagerly=True)
    assert fit(agent, live, curriculum(agent))["return"] == [4]
    with pytest.warns(UserWarning, match="its own new 'pay'"):
        assert fit(agent, tfrl.EnvConfig("Pays-v0", {"pay": 7}))["return"] == [28]


def test_a_value_that_cannot_be_used_is_refused_before_training(tmp_path):
    agent = small("td3", "eager")
    for source, why in [("Pays-v0", "cannot set 'level'"), (random_log("Pays-v0", 8), "dataset")]:
        agent.set_env_attr("level", 1)
        with pytest.raises(tfrl.InputError, match=why):
            fit(agent, source)
    assert fit(agent, "Pays-v0")["steps"] == [8]

    with pytest.raises(tfrl.InputError, match="refuses render_mode='human'"):
        agent.set_env_attr("render_mode", "human")
    agent.set_env_attr("pay", "secret")
    agent.save(path := tmp_path / "agent.keras")
    assert b"secret" not in zipfile.ZipFile(path).read("config.json")
    with pytest.raises(tfrl.InputError, match="text in the environment's 'pay'"):
        fit(tfrl.load_agent(path), "Pays-v0")


def test_envpool_is_refused():
    agent = small("a2c", "eager")
    agent.set_env_attr("gravity", 1.0)
    with pytest.raises(tfrl.InputError, match="cannot set 'gravity': EnvPool"):
        fit(agent, tfrl.EnvConfig("CartPole-v1", vectorization="envpool"))


def test_hindsight_follows_an_attribute_and_resumes_with_the_earlier_rewards(tmp_path):
    class Prized(CompiledLine):
        prize = 1.0

        def compute_reward(self, achieved, desired, info):
            return self.prize * super().compute_reward(achieved, desired, info)

    def run(*callbacks):
        agent = small("td3", "eager", hindsight_goals=4, warmup_steps=99, rollout_steps=6)
        env = tfrl.EnvConfig(Prized(toll=0), frame_stack=2)
        callbacks = (curriculum(agent, "prize"), *callbacks, tfrl.Resume(tmp_path))
        return agent.fit(env, steps=36, epochs=3, callbacks=callbacks, verbose=0).history

    with pytest.raises(ZeroDivisionError):
        run(keras.callbacks.LambdaCallback(on_epoch_end=crash))
    assert run()["return"] == [3]


def crash(epoch, _):
    if epoch == 2:
        raise ZeroDivisionError


@pytest.mark.parametrize("same_agent", [False, True], ids=["new agent", "same agent"])
def test_a_curriculum_is_resumed_bit_for_bit(same_agent, tmp_path):
    def start(rank=1):
        agent = small("a2c", "eager", normalize_rewards=False)
        agent.set_env_attr("rank", PiecewiseConstantDecay([20], [0, rank]))
        return agent

    def run(agent, folder, *callbacks):
        change = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, _: agent.configure(gamma=0.5 + epoch / 10)
        )
        callbacks = (curriculum(agent), change, *callbacks, tfrl.Resume(tmp_path / folder))
        return fit(agent, Wages(), *callbacks, epochs=4)["return"], agent.get_weights()

    returns, weights = run(start(), "unbroken")
    assert returns == [4, 8, 12, 160]
    with pytest.raises(ZeroDivisionError):
        run(agent := start(), "broken", keras.callbacks.LambdaCallback(on_epoch_end=crash))
    with pytest.raises(tfrl.InputError, match="began with another 'rank'"):
        run(start(rank=0), "broken")
    np.testing.assert_equal(run(agent if same_agent else start(), "broken"), (returns[2:], weights))


def test_a_twin_gives_way_to_gymnasiums_own_and_is_resumed_so(tmp_path):
    def run(*callbacks):
        agent = small("a2c", "eager")
        narrow = curriculum(agent, "x_threshold", rise=-9)
        callbacks = (narrow, *callbacks, tfrl.Resume(tmp_path))
        return fit(agent, "CartPole-v1", *callbacks, epochs=3, validation_data="CartPole-v1")

    with pytest.raises(ZeroDivisionError):
        run(keras.callbacks.LambdaCallback(on_epoch_end=crash))
    logs = run()
    assert (logs["steps"], logs["length"]) == ([24], [1])
    assert logs["val_length"][0] > 5


def test_a_borrowed_device_is_scored_with_its_own_values():
    class Device(Pays):
        handles = 0

        def __init__(self):
            if Device.handles:
                raise OSError("busy")
            super().__init__()
            Device.handles += 1

    agent, env = small("a2c", "eager", num_envs=1), tfrl.EnvConfig(Device, max_episode_steps=4)
    agent.set_env_attr("pay", 2)
    with pytest.warns(UserWarning, match="scores come from the one that trains"):
        logs = fit(agent, env, epochs=2, validation_data=env, validation_episodes=1)
    assert (logs["return"], logs["val_return"], agent.evaluate(env)) == ([8, 8], [4, 4], 4)


def test_the_command_takes_schedules_and_resumes_them(command):
    train = functools.partial(command, "train")
    flags = ("--algo=a2c", f"--env={__name__}:Wages", "--num_envs=2", "--rollout_steps=4")
    flags += ("--steps=16", "--eval_episodes=0", "--final_episodes=1", "--nojit_compile")
    assert "cannot set 'pai'" in train(*flags, "--env_attrs=pai=1", "--run_dir=run").err
    rising = "--env_attrs=pay=PolynomialDecay(1,32,5),rank=1"
    falling = "--gamma=PolynomialDecay(0.75, 48, end_learning_rate=0.25)"
    assert "Score: 4.0" in train(*flags, rising, falling, "--run_dir=run").out
    assert train("--resume=run", "--steps=24", "--trust").status == 0
    assert pd.read_csv("run/metrics.csv")["return"].tolist() == [40, 80, 120]
    agent = tfrl.load_agent("run/final.keras")
    assert (agent.current("gamma"), agent.get_env_attr("pay")) == (0.5, 4)
