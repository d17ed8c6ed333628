"""How far the returns in a log bear out a critic's advantages."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfrl.ops import statistics

# Returns can be thirty times as noisy as advantages, so a slope needs this many batches.
_MEMORY = 1000
# In standard errors. The highest of thousands of looks passes the first margin by luck alone.
_SURE, _PROVEN = 2.0, 4.0
# An inherited slope falls by this much a batch, which gives the new log time to prove its own.
_FADING = 0.5 / _MEMORY


class Calibration(keras.Layer):
    """The slope of realised advantages on predicted ones, over recent batches.

    It is 1 for a critic that is right on average, and 0 for one whose differences between actions
    are its own errors. In between, it is the share of their variance that is real. `proven` is
    the highest slope that it has surely had on this log, and `inherited` is left from the last.
    """

    def __init__(self) -> None:
        super().__init__(name="calibration", dtype="float32")
        self.memory, self.realized, self.predicted, self.noise, self.proven, self.inherited = (
            self.add_weight(shape=[], initializer="zeros", trainable=False, name=name)
            for name in ("memory", "realized", "predicted", "noise", "proven", "inherited")
        )
        self.built = True

    def update(
        self,
        predicted: tf.Tensor,
        realized: tf.Tensor,
        others: Sequence[tf.Tensor],
        weights: tf.Tensor,
    ) -> None:
        """From the returns of logged actions, and the Q of two others drawn as the log would: [B].

        An advantage is a return less another action's Q. If both sides of a covariance took off
        the same one, its errors would pass for agreement.
        """
        (first, second), weights = others, statistics.unit_mean(weights)
        advantages = predicted - first
        advantages -= statistics.mean(advantages, weights)
        # A young critic changes fast, so the memory is at most the last quarter of its life.
        memory = tf.minimum(self.memory + 0.25, _MEMORY)
        self.memory.assign(memory)
        real, claimed = (
            statistics.mean(advantages * (returns - second), weights)
            for returns in (realized, predicted)
        )
        for mean, found in (
            (self.realized, real),
            (self.predicted, claimed),
            (self.noise, real**2),
        ):
            mean.assign_add((found - mean) / tf.maximum(memory, 1.0))
        self.proven.assign(tf.maximum(self.proven, self.slope(less_errors=_PROVEN)))
        self.inherited.assign(tf.nn.relu(self.inherited - _FADING))

    def slope(self, less_errors: float = 0.0) -> tf.Tensor:
        """The estimate, less that many of its standard errors."""
        error = tf.sqrt(tf.math.divide_no_nan(self.noise.value, self.memory.value))
        covariance = self.realized - less_errors * error
        return tf.math.divide_no_nan(covariance, tf.nn.relu(self.predicted.value))

    def sure_slope(self) -> tf.Tensor:
        """The slope that it surely has or once had, or the last log's if this one allows that."""
        allowed = tf.minimum(self.inherited, self.slope(less_errors=-_SURE))
        return tf.reduce_max([self.slope(less_errors=_SURE), self.proven.value, allowed])

    def restart(self, inherit: bool) -> None:
        """Measure anew. Only a log of much the same episodes should inherit the former slope."""
        inherited = tf.clip_by_value(self.sure_slope(), self.inherited.value, 1.0)
        for weight in self.weights:
            weight.assign(0.0)
        self.inherited.assign(inherited if inherit else 0.0)
