"""PPO's sharing of what it learns among neighbouring choices."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import tfrl
from tests.toys import small
from tfrl.networks.network import descend

pytestmark = pytest.mark.quick

RAMP, ZIGZAG = np.linspace(-1, 1, 20), (-1.0) ** np.arange(20)


def built(actions, **settings):
    plain = {"hidden_units": (), "optimizer": "sgd", "learning_rate": 1.0}
    agent = small("ppo", "eager", **plain | settings)
    agent.build((Box(-1, 1, (1,)), actions))
    return agent


def moves(agent, kernel, unit):
    """How the kernel and the bias move when the loss asks that one unit alone rise by 1."""
    top = agent.actor.tower.top
    top.set_weights([np.float32([kernel]), np.zeros(len(kernel), "f")])
    with tf.GradientTape() as tape:
        loss = -top(tf.ones([1, 1]))[0, unit]
        loss += sum(0 * tf.reduce_sum(each) for each in agent.actor.trainable_variables)
    descend([agent.actor], tape, loss)
    return top.kernel.numpy()[0] - np.float32(kernel), top.bias.numpy()


def test_an_ordered_choice_shares_its_gradient_with_the_nearest_most():
    by_kernel, by_bias = moves(built(Discrete(20), smooth_choices=True), RAMP, 9)
    np.testing.assert_allclose(by_kernel, by_bias, atol=1e-6)
    # The reach is 1.4 choices. (1 + d / 1.4) exp(-d / 1.4) is 0.839 and 0.582, and sums to 5.58.
    expected = 0.985 / 5.58 * np.array([0.582, 0.839, 1, 0.839, 0.582]) + [0, 0, 0.015, 0, 0]
    np.testing.assert_allclose(by_bias[7:12], expected, rtol=0.01)
    assert by_bias.sum() == pytest.approx(1)


def test_every_pattern_of_choices_can_still_be_learned():
    agent = built(Discrete(20), smooth_choices=True)
    matrix = np.stack([moves(agent, RAMP, unit)[1] for unit in range(20)])
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-6)
    gains = np.linalg.eigvalsh(matrix)
    assert 0.015 < gains.min() < gains.max() <= 1


@pytest.mark.parametrize(
    ("kernel", "smooth_choices"),
    [(ZIGZAG, True), (0 * RAMP, True), (RAMP[:15], True), (RAMP, False)],
    ids=["no order", "untrained", "few choices", "off"],
)
def test_other_choices_learn_alone(kernel, smooth_choices):
    agent = built(Discrete(len(kernel)), smooth_choices=smooth_choices)
    np.testing.assert_array_equal(moves(agent, kernel, 9)[1], np.eye(len(kernel))[9])


@pytest.mark.parametrize(
    ("unit", "moved"), [(19, [19]), (20, range(20, 40)), (39, range(20, 40)), (40, [40])]
)
def test_each_part_of_an_action_is_judged_and_smoothed_by_itself(unit, moved):
    actions = Dict(choices=MultiDiscrete([20, 20]), amount=Box(-1, 1, (1,)))
    by_bias = moves(built(actions, smooth_choices=True), [*ZIGZAG, *RAMP, 1], unit)[1]
    assert np.flatnonzero(by_bias).tolist() == list(moved)


def test_a_loaded_agent_still_smooths(tmp_path):
    agent = built(Discrete(20), smooth_choices=True)
    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    assert np.count_nonzero(moves(loaded, RAMP, 9)[1]) == 20


def test_cost_limits_turn_it_on_unless_it_is_given():
    assert not tfrl.PPO().config.smooth_choices
    assert tfrl.PPO(cost_limits={"cost": 1}).config.smooth_choices
    assert not tfrl.PPO(cost_limits={"cost": 1}, smooth_choices=False).config.smooth_choices
