"""Heads turn a network's last layer into a distribution over actions, and know its loss."""

from typing import Any

import keras
import tensorflow as tf

from tfrl.envs.actions import ActionCodec
from tfrl.errors import InputError
from tfrl.ops.distributions import Categorical, Gaussian, Point
from tfrl.ops.losses import GaussianLogDensity, MaskedLogProbability


class Head(keras.Layer):
    """`units` is the width of the layer that it reads."""

    loss_class: type[keras.losses.Loss] = GaussianLogDensity

    def __init__(self, actions: ActionCodec) -> None:
        super().__init__()
        self.actions = actions
        self.units = actions.width
        self.built = True

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Any:
        raise NotImplementedError

    def targets(self, actions: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """The loss's y_true for a policy's `actions`, weighted by `advantages` [B]."""
        return tf.concat([actions, advantages[:, None]], axis=-1)


class CategoricalHead(Head):
    loss_class = MaskedLogProbability

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Categorical:
        return Categorical(outputs, self.actions.choices, mask)

    def targets(self, actions: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        return self.actions.encode(actions) * advantages[:, None]


class GaussianHead(Head):
    """The standard deviation is a weight, the same in every state."""

    def __init__(self, actions: ActionCodec, initial_log_std: float) -> None:
        super().__init__(actions)
        start = keras.initializers.Constant(initial_log_std)
        self.log_std = self.add_weight(shape=[actions.size], initializer=start, name="log_std")

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Gaussian:
        return Gaussian(outputs, self.log_std + tf.zeros_like(outputs))


class SpreadHead(Head):
    """A Gaussian whose standard deviation depends on the state."""

    def __init__(self, actions: ActionCodec) -> None:
        super().__init__(actions)
        self.units = 2 * actions.size

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Gaussian:
        mean, log_std = tf.split(outputs, 2, axis=-1)
        return Gaussian(mean, tf.clip_by_value(log_std, -20.0, 2.0))


class PointHead(Head):
    """One action, squashed into the bounds."""

    loss_class = keras.losses.MeanSquaredError

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Point:
        return Point(tf.tanh(outputs))


def make_head(kind: str, actions: ActionCodec, initial_log_std: float = 0.0) -> Head:
    if kind == "stochastic":
        return (
            CategoricalHead(actions) if actions.discrete else GaussianHead(actions, initial_log_std)
        )
    heads = {"spread": SpreadHead, "point": PointHead}
    if kind not in heads or actions.discrete:
        raise InputError(
            f'Expected head "stochastic", or "spread" or "point" with Box actions; got {kind!r}.'
        )
    return heads[kind](actions)
