import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfrl
from tfrl.ops import losses

pytestmark = pytest.mark.quick

TARGETS = np.float32([[2, 0], [0, -1]])
CHANCES = np.float32([[0.25, 0.75], [0.5, 0.5]])
EXPECTED = -(2 * np.log(0.25) - np.log(0.5)) / 2


def test_masked_log_probability_from_probabilities_and_from_logits():
    assert float(tfrl.MaskedLogProbability()(TARGETS, CHANCES)) == pytest.approx(EXPECTED)
    stored = keras.losses.serialize(tfrl.MaskedLogProbability(from_logits=True))
    assert float(keras.losses.deserialize(stored)(TARGETS, np.log(CHANCES) + 3)) == pytest.approx(
        EXPECTED
    )


def test_an_impossible_action_costs_a_finite_amount():
    loss = tfrl.MaskedLogProbability()(np.float32([[1, 0]]), np.float32([[0, 1]]))
    assert float(loss) == pytest.approx(-np.log(1e-7))


def test_gaussian_log_density_takes_its_weight_from_the_last_column():
    loss = tfrl.GaussianLogDensity()(np.float32([[0.3, -2]]), np.float32([[1, np.log(2)]]))
    assert float(loss) == pytest.approx(2 * stats.norm(1, 2).logpdf(0.3))


def test_the_clipped_surrogate_is_flat_only_where_a_step_has_already_gained_enough():
    ratios, advantages = tf.constant([0.5, 1.1, 1.5] * 2), tf.constant([2.0] * 3 + [-2.0] * 3)
    with tf.GradientTape() as tape:
        tape.watch(ratios)
        surrogate = losses.clipped_surrogate(ratios, advantages, 0.2)
    np.testing.assert_allclose(surrogate, [1, 2.2, 2.4, -1.6, -2.2, -3], rtol=1e-6)
    np.testing.assert_array_equal(tape.gradient(surrogate, ratios), [2, 2, 0, 0, -2, -2])


ROW = tf.constant([1.0, -2.0])


def test_trpos_surrogate():
    found = losses.surrogate(tf.constant([2.0, 0.5]), ROW, tf.constant([1.0, 3.0]), 0.1)
    np.testing.assert_allclose(found, [2.1, -0.7])


def test_the_sampled_kl_averages_to_the_kl():
    old, new = np.float32([[0.25, 0.75], [0.6, 0.4]])
    found = losses.sampled_kl(tf.math.log(new / old))
    assert np.sum(old * found) == pytest.approx(stats.entropy(old, new), rel=1e-5)


def test_advantage_weights_are_capped_and_stay_finite():
    found = losses.advantage_weights(tf.constant([-1.0, 0.0, 1e6]), 20)
    np.testing.assert_allclose(found, [np.exp(-1), 1, 20], rtol=1e-6)


def test_the_expectile_loss_costs_more_below_a_target_than_above():
    np.testing.assert_allclose(losses.expectile_loss(ROW, tf.zeros(2), 0.75), [0.75, 0.25 * 4])


def test_the_conservative_penalty_leaves_out_forbidden_actions():
    q_values, actions = tf.math.log([[1.0, 3.0, 4.0]] * 2), tf.constant([[0], [1]])
    mask = tf.constant([[True, True, True], [True, True, False]])
    found = losses.conservative_penalty(q_values, actions, mask)
    np.testing.assert_allclose(found, np.log([8, 4 / 3]), rtol=1e-6)


@pytest.mark.parametrize("scale", [1.0, 0.01])
def test_td3_bcs_loss_does_not_depend_on_the_scale_of_the_weights(scale):
    actions, weights = tf.constant([[1.0, 1.0], [0.0, 2.0]]), scale * tf.constant([3.0, 1.0])
    found = losses.q_and_cloning_loss(ROW, actions, tf.zeros([2, 2]), weights, 0.4)
    assert float(found) == pytest.approx(-(3 - 2) / (3 + 2) + 0.4 * (3 * 1 + 2) / 4)


def test_cross_entropy_still_raises_an_atom_that_was_thought_impossible():
    logits = tf.constant([[0.0, -30.0]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = losses.CrossEntropy()(tf.constant([[0.5, 0.5]]), tf.nn.softmax(logits))
    assert float(loss) == pytest.approx(15)
    np.testing.assert_allclose(tape.gradient(loss, logits), [[0.5, -0.5]], rtol=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda column: losses.clipped_surrogate(ROW, column, 0.2),
        lambda column: losses.surrogate(ROW, column, ROW, 0.1),
        lambda column: losses.surrogate(ROW, ROW, column, 0.1),
        lambda column: losses.expectile_loss(ROW, column, 0.7),
        lambda column: losses.conservative_penalty(column, tf.constant([0, 0])),
        lambda column: losses.q_and_cloning_loss(column, column, column, ROW, 0.4),
        lambda column: losses.q_and_cloning_loss(ROW, column, ROW, ROW, 0.4),
    ],
)
def test_a_column_is_not_broadcast_against_a_row(loss):
    with pytest.raises(ValueError, match="incompatible"):
        loss(ROW[:, None])
