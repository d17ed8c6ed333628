"""ONNX beyond the contract's agents: named inputs, a user's own layers, and what is refused."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from tfrl.serving.onnx_format import export_onnx
from tfrl.spaces.spaces import Spaces

RANDOM = np.random.default_rng(0)


def test_an_image_a_choice_and_a_mask(tmp_path):
    agent = tfrl.A2C(hidden_units=(4,))
    seen = Dict(camera=Box(0, 255, (36, 36, 3), np.uint8), day=Discrete(7, start=1))
    agent.build(Spaces(seen, Discrete(4), masked=True))
    export_onnx(agent, tmp_path / "policy.onnx")
    inputs = {
        "observation_camera": RANDOM.integers(256, size=(7, 36, 36, 3), dtype=np.uint8),
        "observation_day": np.arange(1, 8),
        "action_mask": RANDOM.permuted(np.tile([True, True, True, False], (7, 1)), axis=1),
    }
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    actions, probabilities = session.run(["action", "probabilities"], inputs)
    expected = agent.policy()(inputs)
    np.testing.assert_array_equal(actions, expected["action"])
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-6)


def test_a_body_with_a_loop(tmp_path):
    body = keras.Sequential([keras.Input((5, 2)), keras.layers.LSTM(3)])
    agent = tfrl.TD3(bodies={"actor": body}, hidden_units=(4,))
    agent.build((Box(-1, 1, (5, 2)), Box(-1, 1, (1,))))
    export_onnx(agent, tmp_path / "policy.onnx")
    windows = RANDOM.normal(size=(6, 5, 2)).astype("f")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (actions,) = session.run(None, {"observation": windows})
    np.testing.assert_allclose(actions, agent.predict(windows), rtol=1e-4)


def test_an_op_that_onnx_lacks_is_refused_by_name(tmp_path):
    body = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(tf.math.digamma)])
    agent = tfrl.A2C(bodies={"actor": body})
    agent.build("CartPole-v1")
    with pytest.raises(tfrl.InputError, match=r"this A2C agent: .*Digamma"):
        export_onnx(agent, tmp_path / "policy.onnx")
    with pytest.raises(tfrl.InputError, match="already exists"):
        export_onnx(agent, tmp_path)
    assert list(tmp_path.iterdir()) == []
