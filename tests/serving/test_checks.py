"""An export refuses bad inputs by itself, in a session that checks no more than a server's does."""

import keras
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import tfrl
from tests.contract.outside_judge import nodes_run, unchecked_callable
from tests.contract.test_gpu_guards import has_kernel, is_host_arithmetic, needs_gpu_kernels
from tests.toys import ROOT
from tfrl.migrations import exports
from tfrl.runtime import private_apis
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.spaces.spaces import Spaces

SEEN = Dict(
    level=Box(-1, 1, (4,)),
    day=Discrete(7, start=1),
    gears=MultiDiscrete([2, 5], dtype=np.uint8),
    lamps=MultiBinary(2),
)
GOOD = {
    "observation_level": np.float32([[0, 0.5, 9, -1e30]]),
    "observation_day": np.int64([7]),
    "observation_gears": np.uint8([[1, 4]]),
    "observation_lamps": np.int8([[0, 1]]),
    "action_mask": np.array([[False, True, False, False, True]]),
    "state": np.zeros((1, 4), "f"),
    "seed": np.int64([3]),
}
WRONG_VALUES = [
    ("observation_level", [[0, np.nan, 0, 0]], "observation_level must be finite"),
    ("observation_level", [[0, 0, 0, -np.inf]], "observation_level must be finite"),
    ("state", [[0, np.inf] * 2], "state must be finite"),
    ("observation_day", [8], r"observation_day holds .* outside Discrete\(7, start=1\)"),
    ("observation_day", [0], "observation_day holds .* outside"),
    ("observation_gears", [[2, 0]], "observation_gears holds .* outside"),
    ("observation_lamps", [[0, 2]], "observation_lamps holds .* outside"),
    ("action_mask", [[0, 0, 0, 0, 0]], "action_mask allows no action"),
    ("action_mask", [[1, 1, 0, 0, 0]], "action_mask allows no action"),
]
WRONG_SHAPES = [
    ("observation_level", [[0]], r"\[1,1\] is not compatible .* \[\?,4\]"),
    ("observation_level", [0] * 4, r"\[4\] is not compatible"),
    ("observation_level", [[[0] * 4] * 2], r"\[1,2,4\] is not compatible"),
    ("observation_day", 1, "check_shape_of_observation_day"),
    ("action_mask", [[1]], "check_shape_of_action_mask"),
    ("action_mask", [[1] * 5] * 2, "action_mask needs as many rows"),
    ("state", [[0] * 4] * 2, "state needs as many rows"),
    ("seed", [1, 2], "seed needs as many rows"),
]


class Served:
    def __init__(self, agent, path):
        agent.export(path)
        self.agent, self.path, self.session = agent, path, tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self.model = tf.compat.v1.saved_model.load(self.session, ["serve"], str(path))
        self.calls = {
            name: unchecked_callable(self.session, self.model.signature_def[name])
            for name in ("serving_default", "sample", "sample_logged")
        }

    def __call__(self, signature, inputs):
        return self.calls[signature](inputs)


@pytest.fixture(scope="module")
def choosing(tmp_path_factory):
    agent = tfrl.PPO(hidden_units=(4,), memory_units=4)
    agent.build(Spaces(SEEN, MultiDiscrete([2, 3], dtype=np.uint16), masked=True))
    return Served(agent, tmp_path_factory.mktemp("choosing"))


@pytest.fixture(scope="module")
def steering(tmp_path_factory):
    agent = tfrl.A2C(hidden_units=(), normalize_observations=False)
    agent.build((Box(-1, 1, (4,)), Box(0, 4, (1,), np.float16)))
    agent.actor.tower.top.kernel.assign([[2.0], [-2.0], [0.0], [0.0]])
    return Served(agent, tmp_path_factory.mktemp("steering"))


@pytest.mark.parametrize(("name", "value", "message"), WRONG_VALUES + WRONG_SHAPES)
def test_the_graph_names_a_wrong_input(name, value, message, choosing):
    inputs = GOOD | {name: np.array(value, GOOD[name].dtype)}
    for signature in ["sample", "sample_logged"] + ["serving_default"] * (name != "seed"):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            choosing(signature, inputs)


@pytest.mark.parametrize(
    ("name", "value", "message"), [*WRONG_VALUES, ("observation_day", [1.5], "holds 1.5")]
)
def test_predict_refuses_the_same_values(name, value, message, choosing):
    inputs = GOOD | {name: np.array(value)}
    seen = {key: inputs[f"observation_{key}"] for key in SEEN}
    with pytest.raises(tfrl.InputError, match=message):
        choosing.agent.predict(seen, inputs["state"], inputs["action_mask"])


@pytest.mark.parametrize("shape", [(1, 1), (4,), (1, 2, 4), ()])
def test_a_lone_input_is_not_broadcast(shape, steering):
    with pytest.raises(tf.errors.InvalidArgumentError, match="check_shape_of_observation"):
        steering("serving_default", {"observation": np.zeros(shape, "f")})


def test_good_inputs_get_dtypes_that_a_server_can_write(choosing, steering):
    choice = choosing("serving_default", GOOD)["action"]
    assert (choice.tolist(), choice.dtype) == ([[1, 2]], np.int32)
    angle = steering("serving_default", {"observation": np.float32([[0.25, 0, 0, 0]])})["action"]
    assert (angle.tolist(), angle.dtype) == ([[3]], np.float32)


def test_a_policy_that_overflows_does_not_answer(steering):
    with pytest.raises(tfrl.InputError, match="output is not finite"):
        SavedPolicy(steering.path, "sample_logged")(
            {"observation": [[3e38, 3e38, 0, 0]], "seed": [0]}
        )


def test_the_logged_probability_is_a_density_inside_the_bounds_and_a_tail_on_them(steering):
    inputs = {"observation": np.zeros((200, 4), "f"), "seed": np.arange(200)}
    logged = steering("sample_logged", inputs)
    np.testing.assert_array_equal(logged["action"], steering("sample", inputs)["action"])
    actions = logged["action"][:, 0]
    policy = scipy.stats.norm(2, 2 * np.exp(steering.agent.config.initial_log_std))
    expected = np.where(actions % 4 == 0, policy.logcdf(0), policy.logpdf(actions))
    assert 0 < np.sum(actions % 4 == 0) < 200
    np.testing.assert_allclose(logged["log_probability"], expected, atol=1e-4)


def test_the_default_export_loads_with_no_warning(tmp_path, caplog):
    agent = tfrl.PPO()
    agent.build((Box(-1, 1, (2,)), Box(-1, 1, (1,))))
    agent.export(tmp_path / "1")
    caplog.clear()
    SavedPolicy(tmp_path)
    assert not caplog.messages
    assert agent.actor.tower.hidden[0].activation is keras.activations.silu


def is_text(node):
    return node.attr["dtype"].type == tf.string.as_datatype_enum if "dtype" in node.attr else False


def test_a_message_is_a_plain_constant_which_tensorflow_keeps_off_a_gpu(choosing):
    """Any other op that gives a fixed text is put on the GPU, and then folded into one there."""
    nodes = nodes_run(choosing.model.graph_def, choosing.model.signature_def["serving_default"])
    assert {node.op for node in nodes if is_text(node)} == {"Const"}


def test_an_export_of_the_last_release_is_mended_for_a_gpu_and_keeps_its_checks(monkeypatch):
    monkeypatch.setattr("tfrl.runtime.devices.has_gpu", lambda: True)
    folder = ROOT / "saved_models/zoo/connect_four/1"
    stored = (folder / "saved_model.pb").read_bytes()
    assert b"HostConst" in stored
    with exports.fit_for_a_gpu(folder / "saved_model.pb") as mended:
        [graph] = private_apis.meta_graphs((mended / "saved_model.pb").read_bytes())
    nodes = nodes_run(graph.graph_def, graph.signature_def["serving_default"])
    assert {node.op for node in nodes if is_text(node)} == {"Const"}
    policy = SavedPolicy(folder)
    blank = {name: np.zeros([1, *spec.shape[1:]]) for name, spec in policy.inputs.items()}
    assert policy(blank | {"action_mask": np.eye(7)[[5]]})["action"] == [5]
    with pytest.raises(tfrl.InputError, match="action_mask allows no action"):
        policy(blank)
    assert (folder / "saved_model.pb").read_bytes() == stored


@needs_gpu_kernels
def test_every_op_has_a_gpu_kernel_for_its_dtypes(choosing, steering):
    missing = {
        f"{node.op} {node.name}"
        for model in (choosing.model, steering.model)
        for name in ("serving_default", "sample_logged")
        for node in nodes_run(model.graph_def, model.signature_def[name])
        if not (has_kernel(node, ["GPU", "DEFAULT"]) or is_host_arithmetic(node))
        if not (node.op == "Const" and is_text(node))
    }
    assert not missing


def test_predict_does_not_round_what_an_integer_observation_cannot_hold():
    agent = tfrl.A2C(hidden_units=())
    agent.build((Box(0, 9, (2,), np.uint8), Discrete(2)))
    assert agent.predict([[1.0, 200]]).shape == (1,)
    for wrong in (0.7, 256, -1):
        with pytest.raises(tfrl.InputError, match=f"holds {wrong}, which is no uint8"):
            agent.predict([[1, wrong]])
