"""The stack of layers that every network is made of."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


def dense(units: int, activation: str, seed: int) -> keras.layers.Dense:
    """A hidden layer, initialised as is usual in RL for its activation."""
    if activation == "tanh":
        initializer = keras.initializers.Orthogonal(math.sqrt(2), seed)
    else:
        initializer = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform", seed)
    return keras.layers.Dense(units, activation, kernel_initializer=initializer)


class Tower(keras.Layer):
    """body(states), joined by an optional second input, then hidden layers and a linear output.

    With `embedding_units` the second input passes through a hidden layer of its own first.
    """

    def __init__(
        self,
        body: keras.Layer | None,
        hidden_units: Sequence[int],
        activation: str,
        output_units: int,
        *,
        output_scale: float = 1.0,
        embedding_units: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.body: Any = body
        self.embedding = dense(embedding_units, activation, seed + 1) if embedding_units else None
        self.hidden = [
            dense(units, activation, seed + 2 + depth) for depth, units in enumerate(hidden_units)
        ]
        scale = output_scale**2 * (1 if activation == "tanh" else 1 / 3)
        initializer = keras.initializers.VarianceScaling(scale, "fan_in", "uniform", seed)
        self.top = keras.layers.Dense(output_units, kernel_initializer=initializer)

    def build(self, _: Any) -> None:
        """The layers build themselves on the first call."""

    def call(
        self, states: Any, joined: tf.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        encoded = states if self.body is None else self.body(states, training=training)
        return self.finish(encoded, joined)

    def finish(self, encoded: tf.Tensor, joined: tf.Tensor | None = None) -> tf.Tensor:
        """Everything after the body."""
        if joined is not None:
            joined = joined if self.embedding is None else self.embedding(joined)
            encoded = tf.concat([encoded, joined], axis=-1)
        for layer in self.hidden:
            encoded = layer(encoded)
        return self.top(encoded)
