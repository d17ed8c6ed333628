"""Every registered agent, trained once, then saved, exported and used."""

import json

import keras
import numpy as np
import onnxruntime
import psutil
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.processes import in_new_process
from tests.toys import FAMILIES, OFFLINE, Q_LEARNING, Strict, python, small, source
from tfrl.agent.registry import AGENTS
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.serving.warmup import read_warmup_requests

FAR = Box(1000, 1010, (3,), np.float64)
LOPSIDED = Box(np.array([0.1, -50]), np.array([0.3, 1]), dtype=np.float64)
RANDOM = np.random.default_rng(0)
OBSERVATIONS = np.concatenate([RANDOM.uniform(1000, 1010, (40, 3)), RANDOM.normal(0, 1e9, (10, 3))])
CASES = [*AGENTS, "ppo-memory", *(f"{algo}-discrete" for algo in ("a2c", "cvae", "sac", "bcq"))]
# Fitting is the loop's work, so one agent of each family stands for the rest.
LOOPS = [*FAMILIES, "dqn", "bcq"]


def actions_of(agent, observations=OBSERVATIONS):
    return agent.predict(observations)[0] if agent.state_size else agent.predict(observations)


def load_and_predict(folders):
    for folder in folders:
        np.save(folder / "loaded.npy", actions_of(keras.saving.load_model(folder / "agent.keras")))


def inputs_for(agent):
    state = {"state": np.zeros((50, agent.state_size), "f")} if agent.state_size else {}
    return {"observation": OBSERVATIONS, **state}


def gives_probabilities(trained):
    return trained.agent.stochastic and trained.algo != "cvae"


class Trained:
    def __init__(self, case, folder):
        self.algo = case.removesuffix("-discrete")
        discrete = self.algo != case or case in Q_LEARNING
        self.space, self.folder = Discrete(4, start=2) if discrete else LOPSIDED, folder
        self.source = source(self.algo, lambda: Strict(FAR, self.space))
        self.agent = small(self.algo, "graph" if case in LOOPS else "eager", learning_rate=0.01)
        self.agent.fit(self.source, steps=4 if self.algo in OFFLINE else 24, verbose=0)
        self.actions = actions_of(self.agent)
        self.agent.save(folder / "agent.keras")
        self.agent.export(folder / "export")
        np.savez(folder / "inputs.npz", **inputs_for(self.agent), seed=np.arange(50))

    def load(self):
        return keras.saving.load_model(self.folder / "agent.keras")

    def assert_same_actions(self, found):
        spread = self.space.high - self.space.low if self.space.shape else 1
        assert np.all(np.abs(found - self.actions) <= 1e-5 * spread)
        assert all(map(self.space.contains, found))


@pytest.fixture(scope="module")
def everyone(tmp_path_factory):
    everyone = {case: Trained(case, tmp_path_factory.mktemp(case)) for case in CASES}
    folders = [each.folder for each in everyone.values()]
    judged = python("tests/contract/outside_judge.py", *folders)
    assert judged.returncode == 0, judged.stderr
    assert in_new_process(load_and_predict, folders) == 0
    return everyone


@pytest.fixture(params=CASES)
def trained(everyone, request):
    return everyone[request.param]


@pytest.mark.filterwarnings("error::UserWarning")
def test_saving_twice_keeps_every_weight_and_optimizer_slot(trained, tmp_path):
    def everything(agent):
        slots = [each.optimizer.variables for each in agent.networks.values()]
        return [variable.numpy() for variable in tf.nest.flatten([agent.weights, slots])]

    trained.load().save(tmp_path / "again.keras")
    loaded = keras.saving.load_model(tmp_path / "again.keras")
    np.testing.assert_equal(everything(loaded), everything(trained.agent))
    assert loaded.config == trained.agent.config


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("case", LOOPS)
def test_a_loaded_agent_trains_every_network(everyone, case):
    trained = everyone[case]
    loaded = trained.load()
    loaded.compile(run_eagerly=True)
    loaded.fit(trained.source, steps=2 if trained.algo in OFFLINE else 16, verbose=0)
    for name, network in loaded.networks.items():
        assert np.any(network.flat_weights() != trained.agent.networks[name].flat_weights()), name


def test_a_new_process_predicts_the_same(trained):
    np.testing.assert_array_equal(np.load(trained.folder / "loaded.npy"), trained.actions)


def test_using_an_agent_leaves_its_weights_and_statistics_alone(trained):
    agent, before = trained.agent, trained.agent.get_weights()
    agent.evaluate(Strict(FAR, trained.space), episodes=1, sample=agent.stochastic)
    np.testing.assert_allclose(agent.act(OBSERVATIONS[0]), trained.actions[0], rtol=1e-5)
    np.testing.assert_equal(agent.get_weights(), before)
    assert float(agent.preprocessor.moments["observation"].mean[0]) == pytest.approx(1005, abs=2)


def test_the_export_matches_predict_in_a_session_without_tfrl(trained):
    outputs = np.load(trained.folder / "outputs.npz")
    trained.assert_same_actions(outputs["serving_default/action"])
    assert ("serving_default/probabilities" in outputs) == isinstance(trained.space, Discrete)
    assert ("sample/action" in outputs) == trained.agent.stochastic


def test_the_export_runs_on_any_server(trained):
    facts = json.loads((trained.folder / "graph.json").read_text())
    ops = facts.pop("ops")
    assert "MatMul" in ops
    assert not [
        op for op in ops if any(word in op for word in ("PyFunc", "Cudnn", "Xla", "Random"))
    ]
    assert not any(facts.values()), facts


def test_the_export_holds_only_what_acting_needs(trained):
    stored = tf.train.list_variables(str(trained.folder / "export/variables/variables"))
    size = sum(int(np.prod(shape)) for name, shape in stored if "OBJECT_GRAPH" not in name)
    # Q-learning acts by its critic.
    names = ["actor", "vae", *["critic"] * (trained.algo in Q_LEARNING)]
    acting = [each for name, each in trained.agent.networks.items() if name in names]
    allowed = sum(network.count_params() for network in acting) + 6
    assert size <= allowed if trained.algo != "bcq" else size < trained.agent.count_params() / 2


def test_the_export_describes_itself_and_can_warm_a_server_up(trained):
    export = trained.folder / "export"
    description = json.loads((export / "assets.extra/tfrl.json").read_text())
    assert description["algorithm"] == type(trained.agent).__name__
    assert description["config"]["learning_rate"] == 0.01
    assert description["versions"]["tensorflow"] == tf.__version__
    requests = dict(read_warmup_requests(export))
    assert len(requests) == 1 + trained.agent.stochastic + gives_probabilities(trained)
    for signature, inputs in requests.items():
        assert trained.space.contains(SavedPolicy(export, signature)(inputs)["action"][0])


def test_a_sampled_row_depends_on_its_own_seed_alone(trained):
    if not trained.agent.stochastic:
        pytest.skip("its policy is deterministic")
    policy = SavedPolicy(trained.folder / "export", "sample")
    together = np.load(trained.folder / "outputs.npz")["sample/action"]
    inputs = inputs_for(trained.agent)
    alone = policy({name: each[[7, 3]] for name, each in inputs.items()} | {"seed": [7, 3]})[
        "action"
    ]
    np.testing.assert_allclose(alone, together[[7, 3]], rtol=1e-5)
    varied = policy(inputs | {"observation": OBSERVATIONS[[0] * 50], "seed": np.arange(50)})[
        "action"
    ]
    assert len(np.unique(varied, axis=0)) > 1
    assert all(map(trained.space.contains, varied))


def test_a_logged_sample_is_the_same_sample_with_its_probability(trained):
    outputs = np.load(trained.folder / "outputs.npz")
    assert ("sample_logged/action" in outputs) == gives_probabilities(trained)
    assert "sample/log_probability" not in outputs
    if gives_probabilities(trained):
        np.testing.assert_array_equal(outputs["sample_logged/action"], outputs["sample/action"])
        expected = trained.agent.log_probability(OBSERVATIONS, outputs["sample/action"])
        np.testing.assert_allclose(outputs["sample_logged/log_probability"], expected, atol=1e-3)


def test_an_export_never_overwrites(trained):
    with pytest.raises(tfrl.InputError, match="already exists"):
        trained.agent.export(trained.folder / "export")


def test_litert_gives_the_same_greedy_actions(trained, tmp_path):
    trained.agent.export(tmp_path / "policy.tflite", format="litert")
    policy = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner()
    inputs = inputs_for(trained.agent)
    rows = [policy(**{name: each[[row]] for name, each in inputs.items()}) for row in range(50)]
    trained.assert_same_actions(np.concatenate([row["action"] for row in rows]))


def test_onnx_runtime_gives_the_same_greedy_actions(trained, tmp_path):
    trained.agent.export(tmp_path / "policy.onnx", format="onnx")
    session, inputs = (
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
        inputs_for(trained.agent),
    )
    trained.assert_same_actions(session.run(["action"], inputs)[0])
    if trained.agent.state_size:
        expected = trained.agent.predict(OBSERVATIONS, inputs["state"])[1]
        np.testing.assert_allclose(session.run(["next_state"], inputs)[0], expected, atol=1e-5)


@pytest.mark.parametrize("case", LOOPS)
def test_long_use_adds_no_trace_and_little_memory(everyone, case):
    trained = everyone[case]
    agent, traces = trained.agent, []
    for method in ("decide", "train_step"):
        inner = getattr(agent, method)
        setattr(agent, method, lambda *given, inner=inner: traces.append(1) or inner(*given))
    agent.fit(trained.source, steps=1, verbose=0)
    actions_of(agent)
    before, sizes = psutil.Process().memory_info().rss, RANDOM.integers(1, 1000, 50)
    for size in sizes:
        actions_of(agent, np.zeros((size, 3)))
    for _ in range(5):
        agent.fit(trained.source, steps=1, verbose=0)
    assert not traces
    assert psutil.Process().memory_info().rss - before < 50e6
