"""Heads turn a network's last layer into a distribution over actions, and know its loss."""

import keras
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.ops import distributions
from tfrl.ops.losses import GaussianLogDensity, MaskedLogProbability
from tfrl.spaces.actions import ActionCodec


def _with_gradient_of(outputs: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`values`, with the gradient of `outputs`, so that a clipped output can still come back."""
    return tf.stop_gradient(values) + (outputs - tf.stop_gradient(outputs))


class Head(keras.Layer):
    """`units` is the width of the layer that it reads.

    For a Box, `activation` says how that layer becomes the greedy action: through a "tanh", or
    "linear" and clipped to the bounds. Every head has both, so a policy can move between them.
    """

    loss_class: type[keras.losses.Loss] = GaussianLogDensity
    usual_activation = "linear"

    def __init__(self, actions: ActionCodec, activation: str | None) -> None:
        super().__init__(dtype="float32")
        self.actions, self.activation = actions, activation or self.usual_activation
        self.units = actions.width
        self.built = True

    def distribution(
        self, outputs: tf.Tensor, mask: tf.Tensor | None = None
    ) -> distributions.Distribution:
        raise NotImplementedError

    def targets(self, actions: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """The loss's y_true for a policy's `actions`, weighted by `advantages` [B]."""
        return tf.concat([actions, advantages[:, None]], axis=-1)


class CategoricalHead(Head):
    loss_class = MaskedLogProbability

    def distribution(
        self, outputs: tf.Tensor, mask: tf.Tensor | None = None
    ) -> distributions.Categorical:
        return distributions.Categorical(outputs, self.actions.choices, mask)

    def targets(self, actions: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        return self.actions.encode(actions) * advantages[:, None]


class GaussianHead(Head):
    """The standard deviation is a weight, the same in every state."""

    def __init__(self, actions: ActionCodec, activation: str | None, log_std: float) -> None:
        super().__init__(actions, activation)
        start = keras.initializers.Constant(log_std)
        self.log_std = self.add_weight(shape=[actions.size], initializer=start, name="log_std")

    def distribution(
        self, outputs: tf.Tensor, mask: tf.Tensor | None = None
    ) -> distributions.Gaussian:
        mean = tf.tanh(outputs) if self.activation == "tanh" else outputs
        return distributions.Gaussian(mean, self.log_std + tf.zeros_like(outputs))


class StateDependentHead(Head):
    """A Gaussian whose standard deviation depends on the state. SAC squashes it by a tanh."""

    usual_activation = "tanh"

    def __init__(self, actions: ActionCodec, activation: str | None) -> None:
        super().__init__(actions, activation)
        self.units = 2 * actions.size

    def distribution(
        self, outputs: tf.Tensor, mask: tf.Tensor | None = None
    ) -> distributions.Gaussian:
        mean, log_std = tf.split(outputs, 2, axis=-1)
        if self.activation == "linear":
            mean = _with_gradient_of(mean, tf.atanh(tf.clip_by_value(mean, -0.9999, 0.9999)))
        return distributions.Gaussian(mean, tf.clip_by_value(log_std, -20.0, 2.0))


class DeterministicHead(Head):
    """One action, within the bounds."""

    loss_class = keras.losses.MeanSquaredError
    usual_activation = "tanh"

    def distribution(
        self, outputs: tf.Tensor, mask: tf.Tensor | None = None
    ) -> distributions.Deterministic:
        if self.activation == "tanh":
            return distributions.Deterministic(tf.tanh(outputs))
        clipped = tf.clip_by_value(outputs, -1.0, 1.0)
        # With a constant slope, a critic that prefers the bound would push outputs without end.
        return distributions.Deterministic(_with_gradient_of(tf.tanh(outputs), clipped))


_BOX_HEADS: dict[str, type[Head]] = {
    "state_dependent": StateDependentHead,
    "deterministic": DeterministicHead,
    # Their names in the first release.
    "spread": StateDependentHead,
    "point": DeterministicHead,
}


def make_head(
    kind: str, actions: ActionCodec, initial_log_std: float = 0.0, activation: str | None = None
) -> Head:
    if kind == "stochastic" and actions.discrete:
        return CategoricalHead(actions, None)
    if kind == "stochastic":
        return GaussianHead(actions, activation, initial_log_std)
    if kind not in _BOX_HEADS or actions.discrete:
        raise InputError(
            'Expected head "stochastic", or "state_dependent" or "deterministic" with Box '
            f"actions; got {kind!r}."
        )
    return _BOX_HEADS[kind](actions, activation)
