"""Every registered agent, on the ways in which environments differ."""

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests.toys import (
    FAMILIES,
    OFFLINE,
    ONLINE,
    Q_LEARNING,
    Counter,
    Endings,
    Faulty,
    Masked,
    Strict,
    actions_for,
    all_but,
    small,
    source,
)
from tfrl.agent.registry import AGENTS
from tfrl.batches.experience import Experience
from tfrl.serving.saved_policy import SavedPolicy

RAW = {"normalize_observations": False, "normalize_rewards": False}
QUICK_VALUES = {
    "sac": {"temperature": 1e-6, "tune_temperature": False},
}


def has_critic(algo):
    agent = small(algo)
    agent.build(Endings(algo))
    return "critic" in agent.networks


@pytest.mark.parametrize("algo", all_but("ppo", "trpo", "cvae", "cql", "rdpg"))
def test_values_bootstrap_through_a_time_limit_and_never_through_a_termination(algo):
    if not has_critic(algo):
        pytest.skip("it has no critic")
    options = AGENTS[algo].config_class.options()
    quick = {"tau": 0.5, "updates_per_step": 1.0, "batch_size": 32, "target_interval": 2}
    settings = {name: value for name, value in quick.items() if name in options}
    rates = {"critic_learning_rate": 0.03, "decay_steps": 3200, "max_gradient_norm": None}
    agent = small(algo, gamma=0.9, **RAW, **rates, **settings, **QUICK_VALUES.get(algo, {}))
    agent.fit(source(algo, lambda: Endings(algo)), steps=3200, verbose=0)
    np.testing.assert_allclose(agent.value(np.eye(3)), [10, 1, 1], rtol=0.1)


def stored_steps(agent, env):
    """Fit eagerly. Returns the logs, and each (observation, next observation) learned from."""
    pairs = set()

    def look(batch):
        steps = getattr(batch, "steps", batch)
        valid = steps.valid if isinstance(steps, Experience) else steps.weight > 0
        seen, reached = (
            each["observation"][valid] for each in (steps.observation, steps.next_observation)
        )
        pairs.update(zip(seen.numpy().ravel(), reached.numpy().ravel(), strict=True))
        return {}

    agent.train_step = look
    return agent.fit(env, steps=30, verbose=0).history, pairs


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("algo", FAMILIES)
def test_no_autoreset_mode_stores_a_step_across_episodes(algo, mode):
    agent = small(algo, "eager")
    logs, pairs = stored_steps(
        agent, SyncVectorEnv([lambda: Counter(algo=algo)] * 2, autoreset_mode=mode)
    )
    assert pairs == {(0, 1), (1, 2), (2, 3)}
    assert logs["return"] == logs["length"] == [3]
    moments = agent.preprocessor.moments["observation"]
    assert moments.count == logs["steps"][0] == agent.reward_moments.count
    assert float(moments.mean[0]) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("algo", ["a2c", "td3", "bc"])
def test_a_reused_observation_array_does_not_change_what_was_stored(algo):
    _, pairs = stored_steps(
        small(algo, "eager"), source(algo, lambda: Counter(reuse_array=True, algo=algo))
    )
    assert pairs == {(0, 1), (1, 2), (2, 3)}


@pytest.mark.parametrize(
    "space", [Discrete(3, start=5), MultiDiscrete([2, 3], start=[-4, 7]), MultiBinary(3)], ids=str
)
@pytest.mark.parametrize("algo", [*all_but("a2c", "ppo", "reinforce", "trpo", "pqn"), "ppo-memory"])
def test_choices_are_in_their_space_or_the_space_is_refused(algo, space, tmp_path):
    agent, env = small(algo, "eager"), Strict(action_space=space)
    single = algo in ("bcq", *Q_LEARNING)
    if algo in ("td3", "rdpg") or (single and space.shape):
        with pytest.raises(tfrl.InputError, match=r"needs (Box|Discrete)"):
            agent.fit(source(algo, env), steps=4, verbose=0)
        return
    agent.fit(source(algo, env), steps=4, verbose=0)
    agent.export(tmp_path)
    observations = np.random.default_rng(0).normal(0, 9, (50, 3))
    state = {"state": np.zeros((50, agent.state_size))} if agent.state_size else {}
    exported = SavedPolicy(tmp_path)({"observation": observations, **state})["action"]
    predicted = agent.predict(observations)
    np.testing.assert_array_equal(exported, predicted[0] if state else predicted)
    assert all(map(space.contains, exported))


@pytest.mark.parametrize("algo", ONLINE)
def test_unbounded_actions_are_refused_before_the_first_step(algo):
    env = Strict(action_space=Box(0, np.inf, (1,)))
    with pytest.raises(tfrl.InputError, match="finite bounds"):
        small(algo).fit(env, steps=8)
    assert not env.taken


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raise", ZeroDivisionError, "the simulator's own"),
        ("observation", tfrl.InputError, r"returned nan as its observation\[0\]"),
        ("reward", tfrl.InputError, "returned inf as its reward"),
    ],
)
@pytest.mark.parametrize("algo", ["a2c", "td3"])
def test_an_environments_fault_is_reported_and_the_checkpoint_is_whole(
    algo, fault, error, message, tmp_path
):
    agent = small(algo, "eager")
    with pytest.raises(error, match=message):
        agent.fit(
            Faulty(fault, 10, algo),
            steps=80,
            epochs=20,
            callbacks=[tfrl.Resume(tmp_path)],
            verbose=0,
        )
    again = small(algo, "eager")
    logs = again.fit(
        Counter(algo=algo), steps=12, epochs=2, callbacks=[tfrl.Resume(tmp_path)], verbose=0
    )
    assert logs.epoch[0] > 0
    assert logs.history["steps"][-1] == 12


@pytest.mark.parametrize("algo", all_but("ppo", "reinforce", "trpo", "pqn", "td3", "cql", "bc"))
def test_nested_observations_export_as_named_inputs(algo, tmp_path):
    image = Box(0, 255, (6, 6, 3), np.uint8)
    others = Tuple([MultiDiscrete([2, 3], start=[1, 1]), MultiBinary(2)])
    space = Dict(
        speed=Box(-1, 1, (2, 2), np.float64), Gear=Discrete(3, start=1), camera=image, more=others
    )
    agent = small(algo, "eager")
    agent.fit(
        source(algo, lambda: Strict(space, actions_for(algo)), 20),
        steps=2 if algo in OFFLINE else 16,
        verbose=0,
    )
    agent.export(tmp_path)
    seen, policy = space.sample(), SavedPolicy(tmp_path)
    inputs = {f"observation_{key}": np.array([seen[key]]) for key in ("camera", "speed", "Gear")}
    inputs |= {f"observation_more_{index}": seen["more"][index][None] for index in (1, 0)}
    assert policy.inputs["observation_camera"].dtype == np.uint8
    if agent.state_size:
        inputs["state"] = np.zeros((1, agent.state_size))
    action = agent.act(dict(reversed(seen.items())))
    np.testing.assert_allclose(policy(inputs)["action"][0], action, atol=1e-6)
    if algo == "a2c":
        agent.export(tmp_path / "policy.tflite", format="litert")
        lite = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner()
        np.testing.assert_allclose(lite(**inputs)["action"][0], action, atol=1e-5)


@pytest.mark.parametrize("algo", ["a2c", "trpo", "cvae", "dqn", "pqn", "ppo-memory"])
def test_masked_actions_are_never_taken(algo, tmp_path):
    agent = small(algo, "graph")
    agent.fit(Masked, steps=200, validation_data=Masked, validation_episodes=2, verbose=0)
    agent.save(tmp_path / "agent.keras")
    keras.saving.load_model(tmp_path / "agent.keras").export(tmp_path / "1")
    inputs = {"observation": np.zeros((5, 3)), "action_mask": np.eye(5)}
    if agent.state_size:
        inputs["state"] = np.zeros((5, agent.state_size))
    assert SavedPolicy(tmp_path)(inputs)["action"].tolist() == [0, 1, 2, 3, 4]
    if agent.stochastic:
        sampled = SavedPolicy(tmp_path, "sample")(inputs | {"seed": np.arange(5)})
        assert sampled["action"].tolist() == [0, 1, 2, 3, 4]
    assert agent.act(np.zeros(3), action_mask=[0, 0, 0, 1, 0]) == 3
