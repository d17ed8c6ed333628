"""The default CNN finds an image's height and width, wherever its channels and frames are."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.toys import ROOT, Strict, small
from tfrl.networks.encoder import ImageEncoder


@pytest.mark.parametrize(
    ("order", "sizes"),
    [
        ("hw", (8, 6)),
        ("hwc", (8, 6, 3)),
        ("chw", (3, 6, 8)),
        ("hwc", (7, 7, 20)),
        ("hwc", (5, 5, 5)),
        ("fhw", (8, 7, 7)),
        ("fhw", (40, 20, 36)),
        ("fhwc", (4, 6, 8, 3)),
        ("fhwc", (4, 4, 4, 3)),
        ("fhwc", (16, 10, 8, 3)),
        ("fchw", (4, 3, 16, 16)),
        ("fchw", (4, 3, 64, 48)),
        ("fchw", (4, 1, 84, 84)),
        ("fchw", (12, 12, 7, 7)),
        ("hwcf", (36, 40, 3, 8)),
    ],
)
def test_every_layout_gives_what_its_channels_last_form_gives(order, sizes):
    images = np.random.default_rng(0).random((2, *sizes), np.float32)
    last = np.einsum(f"b{order}->bhw{order.replace('hw', '')}", images)
    last = last.reshape(*last.shape[:3], -1)
    encoder = ImageEncoder(0, "longest")
    found, features = encoder(images), last
    for convolution in encoder.convolutions:
        features = convolution(features)
    np.testing.assert_allclose(found, encoder.summary(tf.reshape(features, [2, -1])), atol=1e-6)


def input_channels(agent):
    return next(weight for weight in agent.weights if weight.ndim == 4).shape[2]


@pytest.mark.parametrize(("frame", "channels"), [((3, 16, 16), 12), ((1, 84, 84), 4)])
def test_an_agent_learns_from_stacks_of_channels_first_frames(frame, channels, tmp_path):
    env = tfrl.EnvConfig(lambda: Strict(Box(0, 255, frame, np.uint8), Discrete(3)), frame_stack=4)
    agent = small("dqn", "eager", replay_capacity=32)
    assert np.isfinite(agent.fit(env, steps=16, verbose=0).history["critic_loss"][0])
    agent.save(tmp_path / "agent.keras")
    assert input_channels(keras.saving.load_model(tmp_path / "agent.keras")) == channels


@pytest.mark.parametrize(("image_axes", "convolutions"), [("longest", 0), ("positional", 2)])
def test_a_stack_of_byte_vectors_gets_no_cnn_unless_it_was_stored_with_one(
    image_axes, convolutions, tmp_path
):
    env = tfrl.EnvConfig(lambda: Strict(Box(0, 255, (32,), np.uint8), Discrete(3)), frame_stack=4)
    agent, heir = small("dqn", "eager", replay_capacity=32, image_axes=image_axes), tfrl.PPO()
    agent.fit(env, steps=16, verbose=0)
    agent.save(tmp_path / "agent.keras")
    heir.init_from(tmp_path / "agent.keras")
    assert sum(weight.ndim == 4 for weight in heir.actor.weights) == convolutions
    seen = np.random.default_rng(0).integers(256, size=(8, 4, 32), dtype=np.uint8)
    np.testing.assert_array_equal(heir.predict(seen), agent.predict(seen))


def test_a_stored_policy_keeps_its_reading_of_the_axes_in_another_agent():
    stored = keras.saving.load_model(ROOT / "tests/stored/2/agents/reinforce-stack/agent.keras")
    agent, seen = tfrl.PPO(), stored.spaces.observation.sample()[None]
    agent.init_from(stored)
    assert input_channels(agent) == 64
    np.testing.assert_allclose(agent.log_probability(seen, [1]), stored.log_probability(seen, [1]))


def test_a_built_agent_takes_a_stored_policy_whose_axes_are_not_in_doubt():
    stored = keras.saving.load_model(ROOT / "tests/stored/2/agents/reinforce-dict/agent.keras")
    agent = tfrl.PPO(hidden_units=(6,), activation="tanh", scale_choices=False)
    agent.build(stored.spaces)
    agent.init_from(stored)
    np.testing.assert_array_equal(agent.actor.flat_weights(), stored.actor.flat_weights())
