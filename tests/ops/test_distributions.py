import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfrl.ops import distributions, noise
from tfrl.runtime import control

pytestmark = pytest.mark.quick

SEEDS = tf.range(20_000, dtype=tf.int64)


def test_split_is_splitmix64():
    # The generator's published first outputs for the seed 1234567.
    found = noise.split(tf.constant(1234567, tf.int64), 2).numpy().view(np.uint64)
    assert found.tolist() == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize(("draw", "name"), [(noise.uniform, "uniform"), (noise.normal, "norm")])
def test_noise_has_its_distribution_and_neighbouring_seeds_are_unrelated(draw, name):
    values = draw(SEEDS, 2).numpy()
    assert stats.kstest(values.ravel(), name).pvalue > 0.001
    assert abs(np.corrcoef(values[1:, 0], values[:-1, 0])[0, 1]) < 0.03
    assert abs(np.corrcoef(*values.T)[0, 1]) < 0.03


def test_each_epoch_of_minibatches_is_a_new_shuffle():
    batches = control.Minibatches(tf.range(12), SEEDS[0], 4, epochs=2)
    first, second = np.reshape([batches[i] for i in range(batches.count)], (2, 12)).tolist()
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second


def test_categorical_with_parts_of_unequal_size_and_a_mask():
    logits = tf.tile(tf.math.log([[1.0, 3, 2, 5, 6]]), [len(SEEDS), 1])
    policy = distributions.Categorical(logits, (2, 3), mask=[[1, 1, 1, 0, 1]])
    chances = [0.25, 0.75, 0.25, 0, 0.75]
    np.testing.assert_allclose(policy.parameters()[0], chances, atol=1e-6)
    drawn = distributions.one_hot(policy.sample(SEEDS), (2, 3)).numpy().mean(axis=0)
    np.testing.assert_allclose(drawn, chances, atol=0.015)
    assert drawn[3] == 0
    assert policy.mode()[0].numpy().tolist() == [1, 2]
    assert float(policy.log_probability([[0, 2]])[0]) == pytest.approx(
        np.log(0.25 * 0.75), abs=1e-5
    )
    assert float(policy.entropy()[0]) == pytest.approx(2 * stats.entropy([1, 3]), abs=1e-5)


def test_categorical_kl_runs_from_self_to_other():
    ours, theirs = (
        distributions.Categorical(tf.math.log([p]), (3,)) for p in ([1.0, 2, 7], [3.0, 3, 1])
    )
    assert float(ours.kl(theirs)[0]) == pytest.approx(stats.entropy([1, 2, 7], [3, 3, 1]), abs=1e-5)


def test_gaussian_against_scipy():
    ours = distributions.Gaussian(tf.constant([[1.0]]), tf.math.log([[2.0]]))
    theirs = distributions.Gaussian(tf.constant([[-1.0]]), tf.math.log([[0.5]]))
    normal, other = stats.norm(1, 2), stats.norm(-1, 0.5)
    assert float(ours.log_probability([[0.3]])[0]) == pytest.approx(normal.logpdf(0.3), abs=1e-5)
    assert float(ours.entropy()[0]) == pytest.approx(normal.entropy(), abs=1e-5)
    kl = normal.expect(lambda x: normal.logpdf(x) - other.logpdf(x))
    assert float(ours.kl(theirs)[0]) == pytest.approx(kl, rel=1e-5)
    assert stats.kstest(ours.sample(SEEDS).numpy().ravel(), normal.cdf).pvalue > 0.001


def test_tanh_log_jacobian_is_stable():
    z = tf.Variable([-20.0, 0.5, 20.0])
    with tf.GradientTape() as tape:
        found = distributions.tanh_log_jacobian(z)
    np.testing.assert_allclose(found, [-38.61, np.log(1 - np.tanh(0.5) ** 2), -38.61], atol=0.005)
    np.testing.assert_allclose(tape.gradient(found, z), -2 * np.tanh(z), atol=1e-5)
