"""The value network."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.networks.network import Logs, Network
from tfrl.networks.tower import Tower


@keras.saving.register_keras_serializable("tfrl")
class Critic(Network):
    """Estimates V from `states`, or Q from `(states, actions)`, and regresses on targets.

    It outputs [B, members]. Every member learns from the same targets, [B] or [B, 1].

    Args:
        body: A Keras model that the states pass through. Further members get copies.
        members: The size of the ensemble.
        action_units: The width of a layer that embeds the action before it joins the state.
        never_positive: Ends in a log-sigmoid, for tasks whose rewards are never positive.
    """

    def __init__(
        self,
        *,
        body: keras.Model | None = None,
        hidden_units: Sequence[int] = (64, 64),
        activation: str = "tanh",
        members: int = 1,
        action_units: int | None = None,
        never_positive: bool = False,
        seed: int = 0,
        name: str = "critic",
    ) -> None:
        options = {
            "body": body,
            "hidden_units": list(hidden_units),
            "activation": activation,
            "members": members,
            "action_units": action_units,
            "never_positive": never_positive,
            "seed": seed,
        }
        super().__init__(options, name=name)
        self.never_positive = never_positive
        self.towers = [
            Tower(
                keras.models.clone_model(body) if member and body is not None else body,
                hidden_units,
                activation,
                1,
                embedding_units=action_units,
                seed=seed + 100 * member,
            )
            for member in range(members)
        ]

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        return tf.concat([self._estimate(tower, inputs, training) for tower in self.towers], -1)

    def first(self, inputs: Any) -> tf.Tensor:
        """The first member's estimate, [B], without running the others."""
        return self._estimate(self.towers[0], inputs, False)[..., 0]

    def mean(self, inputs: Any) -> tf.Tensor:
        return tf.reduce_mean(self(inputs), axis=-1)

    def lowest(self, inputs: Any) -> tf.Tensor:
        return tf.reduce_min(self(inputs), axis=-1)

    def _estimate(self, tower: Tower, inputs: Any, training: bool) -> tf.Tensor:
        states, actions = inputs if isinstance(inputs, tuple | list) else (inputs, None)
        values = tower(states, actions, training=training)
        return tf.math.log_sigmoid(values) if self.never_positive else values

    def default_loss(self) -> keras.losses.Loss:
        return keras.losses.MeanSquaredError()

    def batch_loss(
        self, inputs: Any, targets: tf.Tensor, weights: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, Logs]:
        values = self(inputs, training=training)
        if targets.shape.rank < values.shape.rank:
            targets = targets[..., None]
        targets.shape.assert_is_compatible_with([*values.shape[:-1], 1])
        targets = tf.broadcast_to(tf.stop_gradient(targets), tf.shape(values))
        return values, {"loss": self.compute_loss(inputs, targets, values, weights)}
