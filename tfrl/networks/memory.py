"""Recurrent bodies."""

from typing import Any, Self

import keras
import tensorflow as tf

from tfrl.ops.control import merge_leading_axes

CELLS = {
    "gru": keras.layers.GRUCell,
    "lstm": keras.layers.LSTMCell,
    "simple": keras.layers.SimpleRNNCell,
}


def _rnn(cell: str, units: int, seed: int, **kwargs: Any) -> keras.layers.RNN:
    # A plain RNN around a cell never becomes a cuDNN op, which only a GPU could serve.
    layer = CELLS[cell](
        units,
        kernel_initializer=keras.initializers.GlorotUniform(seed),
        recurrent_initializer=keras.initializers.Orthogonal(seed=seed + 1),
        seed=seed,
    )
    return keras.layers.RNN(layer, **kwargs)


@keras.saving.register_keras_serializable("tfrl")
class Memory(keras.Model):
    """An RNN over each observation and the action before it.

    It maps {"states": [B, T, ...], "previous_actions": [B, T, A]} to the RNN's output beside the
    encoded observation, which so bypasses the RNN.
    """

    def __init__(self, encoder: keras.Model, cell: str, units: int, seed: int = 0) -> None:
        super().__init__()
        self.encoder = encoder
        self.cell, self.units, self.seed = cell, units, seed
        self.rnn = _rnn(cell, units, seed, return_sequences=True)
        self.hidden_size = 2 * units if cell == "lstm" else units

    def build(self, _: Any) -> None:
        """The layers build themselves on the first call."""

    def call(self, inputs: dict[str, Any], training: bool = False) -> tf.Tensor:
        previous = inputs["previous_actions"]
        encoded = self.encoder(merge_leading_axes(inputs["states"]), training=training)
        encoded = tf.reshape(encoded, [-1, previous.shape[1], encoded.shape[-1]])
        return tf.concat([self.rnn(tf.concat([encoded, previous], -1)), encoded], axis=-1)

    def step(
        self, states: Any, previous_actions: tf.Tensor, hidden: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """One time step of `call`: the output, and the next `hidden` [B, hidden_size]."""
        encoded = self.encoder(states)
        inputs = tf.concat([encoded, previous_actions], axis=-1)
        output, parts = self.rnn.cell(inputs, tf.split(hidden, self.hidden_size // self.units, -1))
        return tf.concat([output, encoded], axis=-1), tf.concat(list(parts), axis=-1)

    def get_config(self) -> dict[str, Any]:
        encoder = keras.saving.serialize_keras_object(self.encoder)
        return {"encoder": encoder, "cell": self.cell, "units": self.units, "seed": self.seed}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))


@keras.saving.register_keras_serializable("tfrl")
class WindowReader(keras.Model):
    """Runs an RNN along an observation that is itself a series, [B, window, ...] -> [B, units]."""

    def __init__(self, cell: str, units: int, seed: int = 0) -> None:
        super().__init__()
        self.cell, self.units, self.seed = cell, units, seed
        self.rnn = _rnn(cell, units, seed)

    def build(self, _: Any) -> None:
        """The layers build themselves on the first call."""

    def call(self, windows: tf.Tensor) -> tf.Tensor:
        features = windows.shape[2:].num_elements()
        return self.rnn(tf.reshape(windows, [-1, windows.shape[1], features]))

    def get_config(self) -> dict[str, Any]:
        return {"cell": self.cell, "units": self.units, "seed": self.seed}
