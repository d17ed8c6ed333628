"""Random numbers as pure functions of int64 seeds, one stream for each element of `seeds`.

TensorFlow's stateless ops take one seed for a whole tensor, so a served row's noise would depend
on its place in the batch. These hash each seed with SplitMix64 instead. They give the same bits
eagerly, in a graph and under XLA, where they fuse into their neighbours. Use a seed only once.
"""

import math

import numpy as np
import tensorflow as tf

_INCREMENT, _FIRST_FACTOR, _SECOND_FACTOR = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
).view(np.int64)


def _top_bits(values: tf.Tensor, count: int) -> tf.Tensor:
    shifted = tf.bitwise.right_shift(values, tf.constant(64 - count, tf.int64))
    return tf.bitwise.bitwise_and(shifted, tf.constant(2**count - 1, tf.int64))


def split(seeds: tf.Tensor, count: int) -> tf.Tensor:
    """Independent seeds: [...] -> [..., count]."""
    offsets = np.arange(1, count + 1, dtype=np.int64) * _INCREMENT
    bits = tf.expand_dims(tf.cast(seeds, tf.int64), -1) + offsets
    bits = tf.bitwise.bitwise_xor(bits, _top_bits(bits, 34)) * _FIRST_FACTOR
    bits = tf.bitwise.bitwise_xor(bits, _top_bits(bits, 37)) * _SECOND_FACTOR
    return tf.bitwise.bitwise_xor(bits, _top_bits(bits, 33))


def fork(seeds: tf.Tensor, count: int = 2) -> list[tf.Tensor]:
    """`count` independent tensors of seeds, each shaped as `seeds`."""
    return tf.unstack(split(seeds, count), count, axis=-1)


def uniform(seeds: tf.Tensor, count: int, low: float = 0.0, high: float = 1.0) -> tf.Tensor:
    """Uniform on the open interval: [...] -> [..., count]."""
    unit = (tf.cast(_top_bits(split(seeds, count), 23), tf.float32) + 0.5) * 2.0**-23
    return low + (high - low) * unit


def normal(seeds: tf.Tensor, count: int) -> tf.Tensor:
    """Standard normal, by the Box-Muller transform: [...] -> [..., count]."""
    radius, turn = tf.split(uniform(seeds, 2 * count), 2, axis=-1)
    return tf.sqrt(-2.0 * tf.math.log(radius)) * tf.cos(2.0 * math.pi * turn)


def integers(seeds: tf.Tensor, count: int, bound: tf.Tensor | int) -> tf.Tensor:
    """Whole numbers in [0, bound): [...] -> [..., count]."""
    return _top_bits(split(seeds, count), 62) % tf.cast(bound, tf.int64)


def permutation(seeds: tf.Tensor, count: int) -> tf.Tensor:
    """The numbers below `count`, shuffled: [...] -> [..., count]."""
    return tf.argsort(tf.cast(_top_bits(split(seeds, count), 30), tf.int32))
