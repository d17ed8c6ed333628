import numpy as np
import pytest
import tensorflow as tf

from tfrl.ops import returns, statistics

pytestmark = pytest.mark.quick


def random_rollout(seed, steps):
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(3, steps, 2)).astype("f")
    return (*numbers, *(random.random((2, steps, 2)) < 0.15))


def advantages(*arrays, **options):
    return returns.advantages(*map(tf.constant, arrays), **options).numpy()


def test_gae_by_hand():
    # Errors: 1 + 0.5 * 2 - 1 = 1; 2 + 0.5 * 8 - 2 = 4 (a time-out); 3 - 4 = -1 (a termination).
    rewards, values, following = np.float32([[1, 2, 3], [1, 2, 4], [2, 8, 100]])
    flags = [False, False, True], [False, True, True]
    found = advantages(rewards, values, following, *flags, gamma=0.5, gae_lambda=0.5)
    assert found.tolist() == [2, 4, -1]


@pytest.mark.parametrize("steps", [1, 2, 7, 33])
def test_gae_matches_the_recursion(steps):
    rewards, values, following, terminated, truncated = arrays = random_rollout(steps, steps)
    expected, later = np.zeros_like(rewards), 0
    for t in reversed(range(steps)):
        error = rewards[t] + 0.9 * ~terminated[t] * following[t] - values[t]
        expected[t] = later = error + 0.9 * 0.8 * ~(terminated[t] | truncated[t]) * later
    np.testing.assert_allclose(advantages(*arrays, gamma=0.9, gae_lambda=0.8), expected, atol=1e-5)


@pytest.mark.parametrize("n", [1, 3, 50])
def test_n_step_bootstraps_from_the_state_n_ahead(n):
    rewards, values, following, terminated, truncated = (a[:, 0] for a in random_rollout(n, 20))
    ended = terminated | truncated
    following[:-1] = np.where(ended[:-1], following[:-1], values[1:])
    expected = []
    for start in range(20):
        last = next(t for t in range(start, 20) if ended[t] or t in (start + n - 1, 19))
        gains = [*rewards[start : last + 1], following[last] * ~terminated[last]]
        expected.append(sum(0.9**k * gain for k, gain in enumerate(gains)))
    found = advantages(rewards, values, following, terminated, truncated, gamma=0.9, n_step=n)
    np.testing.assert_allclose(found + values, expected, atol=1e-5)


def test_monte_carlo_stops_at_an_episodes_end():
    found = returns.monte_carlo(tf.constant([1.0, 2, 4, 8]), tf.constant([0, 1, 0, 1]) == 1, 0.5)
    assert found.numpy().tolist() == [2, 2, 8, 8]


def test_running_sum_goes_on_from_before():
    found = returns.running_sum(tf.constant([1.0, 2, 4, 8]), tf.constant([0.5, 0, 1, 1]), 10.0)
    assert found.numpy().tolist() == [11, 7.5, 4, 12]


def test_a_target_has_no_gradient_and_refuses_to_broadcast():
    values, discounts = tf.Variable([1.0, 2.0]), tf.constant([0.9, 0.9])
    with tf.GradientTape() as tape:
        target = returns.bellman_target(tf.ones(2), discounts, values)
    assert tape.gradient(target, values) is None
    with pytest.raises(ValueError, match="incompatible"):
        returns.bellman_target(tf.ones(2), discounts, tf.ones([2, 1]))


def test_merged_moments_are_those_of_all_valid_rows():
    random = np.random.default_rng(0)
    rows, valid = 1e6 + random.normal(size=(50, 3)), random.random(50) < 0.7
    rows[~valid] = np.nan
    moments = tf.zeros([], tf.float64), tf.zeros(3, tf.float64), tf.ones(3, tf.float64)
    for part in np.split(np.arange(50), [1, 20]):
        moments = statistics.merge_moments(*moments, rows[part], valid[part])
    assert moments[0] == valid.sum()
    np.testing.assert_allclose(moments[1], rows[valid].mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(moments[2], rows[valid].var(axis=0), rtol=1e-6)


def test_standardizing_ignores_padding():
    weights = statistics.unit_mean(tf.constant([True, True, False]))
    found = statistics.standardize(tf.constant([1.0, 5.0, 99.0]), weights)
    np.testing.assert_allclose(found[:2], [-1, 1], atol=1e-6)


def test_projection_shares_each_value_between_the_atoms_around_it():
    values = tf.constant([[-0.5, 2.0], [-9.0, 9.0], [3.0, 3.5]])
    found = returns.project(values, tf.constant([[0.5, 0.5]] * 3), np.float32([-2, 0, 2, 4]))
    expected = [[0.125, 0.375, 0.5, 0], [0.5, 0, 0, 0.5], [0, 0, 0.375, 0.625]]
    np.testing.assert_allclose(found, expected, atol=1e-6)
