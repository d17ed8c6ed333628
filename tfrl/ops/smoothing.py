"""Sharing what is learned about a choice with its neighbours, where the choices have an order."""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

# Among fewer choices, chance would look like order. For more, the matrix would be too large.
_SIZES = range(16, 513)
# Between the weights of neighbouring choices. With no order it stays near 0.
_LEAST_CORRELATION = 0.25
# How far the average reaches: a share of the choices, up to a number of them.
_REACH_SHARE, _LONGEST_REACH = 0.07, 4.5
# A choice keeps this share of its own gradient, so that one unlike its neighbours can stand out.
_OWN_SHARE = 0.015


def smoothed(gradient: tf.Tensor, kernel: tf.Tensor, sizes: Sequence[int]) -> tf.Tensor:
    """The gradient of a last layer, averaged over neighbours in each choice that proves ordered.

    The layer's `kernel` is [features, units], and `gradient` is [..., units]. The first units are
    the logits of independent choices among `sizes`.
    """
    if not any(size in _SIZES for size in sizes):
        return gradient
    parts = []
    for start, end in itertools.pairwise([0, *itertools.accumulate(sizes)]):
        part = gradient[..., start:end]
        if end - start in _SIZES:
            is_ordered = _neighbor_correlation(kernel[:, start:end]) > _LEAST_CORRELATION
            part = tf.where(is_ordered, tf.tensordot(part, _averaging(end - start), 1), part)
        parts.append(part)
    return tf.concat([*parts, gradient[..., sum(sizes) :]], axis=-1)


def _neighbor_correlation(kernel: tf.Tensor) -> tf.Tensor:
    centered = kernel - tf.reduce_mean(kernel, axis=1, keepdims=True)
    shared = tf.reduce_sum(centered[:, 1:] * centered[:, :-1])
    return tf.math.divide_no_nan(shared, tf.reduce_sum(tf.square(centered)))


def _averaging(size: int) -> np.ndarray:
    """A Matern kernel. It is positive definite, so it changes the way to an optimum and no more."""
    places = np.arange(size) / min(_REACH_SHARE * size, _LONGEST_REACH)
    distances = np.abs(places[:, None] - places)
    weights = (1 + distances) * np.exp(-distances)
    weights *= (1 - _OWN_SHARE) / weights.sum(axis=1).max()
    return (weights + _OWN_SHARE * np.eye(size)).astype(np.float32)
