"""The layers of a network, from the observation to the last linear layer."""

import math
from collections.abc import Sequence
from typing import cast

import keras
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.networks.bodies import States, encode, select
from tfrl.networks.layers import named_layers
from tfrl.networks.memory import Memory


class NormalizedDense(keras.Layer):
    """Dense, LayerNormalization, then the activation."""

    def __init__(
        self, units: int, activation: str, initializer: keras.Initializer, seed: int
    ) -> None:
        super().__init__()
        self.dense = keras.layers.Dense(units, kernel_initializer=initializer)
        self.normalization = keras.layers.LayerNormalization(epsilon=1e-5)
        self.activation = keras.activations.get(activation)
        self._bias_seed = seed + 50

    def build(self, shape: Sequence[int]) -> None:
        # With no bias, the normalisation would hide how large an input is, and leave a lone
        # reading only its sign. So the bias starts as the weights of one more input would.
        bound = 1 / math.sqrt(shape[-1])
        initializer = keras.initializers.RandomUniform(-bound, bound, self._bias_seed)
        self.dense.bias_initializer = initializer

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.activation(self.normalization(self.dense(inputs)))


class UnitNormDense(keras.Layer):
    """Dense with each unit's weights kept at length 1, RMSNormalization, then the activation.

    Free weights would grow as they learn, and the same step would turn them less and less.
    """

    def __init__(self, units: int, activation: str, seed: int) -> None:
        super().__init__()
        self.dense = keras.layers.Dense(
            units,
            kernel_initializer=_UnitColumns(seed),
            # With no bias, the normalisation would hide how large an input is.
            bias_initializer=keras.initializers.RandomUniform(-0.5, 0.5, seed + 50),
            kernel_constraint=keras.constraints.UnitNorm(),
        )
        self.normalization = keras.layers.RMSNormalization()
        self.activation = keras.activations.get(activation)

    def build(self, _: object) -> None:
        """The layers build themselves on the first call."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.activation(self.normalization(self.dense(inputs)))


class _UnitColumns(keras.initializers.RandomNormal):
    def __init__(self, seed: int) -> None:
        super().__init__(stddev=1.0, seed=seed)

    def __call__(self, shape: Sequence[int], dtype: str | None = None) -> tf.Tensor:
        return keras.constraints.UnitNorm()(super().__call__(shape, dtype))


def dense(
    units: int, activation: str, seed: int, layer_norm: bool = False, unit_norm: bool = False
) -> keras.Layer:
    """A hidden layer, initialised as is usual in RL for its activation."""
    if unit_norm:
        return UnitNormDense(units, activation, seed)
    if activation == "tanh":
        initializer = keras.initializers.Orthogonal(math.sqrt(2), seed)
    else:
        initializer = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform", seed)
    if layer_norm:
        return NormalizedDense(units, activation, initializer, seed)
    return keras.layers.Dense(units, activation, kernel_initializer=initializer)


class Tower(keras.Layer):
    """The body, then the torso, then `top`: a linear layer of the width that a head reads.

    A second input, such as an action, is joined to the body's output. With `embedding_units` it
    passes through a hidden layer of its own first. The `hidden` layers are the default torso.

    Stored agents name their weights by this class, and by its attributes.
    """

    def __init__(
        self,
        body: keras.Layer | None,
        hidden_units: Sequence[int],
        activation: str,
        output_units: int,
        *,
        torso: keras.Layer | None = None,
        observation_keys: Sequence[str] | None = None,
        layer_norm: bool = False,
        unit_norm: bool = False,
        output_scale: float = 1.0,
        embedding_units: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(dtype="float32")
        self.body, self.torso, self.observation_keys = body, torso, observation_keys
        self.embedding = dense(embedding_units, activation, seed + 1) if embedding_units else None
        self.hidden = [
            dense(units, activation, seed + 2 + depth, layer_norm, unit_norm)
            for depth, units in enumerate(hidden_units if torso is None else ())
        ]
        scale = output_scale**2 * (1 if activation == "tanh" else 1 / 3)
        initializer = keras.initializers.VarianceScaling(scale, "fan_in", "uniform", seed)
        self.top = keras.layers.Dense(output_units, kernel_initializer=initializer, dtype="float32")
        # The width of the torso's input, which is known from the first call on.
        self.torso_width = 0

    @property
    def memory(self) -> Memory:
        """The body of a recurrent network."""
        return cast(Memory, self.body)

    @property
    def encoder(self) -> keras.Layer | None:
        """The body, less any memory at its end."""
        return self.body.encoder if isinstance(self.body, Memory) else self.body

    def build(self, _: object) -> None:
        """The layers build themselves on the first call."""

    def call(
        self, states: States, joined: tf.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        return self.after_body(self.features(states, training), joined, training)

    def features(self, states: States, training: bool = False) -> tf.Tensor:
        """The body's output. For a memory, `states` holds the observations under "states"."""
        if isinstance(self.body, Memory):
            history = {**states, "states": select(states["states"], self.observation_keys)}
            return encode(self.body, history, training)
        return encode(self.body, select(states, self.observation_keys), training)

    def step(
        self, states: States, hidden: tf.Tensor, previous_actions: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A memory's `features` at one step inside an episode, and its next `hidden` state."""
        return self.memory.step(select(states, self.observation_keys), hidden, previous_actions)

    def after_body(
        self, features: tf.Tensor, joined: tf.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        if joined is not None:
            joined = joined if self.embedding is None else self.embedding(joined)
            features = tf.concat([features, tf.cast(joined, tf.float32)], axis=-1)
        if self.torso is not None:
            features = self._through(self.torso, features, training)
        for layer in self.hidden:
            features = layer(features)
        return self.top(features)

    def _through(self, torso: keras.Layer, features: tf.Tensor, training: bool) -> tf.Tensor:
        """A torso takes rows, also where the network reads sequences."""
        self.torso_width = features.shape[-1]
        rows = tf.reshape(features, [-1, self.torso_width])
        try:
            outputs = torso(rows, training=training)
        except ValueError as error:
            raise InputError(
                f"A torso gets rows of {self.torso_width} numbers here, which are the body's "
                f"output and any action, but it refuses them: {error}"
            ) from error
        if not hasattr(outputs, "shape") or len(outputs.shape) != 2:
            raise InputError("A torso must return one vector for each row.")
        return tf.reshape(outputs, [-1, *features.shape[1:-1], outputs.shape[-1]])


def towers_in(layer: keras.Layer) -> list[Tower]:
    return [each for each in named_layers(layer).values() if isinstance(each, Tower)]
