"""The default body's summary of a set of items."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfrl.runtime.control import repeat_rows

_UNITS, _HEADS = 64, 4
# An empty slot's score gets no weight from a softmax, and float16 can still hold it.
_EMPTY_SCORE = -1e4


class SetEncoder(keras.Layer):
    """Passes each item through the same two layers, and pools the results in three ways.

    Maxima say whether some item has a feature. Attention can single an item out, or take a mean.
    Neither grows with the number of items, as a sum would, so a policy carries over to larger sets
    than it has seen. The number itself is given as a logarithm.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.of_item = _linear(_UNITS, seed)
        self.features = _linear(_UNITS, seed + 1)
        self.scores = _linear(_HEADS, seed + 2)

    def build(self, items_shape: Sequence[int], context_shape: Sequence[int] | None = None) -> None:
        """The context has a layer of its own, or a wide one would drown the item at the start."""
        if context_shape is not None:
            self.of_context = _linear(_UNITS, self.seed + 3)

    def call(
        self, items: tf.Tensor, present: tf.Tensor, context: tf.Tensor | None = None
    ) -> tf.Tensor:
        """`items` is [B slots, F], and `present` [B, slots]. Each item also sees its `context`."""
        slots, present = present.shape[1], present[..., None]
        hidden = self.of_item(items)
        if context is not None:
            hidden += repeat_rows(self.of_context(context), slots)
        hidden = tf.nn.relu(hidden)
        features = present * tf.reshape(tf.nn.relu(self.features(hidden)), [-1, slots, _UNITS])
        scores = tf.reshape(self.scores(hidden), [-1, slots, _HEADS])
        weights = tf.nn.softmax(scores + _EMPTY_SCORE * (1 - present), axis=1)
        by_head = tf.reshape(features, [-1, slots, _HEADS, _UNITS // _HEADS])
        attended = tf.reshape(tf.reduce_sum(weights[..., None] * by_head, axis=1), [-1, _UNITS])
        count = tf.reduce_sum(present, axis=1)
        return tf.concat([_highest(features), attended, tf.math.log(1 + count)], axis=-1)


def _linear(units: int, seed: int) -> keras.Layer:
    return keras.layers.Dense(units, kernel_initializer=keras.initializers.HeUniform(seed))


def _highest(features: tf.Tensor) -> tf.Tensor:
    """The maximum over axis 1, by halves. On a GPU, `tf.reduce_max` can have a NaN gradient."""
    while (slots := features.shape[1]) > 1:
        half = (slots + 1) // 2
        features = tf.maximum(features[:, :half], features[:, -half:])
    return features[:, 0]
