"""The algorithms' losses: Keras losses for what has targets, and pure functions for the rest.

The functions refuse shapes that would only broadcast, as [B] does with [B, 1].
"""

import math
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfrl.ops import statistics
from tfrl.ops.distributions import Categorical, Gaussian

Scalar: TypeAlias = float | tf.Tensor


@keras.saving.register_keras_serializable("tfrl")
class MaskedLogProbability(keras.losses.Loss):
    """-mean(sum(y_true log y_pred)), where y_true is a one-hot action times its advantage.

    y_pred holds probabilities, which are clipped to [1e-7, 1 - 1e-7], or logits with
    `from_logits=True`. Both are [B, actions].
    """

    def __init__(self, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_logits = from_logits

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        y_true.shape.assert_is_compatible_with(y_pred.shape)
        if self.from_logits:
            logs = tf.nn.log_softmax(y_pred)
        else:
            logs = tf.math.log(tf.clip_by_value(y_pred, 1e-7, 1 - 1e-7))
        return -tf.reduce_sum(tf.stop_gradient(y_true) * logs, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "from_logits": self.from_logits}


@keras.saving.register_keras_serializable("tfrl")
class GaussianLogDensity(keras.losses.Loss):
    """-mean(weight log N(action)), the same loss for continuous actions.

    y_true is the action [B, D], with an optional last column that holds its advantage. y_pred is
    the mean beside the log standard deviation, [B, 2 D]. With `censored`, an action on a bound
    may stand for any beyond it, so its likelihood is the whole tail.
    """

    def __init__(self, censored: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.censored = censored

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        mean, log_std = tf.split(y_pred, 2, axis=-1)
        size = mean.shape[-1]
        if y_true.shape[-1] not in (size, size + 1):
            raise ValueError(f"Expected targets {size} or {size + 1} wide, got {y_true.shape}.")
        y_true = tf.stop_gradient(y_true)
        weights = y_true[..., size] if y_true.shape[-1] > size else 1.0
        policy = Gaussian(mean, log_std)
        likelihood = policy.clipped_log_probability if self.censored else policy.log_probability
        return -weights * likelihood(y_true[..., :size])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "censored": self.censored}


@keras.saving.register_keras_serializable("tfrl")
class JointLogProbability(keras.losses.Loss):
    """The sum of the two losses above, for `width` one-hot choices followed by amounts.

    y_true is the encoded action, with an optional last column that holds its advantage.
    """

    def __init__(self, width: int, censored: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.censored = width, censored

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        (chosen, rest), (chances, gaussian) = (
            tf.split(each, [self.width, -1], axis=-1) for each in (y_true, y_pred)
        )
        if 2 * rest.shape[-1] > gaussian.shape[-1]:
            chosen *= rest[:, -1:]
        of_amounts = GaussianLogDensity(self.censored).call(rest, gaussian)
        return MaskedLogProbability().call(chosen, chances) + of_amounts

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width, "censored": self.censored}


@keras.saving.register_keras_serializable("tfrl")
class CrossEntropy(keras.losses.Loss):
    """-mean(sum(y_true log y_pred)), for two distributions over the last axis."""

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        y_true.shape.assert_is_compatible_with(y_pred.shape)
        # Keras's own clips at 1e-7, where an atom that was thought unlikely has no gradient left.
        return -tf.reduce_sum(y_true * tf.math.log(y_pred + 1e-20), axis=-1)


def clipped_surrogate(ratios: tf.Tensor, advantages: tf.Tensor, clip: Scalar) -> tf.Tensor:
    """PPO's objective, min(ratio A, clip(ratio, 1 - clip, 1 + clip) A). All are [B]."""
    ratios.shape.assert_is_compatible_with(advantages.shape)
    bounded = tf.clip_by_value(ratios, 1 - clip, 1 + clip)
    return tf.minimum(ratios * advantages, bounded * advantages)


def surrogate(
    ratios: tf.Tensor, advantages: tf.Tensor, entropies: tf.Tensor, entropy_weight: Scalar
) -> tf.Tensor:
    """TRPO's objective, ratio A + entropy_weight H. All are [B]."""
    ratios.shape.assert_is_compatible_with(advantages.shape)
    ratios.shape.assert_is_compatible_with(entropies.shape)
    return ratios * advantages + entropy_weight * entropies


def sampled_kl(log_ratios: tf.Tensor) -> tf.Tensor:
    """ratio - 1 - log ratio, whose mean over the old policy's actions is KL(old || new)."""
    return tf.exp(log_ratios) - 1 - log_ratios


def excess_over_bounds(means: tf.Tensor) -> tf.Tensor:
    """The squared distance of `means`, [B, D], from the box between -1 and 1, as [B]."""
    return tf.reduce_sum(tf.square(tf.nn.relu(tf.abs(means) - 1)), axis=-1)


def advantage_weights(scaled_advantages: tf.Tensor, cap: float) -> tf.Tensor:
    """min(exp(A), cap), by which a cloning loss prefers the better actions."""
    return tf.exp(tf.minimum(scaled_advantages, math.log(cap)))


def expectile_loss(targets: tf.Tensor, values: tf.Tensor, expectile: Scalar) -> tf.Tensor:
    """IQL's |expectile - [u < 0]| u^2, with u = target - value. All are [B]."""
    targets.shape.assert_is_compatible_with(values.shape)
    errors = targets - values
    return tf.where(errors < 0, 1 - expectile, expectile) * tf.square(errors)


def conservative_penalty(
    q_values: tf.Tensor, actions: tf.Tensor, mask: tf.Tensor | None = None
) -> tf.Tensor:
    """CQL's log sum_a exp Q(s, a) - Q(s, logged action), with a among the allowed actions.

    `q_values` and `mask` are [B, choices], `actions` is [B, 1], and the result is [B].
    """
    actions.shape.assert_is_compatible_with([q_values.shape[0], 1])
    # That is the logged action's cross-entropy, with the Q-values as logits.
    return -Categorical(q_values, [q_values.shape[1]], mask).log_probability(actions)


def q_and_cloning_loss(
    q_values: tf.Tensor,
    actions: tf.Tensor,
    logged_actions: tf.Tensor,
    weights: tf.Tensor,
    cloning_weight: Scalar,
) -> tf.Tensor:
    """TD3+BC's -mean(Q) / mean|Q| + cloning_weight mean((action - logged action)^2), a scalar.

    `q_values` and `weights` are [...], and both actions [..., D]. Dividing by mean|Q| takes the
    weights' scale out of the first term, so it is taken out of the second too.
    """
    actions.shape.assert_is_compatible_with(logged_actions.shape)
    weights = statistics.unit_mean(weights)
    size = tf.stop_gradient(statistics.mean(tf.abs(q_values), weights))
    distance = statistics.mean(tf.reduce_mean(tf.square(actions - logged_actions), -1), weights)
    return -statistics.mean(q_values, weights) / (size + 1e-8) + cloning_weight * distance
