"""Recurrent bodies."""

from typing import Any, Self

import keras
import tensorflow as tf

from tfrl.networks import bodies
from tfrl.networks.bodies import States, encode
from tfrl.runtime.control import merge_leading_axes

CELLS = {
    "gru": keras.layers.GRUCell,
    "lstm": keras.layers.LSTMCell,
    "simple": keras.layers.SimpleRNNCell,
}


def _cell(kind: str, units: int, seed: int) -> keras.Layer:
    """A plain RNN around a cell never becomes a cuDNN op, which only a GPU could serve."""
    return CELLS[kind](
        units,
        kernel_initializer=keras.initializers.GlorotUniform(seed),
        recurrent_initializer=keras.initializers.Orthogonal(seed=seed + 1),
        seed=seed,
        # Half precision's rounding would build up over the steps.
        dtype="float32",
    )


class ForgettingCell(keras.Layer):
    """A cell that first zeroes its state wherever its input's last column is 1."""

    def __init__(self, cell: keras.Layer) -> None:
        super().__init__(dtype="float32")
        self.cell = cell
        self.state_size, self.output_size = cell.state_size, cell.output_size

    def build(self, shape: tuple[int, ...]) -> None:
        self.cell.build((*shape[:-1], shape[-1] - 1))

    def call(self, inputs: tf.Tensor, states: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        kept = 1 - tf.stop_gradient(inputs[:, -1:])
        return self.cell(inputs[:, :-1], [kept * part for part in tf.nest.flatten(states)])


@keras.saving.register_keras_serializable("tfrl")
class Memory(keras.Model):
    """An RNN over each observation and the action before it.

    It maps {"states": [B, T, ...], "previous_actions": [B, T, A]} to the RNN's output beside the
    encoded observation, so that the present need not pass through the RNN.
    """

    def __init__(self, encoder: keras.Model, cell: str, units: int, seed: int = 0) -> None:
        super().__init__(dtype="float32")
        self.encoder = encoder
        self.cell, self.units, self.seed = cell, units, seed
        self.rnn = keras.layers.RNN(self._make_cell(), return_sequences=True, dtype="float32")
        self.hidden_size = 2 * units if cell == "lstm" else units

    def _make_cell(self) -> keras.Layer:
        return _cell(self.cell, self.units, self.seed)

    def build(self, _: object) -> None:
        """The layers build themselves on the first call."""

    def call(self, inputs: dict[str, States], training: bool = False) -> tf.Tensor:
        previous: tf.Tensor = inputs["previous_actions"]
        encoded = encode(self.encoder, merge_leading_axes(inputs["states"]), training)
        encoded = tf.reshape(encoded, [-1, previous.shape[1], encoded.shape[-1]])
        return tf.concat([self.rnn(tf.concat([encoded, previous], -1)), encoded], axis=-1)

    def step(
        self, states: States, hidden: tf.Tensor, previous_actions: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """One time step of `call`: the output, and the next `hidden` [B, hidden_size]."""
        encoded = encode(self.encoder, states)
        inputs = tf.concat([encoded, previous_actions], axis=-1)
        output, parts = self.rnn.cell(inputs, self._parts(hidden))
        return tf.concat([output, encoded], axis=-1), tf.concat(list(parts), axis=-1)

    def _parts(self, hidden: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(hidden, self.hidden_size // self.units, axis=-1)

    def clone(self) -> Self:
        """Unlike a copy from the config, this needs no layer of the encoder to be registered."""
        return type(self)(bodies.clone(self.encoder), self.cell, self.units, self.seed)

    def get_config(self) -> dict[str, Any]:
        encoder = keras.saving.serialize_keras_object(self.encoder)
        return {"encoder": encoder, "cell": self.cell, "units": self.units, "seed": self.seed}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))


@keras.saving.register_keras_serializable("tfrl")
class RolloutMemory(Memory):
    """An RNN along each environment's part of a rollout, which forgets where an episode starts.

    It maps {"states": [N T, ...], "hidden": [N, hidden_size], "starts": [N, T]} to [N T, ...].
    """

    def _make_cell(self) -> keras.Layer:
        return ForgettingCell(super()._make_cell())

    def call(self, inputs: dict[str, States], training: bool = False) -> tf.Tensor:
        starts: tf.Tensor = inputs["starts"]
        encoded = encode(self.encoder, inputs["states"], training)
        steps = tf.reshape(encoded, [-1, starts.shape[1], encoded.shape[-1]])
        steps = tf.concat([steps, starts[..., None]], axis=-1)
        outputs = self.rnn(steps, initial_state=self._parts(inputs["hidden"]))
        return tf.concat([merge_leading_axes(outputs), encoded], axis=-1)

    def step(
        self, states: States, hidden: tf.Tensor, previous_actions: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """In the action's place this cell reads whether an episode starts, and here none does."""
        return super().step(states, hidden, tf.zeros_like(hidden[:, :1]))


@keras.saving.register_keras_serializable("tfrl")
class WindowReader(keras.Model):
    """Runs an RNN along an observation that is itself a series, [B, window, ...] -> [B, units]."""

    def __init__(self, cell: str, units: int, seed: int = 0) -> None:
        super().__init__(dtype="float32")
        self.cell, self.units, self.seed = cell, units, seed
        self.rnn = keras.layers.RNN(_cell(cell, units, seed), dtype="float32")

    def build(self, _: object) -> None:
        """The layers build themselves on the first call."""

    def call(self, windows: tf.Tensor) -> tf.Tensor:
        features = windows.shape[2:].num_elements()
        return self.rnn(tf.reshape(windows, [-1, windows.shape[1], features]))

    def get_config(self) -> dict[str, Any]:
        return {"cell": self.cell, "units": self.units, "seed": self.seed}
