"""Keys of an observation that only the critic reads, and memory that only the critic needs."""

import json

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import tfrl
from tests.toys import Strict, actions_for, random_log, small, source
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.training import evaluation

GAUGE = Dict(gauge=Box(-1, 1, (2,)))
BOTH = Dict(gauge=Box(-1, 1, (2,)), truth=Dict(load=Box(5, 9, (1,)), mode=Discrete(2)))
GAUGES = np.float32([[0.1, -0.3], [0.8, 0.2]])


def seen(load):
    return {"gauge": GAUGES, "truth": {"load": [[load]] * 2, "mode": [0, 1]}}


def plant():
    return Strict(BOTH)


class Bonus(tfrl.TensorEnv):
    """One step, which pays a bonus that only "truth" shows."""

    observation_space = Dict(gauge=Box(-1, 1, (1,)), truth=Box(-1, 1, (1,)))
    action_space = Discrete(2)

    def reset(self, seeds):
        return tfrl.noise.uniform(seeds, 2, -1.0, 1.0)

    def step(self, state, action, seeds):
        is_right = (action == 1) == (state[:, 0] > 0)
        return state, tf.cast(is_right, tf.float32) + 3 * state[:, 1], tf.ones_like(is_right)

    def observe(self, state):
        return {"gauge": state[:, :1], "truth": state[:, 1:]}


def test_the_critic_learns_what_only_it_sees():
    agent = small("a2c", critic_only=["truth"], num_envs=32, learning_rate=0.01)
    agent.fit(Bonus(), steps=40_000, validation_data=Bonus(), verbose=0)
    assert agent.predict({"gauge": [[-0.5], [0.5]]}).tolist() == [0, 1]
    values = agent.value({"gauge": [[0.5]] * 2, "truth": [[-0.5], [0.5]]})
    np.testing.assert_allclose(values, [-0.5, 2.5], atol=0.3)


@pytest.mark.parametrize("algo", ["trpo", "cvae", "sac", "rdpg", "iql"])
def test_the_policy_does_without_the_keys_and_the_critic_reads_them(algo):
    agent = small(algo, "eager", critic_only=["truth"])
    agent.fit(source(algo, plant, 20), steps=2 if algo == "iql" else 16, verbose=0)
    assert agent.policy().inputs.keys() - {"state"} == {"observation_gauge"}
    np.testing.assert_equal(agent.predict({"gauge": GAUGES}), agent.predict(seen(np.nan)))
    assert agent.act({"gauge": GAUGES[0]}).shape == (1,)
    assert np.all(agent.value(seen(6)) != agent.value(seen(8)))
    with pytest.raises(tfrl.InputError, match="truth"):
        agent.value({"gauge": GAUGES})


@pytest.fixture(scope="module")
def recurrent():
    agent = small("ppo-memory", "eager", critic_only=["truth"], cell="lstm", learning_rate=0.01)
    agent.fit(plant, steps=16, verbose=0)
    return agent


def test_no_export_holds_the_keys_or_the_critics_memory(recurrent, tmp_path):
    recurrent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    for name in ("tf_saved_model", "litert", "onnx"):
        loaded.export(tmp_path / name, format=name)
    _, state = recurrent.predict({"gauge": GAUGES[:1]})
    assert state.shape == (1, 2 * 4)
    expected = recurrent.predict({"gauge": GAUGES[1:]}, state)
    inputs, folder = {"observation_gauge": GAUGES[1:], "state": state}, tmp_path / "tf_saved_model"
    served = SavedPolicy(folder)(inputs)
    on_device = Interpreter(str(tmp_path / "litert")).get_signature_runner()(**inputs)
    for found in (
        (served["action"], served["state"]),
        (on_device["action"], on_device["state"]),
        onnxruntime.InferenceSession(tmp_path / "onnx").run(["action", "next_state"], inputs),
    ):
        np.testing.assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-5)

    assert SavedPolicy(folder, "sample_logged").inputs.keys() == {*inputs, "seed"}
    stored = tf.train.list_variables(str(folder / "variables/variables"))
    size = sum(np.prod(shape) for name, shape in stored if "OBJECT_GRAPH" not in name)
    assert size == recurrent.actor.count_params() + 2 * 2  # With the gauge's mean and variance.
    spaces = json.loads((folder / "assets.extra/tfrl.json").read_text())["spaces"]
    assert [key for key, _ in spaces["observation"]["spaces"]] == ["gauge"]
    score = evaluation.score(SavedPolicy(folder), plant, episodes=2)["return"]
    assert score == pytest.approx(recurrent.evaluate(plant, episodes=2), abs=1e-5)


def test_an_agent_is_scored_without_the_keys_and_learns_only_with_them(recurrent):
    assert np.isfinite(recurrent.evaluate(lambda: Strict(GAUGE), episodes=1))
    assert np.isfinite(recurrent.log_probability({"gauge": GAUGES}, [[0.0], [0.1]])).all()
    with pytest.raises(tfrl.InputError, match="The agent observes"):
        recurrent.fit(lambda: Strict(GAUGE), steps=8, verbose=0)
    with pytest.raises(tfrl.InputError, match="actor's memory and not the critic's"):
        recurrent.value(seen(6), recurrent.predict(seen(6))[1])


def test_predict_carries_the_critics_memory_unless_it_is_given_an_exports_state():
    agent = small("a2c-memory")
    agent.build(Strict(Box(-1, 1, (2,))))
    assert agent.policy().inputs["state"].shape[1] == agent.state_size == 4
    _, full = agent.predict(GAUGES)
    actions, following = agent.predict(GAUGES, full)
    assert following.shape == (2, 8)
    np.testing.assert_equal(agent.predict(GAUGES, full[:, :4]), (actions, following[:, :4]))


def test_init_from_keeps_the_keys_apart(recurrent):
    heir = tfrl.A2C()
    heir.init_from(recurrent)
    assert heir.config.critic_only == ("truth",)
    np.testing.assert_equal(*(each.predict({"gauge": GAUGES}) for each in (heir, recurrent)))


def test_a_clone_of_a_log_without_the_keys_goes_on_in_a_simulator_with_them():
    clone = small("bc", "eager", layer_norm=True)
    clone.fit(random_log(lambda: Strict(GAUGE), 20), steps=2, verbose=0)
    agent = small("a2c", critic_only=["truth"])
    agent.build(plant)
    agent.init_from(clone)
    np.testing.assert_allclose(*(each.predict({"gauge": GAUGES}) for each in (agent, clone)))


SHARED = keras.Sequential([keras.layers.Dense(2)])
MASKED = Dict(gauge=Box(-1, 1, (2,)), action_mask=MultiBinary(3))


@pytest.mark.parametrize(
    ("algo", "space", "settings", "message"),
    [
        *((algo, BOTH, {}, "reads them to choose") for algo in ("dqn", "pqn", "cql", "bcq")),
        *((algo, BOTH, {}, "needs a critic") for algo in ("reinforce", "bc")),
        ("ppo", BOTH, {"critic_only": ["truht"]}, r"'truht' is none of \['gauge', 'truth'\]"),
        ("ppo", BOTH, {"critic_only": ["truth", "gauge"]}, "nothing to see"),
        ("ppo", BOTH, {"critic_only": "truth"}, "a list of names"),
        ("ppo", BOTH, {"trunk_units": [4]}, "cannot share"),
        ("ppo", BOTH, {"bodies": {"actor": SHARED, "critic": SHARED}}, "cannot share"),
        ("ppo", Box(0, 1), {}, "keys of a Dict"),
        ("dqn", MASKED, {"critic_only": ["action_mask"]}, "must obey"),
    ],
)
def test_what_cannot_work_is_refused_by_name(algo, space, settings, message):
    with pytest.raises(tfrl.InputError, match=f"`critic_only`.*{message}"):
        small(algo, **{"critic_only": ["truth"]} | settings).build((space, actions_for(algo)))
