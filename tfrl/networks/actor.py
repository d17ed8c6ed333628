"""The policy network."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.envs.actions import ActionCodec
from tfrl.errors import InputError
from tfrl.networks.heads import make_head
from tfrl.networks.network import Logs, Network
from tfrl.networks.tower import Tower


@keras.saving.register_keras_serializable("tfrl")
class Actor(Network):
    """Maps states to a distribution over actions, and learns from advantage-weighted actions.

    For discrete actions it outputs probabilities, and its targets are one-hot actions times their
    advantages. For a Box it outputs the mean beside the log standard deviation, with the bounds
    at -1 and 1, and its targets are the actions with their advantages as a last column.

    Its input is `states`, or `(states, extra)`: an action mask for discrete actions, and a further
    input that joins after the body for continuous ones.

    Args:
        action_space: The Gymnasium space to act in.
        body: A Keras model that the states pass through before the hidden layers.
        head: "stochastic"; or, for a Box, "spread" (the standard deviation depends on the state)
            or "point" (a single action, fitted by squared error).
        entropy_weight: The weight of an entropy bonus in the loss.
    """

    def __init__(
        self,
        action_space: gymnasium.Space,
        *,
        body: keras.Model | None = None,
        hidden_units: Sequence[int] = (64, 64),
        activation: str = "tanh",
        head: str = "stochastic",
        initial_log_std: float = 0.0,
        entropy_weight: float = 0.0,
        seed: int = 0,
        name: str = "actor",
    ) -> None:
        options = {
            "action_space": action_space,
            "body": body,
            "hidden_units": list(hidden_units),
            "activation": activation,
            "head": head,
            "initial_log_std": initial_log_std,
            "entropy_weight": entropy_weight,
            "seed": seed,
        }
        super().__init__(options, name=name)
        self.entropy_weight = entropy_weight
        self.head = make_head(head, ActionCodec(action_space), initial_log_std)
        # A small last layer makes the first policy nearly uniform.
        scale = 0.01 if head == "stochastic" else 1.0
        self.tower = Tower(
            body, hidden_units, activation, self.head.units, output_scale=scale, seed=seed
        )

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        return self.distribution(inputs, training).parameters()

    def distribution(self, inputs: Any, training: bool = False) -> Any:
        states, extra = inputs if isinstance(inputs, tuple | list) else (inputs, None)
        mask, joined = (extra, None) if self.head.actions.discrete else (None, extra)
        return self.head.distribution(self.tower(states, joined, training=training), mask)

    def default_loss(self) -> keras.losses.Loss:
        return self.head.loss_class()

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        if getattr(loss, "from_logits", False):
            raise InputError("An Actor outputs probabilities, so its loss needs from_logits=False.")
        super().compile(optimizer, loss, **kwargs)

    def batch_loss(
        self, inputs: Any, targets: tf.Tensor, weights: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, Logs]:
        policy = self.distribution(inputs, training)
        predictions = policy.parameters()
        loss = self.compute_loss(inputs, targets, predictions, weights)
        if self.entropy_weight:
            entropy = policy.entropy() * (1.0 if weights is None else weights)
            loss -= self.entropy_weight * tf.reduce_mean(entropy)
        return predictions, {"loss": loss}
