"""Weighted moments, in which a weight of zero marks padding, and an ensemble's minimum."""

import functools

import tensorflow as tf


def lowest(values: tf.Tensor) -> tf.Tensor:
    """The minimum over the last axis, which is short.

    `tf.reduce_min`'s gradient divides by the count of entries that equal the minimum. XLA on a GPU
    can round the two sides of that comparison differently, and the gradient is then NaN.
    """
    return functools.reduce(tf.minimum, tf.unstack(values, axis=-1))


def unit_mean(weights: tf.Tensor) -> tf.Tensor:
    """Scale `weights` to average one, so that mean(weights * x) is the weighted mean of x."""
    weights = tf.cast(weights, tf.float32)
    return tf.math.divide_no_nan(weights, tf.reduce_mean(weights))


def mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """mean(weights * values), for two tensors of one shape."""
    values.shape.assert_is_compatible_with(weights.shape)
    return tf.reduce_mean(weights * values)


def standardize(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Zero mean and unit variance under `weights`, which average one. Both are [B]."""
    centred = values - mean(values, weights)
    return centred / (tf.sqrt(mean(tf.square(centred), weights)) + 1e-8)


def merge_moments(
    count: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor, rows: tf.Tensor, valid: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Welford's update of (count, mean, variance) by the `valid` [B] of `rows` [B, ...]."""
    valid = tf.reshape(valid, [-1] + [1] * mean.shape.rank)
    rows = tf.cast(rows, mean.dtype)
    zero = tf.zeros([], mean.dtype)
    # A mean of no rows would leave its rounding behind, and give rows of zeros a tiny scale.
    mean = tf.where(count > 0, mean, zero)
    total = count + tf.reduce_sum(tf.cast(valid, count.dtype))
    divisor = tf.maximum(total, 1.0)
    new_mean = mean + tf.reduce_sum(tf.where(valid, rows - mean, zero), axis=0) / divisor
    squares = tf.reduce_sum(tf.where(valid, tf.square(rows - new_mean), zero), axis=0)
    return total, new_mean, (count * (variance + tf.square(new_mean - mean)) + squares) / divisor
