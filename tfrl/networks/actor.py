"""The policy network."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.networks.heads import ActionHead, make_head
from tfrl.networks.network import Inputs, Logs, LossWeight, Network, split_inputs, weight_now
from tfrl.networks.tower import Tower
from tfrl.ops import smoothing
from tfrl.ops.distributions import ClosedForm


@keras.saving.register_keras_serializable("tfrl")
class Actor(Network):
    """Maps states to a distribution over actions, and learns from advantage-weighted actions.

    For discrete actions it outputs probabilities, and its targets are one-hot actions times their
    advantages. For a Box it outputs the mean beside the log standard deviation, with the bounds
    at -1 and 1, and its targets are the actions with their advantages as a last column.

    Its input is `states`, or `(states, extra)`: an action mask if the action has choices, and
    otherwise a further input that joins after the body.

    Args:
        action_space: The Gymnasium space to act in.
        body: A Keras model that the states pass through first.
        torso: A Keras model that follows the body, in place of the hidden layers.
        observation_keys: Of a dict of states, the keys that it reads. By default it reads all.
        layer_norm: Puts a LayerNormalization before each hidden layer's activation.
        unit_norm: Puts an RMSNormalization there, and keeps each unit's weights at length 1.
        head: "stochastic"; or, for a Box, "state_dependent" (the standard deviation depends on
            the state) or "deterministic" (a single action, fitted by squared error); or an
            `ActionHead` of your own.
        action_activation: "tanh" or "linear", in place of the head's usual one.
        entropy_weight: The weight of an entropy bonus in the loss, or a function that gives it.
    """

    # Whether, among many choices that prove to have an order, each learns from its neighbours.
    smooths_choices = False

    def __init__(
        self,
        action_space: gymnasium.Space,
        *,
        body: keras.Model | None = None,
        torso: keras.Model | None = None,
        observation_keys: Sequence[str] | None = None,
        hidden_units: Sequence[int] = (64, 64),
        activation: str = "tanh",
        layer_norm: bool = False,
        unit_norm: bool = False,
        head: str | ActionHead = "stochastic",
        action_activation: str | None = None,
        initial_log_std: float = 0.0,
        entropy_weight: LossWeight = 0.0,
        seed: int = 0,
        name: str = "actor",
    ) -> None:
        super().__init__(locals() | {"entropy_weight": float(weight_now(entropy_weight))})
        self.entropy_weight = entropy_weight
        self.head: ActionHead = make_head(head, action_space, initial_log_std, action_activation)
        self.tower = Tower(
            body,
            hidden_units,
            activation,
            self.head.units,
            torso=torso,
            observation_keys=self.observation_keys,
            layer_norm=layer_norm,
            unit_norm=unit_norm,
            output_scale=self.head.initial_scale,
            seed=seed,
        )

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        return self.distribution(inputs, training).parameters()

    def distribution(self, inputs: Inputs, training: bool = False) -> Any:
        """One of `tfrl.distributions`, as the head and the action space decide."""
        states, extra = split_inputs(inputs)
        mask, joined = (extra, None) if self.head.actions.choices else (None, extra)
        return self.head.distribution(self.tower(states, joined, training=training), mask)

    def distribution_of(self, features: tf.Tensor, mask: tf.Tensor | None = None) -> Any:
        """The same, from the body's output."""
        return self.head.distribution(self.tower.after_body(features), mask)

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        if getattr(loss, "from_logits", False):
            raise InputError("An Actor outputs probabilities, so its loss needs from_logits=False.")
        super().compile(optimizer, loss, **kwargs)

    def precondition(self, variable: keras.Variable, gradient: tf.Tensor) -> tf.Tensor:
        top = self.tower.top
        if self.smooths_choices and (variable is top.kernel or variable is top.bias):
            return smoothing.smoothed(gradient, top.kernel.value, self.head.actions.choices)
        return gradient

    def batch_loss(
        self, inputs: Inputs, targets: tf.Tensor, weights: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, Logs]:
        return self.loss_of(self.distribution(inputs, training), targets, weights)

    def loss_of(
        self, policy: ClosedForm, targets: tf.Tensor, weights: tf.Tensor | None
    ) -> tuple[tf.Tensor, Logs]:
        """`batch_loss`, for a policy that has been computed already."""
        predictions = policy.parameters()
        loss = self.compute_loss(None, targets, predictions, weights)
        bonus = weight_now(self.entropy_weight)
        if tf.is_tensor(bonus) or bonus:
            entropy = policy.entropy() * (1.0 if weights is None else weights)
            loss -= bonus * tf.reduce_mean(entropy)
        return predictions, {"loss": loss}
