import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.toys import Match, small
from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.compiled.twins import TWINS
from tfrl.envs.making import open_for_training
from tfrl.envs.python.bridge import Bridge
from tfrl.training.evaluation import VALIDATION_SEED


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_steps_as_gymnasium_does(name):
    env, rows = gymnasium.make(name), []
    twin = TWINS[name](env)
    env.action_space.seed(0)
    env.reset(seed=0)
    for step in range(3000):
        state, action = np.array(env.unwrapped.state), env.action_space.sample()
        if name == "Acrobot-v1" and step % 4:
            action = 2 if state[3] > 0 else 0  # Pumps, so that episodes reach the goal.
        if name.startswith("MountainCar") and step % 8:
            action = (
                2 * (state[1] > 0) if name == "MountainCar-v0" else np.sign(state[1:], dtype="f")
            )
        rows.append((state, action, *env.step(action)[:4]))
        if any(rows[-1][-2:]):
            env.reset()
    states, actions, observations, rewards, terminated, _ = map(np.array, zip(*rows, strict=True))
    state, reward, ended = twin.step(tf.constant(states, tf.float32), tf.constant(actions), None)
    np.testing.assert_allclose(twin.observe(state), observations, atol=2e-4)
    np.testing.assert_allclose(reward, rewards, atol=2e-4)
    np.testing.assert_array_equal(ended, terminated)
    assert terminated.any() == ("Pendulum" not in name)


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_starts_as_gymnasium_does(name):
    env = gymnasium.make(name)
    twin = TWINS[name](env)
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(2000)])
    ours = twin.observe(twin.reset(tf.range(2000, dtype=tf.int64)))
    gaps = np.quantile(ours, [0.01, 0.3, 0.99], axis=0) - np.quantile(
        theirs, [0.01, 0.3, 0.99], axis=0
    )
    assert np.all(np.abs(gaps) <= 0.06 * np.ptp(theirs, axis=0))


def test_a_time_limit_truncates_and_keeps_the_true_last_observation():
    simulator = open_for_training(tfrl.EnvConfig("Pendulum-v1", max_episode_steps=2), 1, 0)
    carried, _ = simulator.reset(tf.constant(0, tf.int64))
    for step in range(1, 5):
        carried, outcome = simulator.step(carried, tf.zeros([1, 1]), tf.constant(step, tf.int64))
        restarted = np.any(
            outcome.next_observation["observation"] != outcome.observation["observation"]
        )
        assert bool(outcome.truncated[0]) == restarted == (step % 2 == 0)
        assert not outcome.terminated[0]


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        ("Pendulum-v1", Simulator),
        (tfrl.EnvConfig("Pendulum-v1", twin=False), Bridge),
        (tfrl.EnvConfig("Pendulum-v1", {"g": 3.0}), Bridge),
        (gymnasium.make("Pendulum-v1"), Bridge),
        ("FrozenLake-v1", Bridge),
    ],
)
def test_only_a_plain_id_is_swapped_for_its_twin(env, kind):
    assert isinstance(open_for_training(env, 2, 0), kind)


def test_a_tensor_envs_wrong_shape_is_named():
    class Wide(Match):
        def step(self, state, action, seeds):
            return state, action, action > 0

    with pytest.raises(tfrl.InputError, match=r"Wide to give reward the shape \(2,\).*\(2, 1\)"):
        small("a2c").fit(Wide(), steps=8, verbose=0)


# The episodes are short, since long ones magnify float32's rounding.
@pytest.mark.parametrize(
    ("algo", "env"),
    [
        ("a2c", "CartPole-v1"),
        ("a2c-memory", tfrl.EnvConfig("Pendulum-v1", max_episode_steps=20)),
        ("a2c", Match()),
    ],
    ids=["twin", "memory", "own"],
)
def test_validation_in_the_graph_plays_the_episodes_that_gymnasium_would(algo, env, monkeypatch):
    agent = small(algo, "graph")
    with monkeypatch.context() as patch:
        patch.delattr("tfrl.training.evaluation.play")
        logs = agent.fit(
            env, steps=8, validation_data=env, validation_episodes=7, verbose=0
        ).history
    expected = agent.evaluate(env, episodes=7, seed=VALIDATION_SEED, return_dict=True)
    assert expected["return_std"] > 0
    assert {name: logs[f"val_{name}"][0] for name in expected} == pytest.approx(expected, rel=1e-5)
