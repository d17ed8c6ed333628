"""Returns, their distributions, and advantages. Time, where there is any, is the first axis."""

import numpy as np
import tensorflow as tf


def _shift_back(values: tf.Tensor, steps: int) -> tf.Tensor:
    """Row t of the result is row t + steps of `values`, or zero past the end."""
    return tf.concat([values[steps:], tf.zeros_like(values[:steps])], axis=0)


def discounted_sum(values: tf.Tensor, decays: tf.Tensor, horizon: int | None = None) -> tf.Tensor:
    """x_t = values_t + decays_t x_{t+1}, over at most `horizon` terms. All are [T, ...]."""
    length = values.shape[0]
    if horizon is not None and horizon < length:
        return tf.while_loop(
            lambda _: True,
            lambda total: [values + decays * _shift_back(total, 1)],
            [values],
            maximum_iterations=horizon - 1,
        )[0]
    # Each pass doubles the number of terms summed, so log T passes replace a loop over time.
    span = 1
    while span < length:
        values += decays * _shift_back(values, span)
        decays *= _shift_back(decays, span)
        span *= 2
    return values


def running_sum(values: tf.Tensor, decays: tf.Tensor, before: tf.Tensor) -> tf.Tensor:
    """x_0 = values_0 + before, and x_{t+1} = values_{t+1} + decays_t x_t."""
    values = tf.concat([values[:1] + before, values[1:]], axis=0)
    return discounted_sum(values[::-1], _shift_back(decays[::-1], 1))[::-1]


def discounts(terminated: tf.Tensor, gamma: float) -> tf.Tensor:
    """gamma (1 - terminated): a truncation bootstraps, and a termination does not."""
    return tf.where(terminated, 0.0, gamma)


def bellman_target(rewards: tf.Tensor, discounts: tf.Tensor, next_values: tf.Tensor) -> tf.Tensor:
    """r + discount V(s'), with no gradient. All have one shape."""
    rewards.shape.assert_is_compatible_with(next_values.shape)
    # What follows a termination is not even a number that can be trusted to be finite.
    return tf.stop_gradient(rewards + discounts * tf.where(discounts > 0, next_values, 0.0))


def bellman_distribution(
    rewards: tf.Tensor, discounts: tf.Tensor, next_chances: tf.Tensor, atoms: tf.Tensor
) -> tf.Tensor:
    """The same for a V(s') that is each of `atoms` by `next_chances`: [...] -> [..., atoms]."""
    values = rewards[..., None] + discounts[..., None] * atoms
    next_chances = tf.where(discounts[..., None] > 0, next_chances, 1 / atoms.shape[0])
    return tf.stop_gradient(project(values, next_chances, atoms))


def advantages(
    rewards: tf.Tensor,
    values: tf.Tensor,
    next_values: tf.Tensor,
    terminated: tf.Tensor,
    truncated: tf.Tensor,
    gamma: float,
    gae_lambda: float = 1.0,
    n_step: int | None = None,
) -> tf.Tensor:
    """A_t = sum_{k<n} (gamma lambda)^k d_{t+k}, with d_t = r_t + gamma V(s_{t+1}) - V(s_t).

    The sum is cut where an episode or the rollout ends. With lambda = 1 it telescopes, and
    A_t + V(s_t) is the n-step return. All are [T, ...].
    """
    rewards.shape.assert_is_compatible_with(values.shape)
    errors = bellman_target(rewards, discounts(terminated, gamma), next_values) - values
    decays = discounts(terminated | truncated, gamma * gae_lambda)
    return tf.stop_gradient(discounted_sum(errors, decays, n_step))


def lambda_returns(
    rewards: tf.Tensor,
    next_values: tf.Tensor,
    terminated: tf.Tensor,
    truncated: tf.Tensor,
    gamma: float,
    trace_decay: float,
) -> tf.Tensor:
    """G_t = r_t + gamma (lambda G_{t+1} + (1 - lambda) V(s_{t+1})). All are [T, ...].

    The last step and a truncation bootstrap wholly, and a termination not at all.
    """
    cut = tf.concat([(terminated | truncated)[:-1], tf.ones_like(terminated[:1])], axis=0)
    decays = discounts(cut, gamma * trace_decay)
    own = bellman_target(rewards, discounts(terminated, gamma) - decays, next_values)
    return discounted_sum(own, decays)


def monte_carlo(rewards: tf.Tensor, ended: tf.Tensor, gamma: float) -> tf.Tensor:
    """R_t = sum_k gamma^k r_{t+k}, to the episode's end. All are [T, ...]."""
    return discounted_sum(rewards, discounts(ended, gamma))


def project(
    values: tf.Tensor, probabilities: tf.Tensor, atoms: np.ndarray | tf.Tensor
) -> tf.Tensor:
    """Move a distribution over `values` onto evenly spaced `atoms`: [..., K] -> [..., atoms].

    p'_i = sum_k p_k max(0, 1 - |clip(v_k) - z_i| / spacing), so the two atoms around a value share
    its probability, and the mean is kept unless a value lies beyond the first or the last atom.
    """
    values.shape.assert_is_compatible_with(probabilities.shape)
    count, last = atoms.shape[0], atoms.shape[0] - 1
    places = tf.clip_by_value((values - atoms[0]) * (last / (atoms[-1] - atoms[0])), 0, last)
    below = tf.minimum(tf.floor(places), last - 1)
    upper_shares = probabilities * (places - below)
    # Adding into place takes K operations for a row, where the formula takes K for each atom.
    leading = tf.shape(values)[:-1]
    rows = tf.reduce_prod(leading)
    slots = tf.cast(below, tf.int32) + count * tf.reshape(
        tf.range(rows), tf.concat([leading, [1]], 0)
    )
    moved = sum(
        tf.math.unsorted_segment_sum(shares, slots + offset, rows * count)
        for offset, shares in enumerate((probabilities - upper_shares, upper_shares))
    )
    moved = tf.reshape(moved, tf.concat([leading, [count]], 0))
    return tf.ensure_shape(moved, [*values.shape[:-1], count])
