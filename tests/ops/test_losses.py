import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfrl
from tfrl.ops import losses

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


def test_clipped_weights_give_the_clipped_surrogates_gradient():
    random = np.random.default_rng(0)
    log_ratios = tf.Variable(random.normal(0, 0.4, 200).astype("f"))
    advantages = tf.constant(random.normal(size=200).astype("f"))
    with tf.GradientTape() as tape:
        ratios = tf.exp(log_ratios)
        surrogate = tf.minimum(ratios * advantages, tf.clip_by_value(ratios, 0.8, 1.2) * advantages)
    weights = losses.clipped_surrogate_weights(ratios, advantages, 0.2)
    np.testing.assert_allclose(weights, tape.gradient(surrogate, log_ratios), atol=1e-6)
    assert 20 < np.sum(weights == 0) < 120


def test_clipped_weights_have_no_gradient():
    ratios = tf.Variable([0.9, 1.1])
    with tf.GradientTape() as tape:
        weights = losses.clipped_surrogate_weights(1.0 * ratios, tf.ones(2), 0.2)
    assert tape.gradient(weights, ratios) is None
