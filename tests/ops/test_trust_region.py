import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Discrete

import tfrl
from tfrl.ops import trust_region

pytestmark = pytest.mark.quick

RANDOM = np.random.default_rng(0)
ROOT = RANDOM.normal(size=(6, 6))
MATRIX = (ROOT @ ROOT.T + np.eye(6)).astype("f")
VECTOR = RANDOM.normal(size=6).astype("f")


def product(vector):
    return tf.linalg.matvec(MATRIX, vector)


def test_the_product_is_that_of_the_explicit_fisher_matrix():
    actor, states = (
        tfrl.Actor(Discrete(3), hidden_units=[4]),
        RANDOM.normal(size=(5, 2)).astype("f"),
    )
    actor(states)
    weights = tf.constant(RANDOM.normal(size=actor.count_params()).astype("f"))
    actor.assign_flat(weights)
    old = actor.distribution(states)

    def policy_at(point):
        with actor.with_weights(point):
            return actor.distribution(states)

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(weights)
        logs = tf.math.log(policy_at(weights).parameters())
    scores = tape.jacobian(logs, weights, experimental_use_pfor=False)
    fisher = np.einsum("sa,sai,saj->ij", np.exp(logs), scores, scores) / len(states)

    times = trust_region.hessian_product(
        lambda w: tf.reduce_mean(old.kl(policy_at(w))), weights, 0.1
    )
    vector = RANDOM.normal(size=len(weights)).astype("f")
    np.testing.assert_allclose(
        times(tf.constant(vector)), fisher @ vector + 0.1 * vector, atol=1e-4
    )


def test_conjugate_gradient_matches_a_direct_solve():
    found = trust_region.conjugate_gradient(product, tf.constant(VECTOR), 20, 1e-12)
    np.testing.assert_allclose(found, np.linalg.solve(MATRIX, VECTOR), atol=1e-4)


def test_conjugate_gradient_keeps_its_cap_and_its_tolerance():
    one_step = VECTOR * (VECTOR @ VECTOR) / (VECTOR @ MATRIX @ VECTOR)
    found = trust_region.conjugate_gradient(product, tf.constant(VECTOR), 1, 0)
    np.testing.assert_allclose(found, one_step, rtol=1e-5)
    assert not np.any(trust_region.conjugate_gradient(product, tf.constant(VECTOR), 20, 1e3))


def test_the_full_steps_quadratic_kl_is_the_limit():
    step = trust_region.full_step(tf.constant(VECTOR), product, 0.01).numpy()
    assert step @ MATRIX @ step / 2 == pytest.approx(0.01, rel=1e-5)


def test_negative_curvature_gives_no_step():
    assert not np.any(trust_region.full_step(tf.constant(VECTOR), lambda v: -product(v), 0.01))


@pytest.mark.parametrize(("longest", "expected"), [(1, (1, 0)), (0.2, (0.125, 3)), (1e-3, (0, 5))])
def test_line_search_takes_the_first_share_accepted(longest, expected):
    found = trust_region.line_search(lambda share: share <= longest, 5, 0.5)
    assert tuple(map(float, found)) == expected
