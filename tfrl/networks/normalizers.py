"""Running statistics, and the steps from raw observations and rewards to a network's units."""

import dataclasses
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, MultiBinary

from tfrl.batches.experience import Experience
from tfrl.networks.network import States
from tfrl.ops import distributions, returns, statistics
from tfrl.runtime.control import merge_leading_axes
from tfrl.spaces.labels import LabelledDiscrete
from tfrl.spaces.leaves import is_image
from tfrl.spaces.readings import Readings, has_gaps
from tfrl.spaces.spaces import Observation, Spaces

# An advantage beyond this many mean absolute deviations is an outlier.
_OUTLIER = 10.0
# With this, one outlier in a thousand steps moves a policy about as far as a trust region allows.
_KL_WEIGHT = 0.3
# With no discount at all, an endless sum would have no bound.
_LARGEST_GAMMA = 0.9999


class RunningMoments(keras.Layer):
    """The mean and variance of all rows seen, in float64 so that late rows still count."""

    def __init__(self, shape: Sequence[int], name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.count, self.mean, self.variance = (
            self.add_weight(
                shape=part_shape, initializer=start, dtype="float64", trainable=False, name=part
            )
            for part, part_shape, start in (
                ("count", [], "zeros"),
                ("mean", shape, "zeros"),
                ("variance", shape, "ones"),
            )
        )
        self.built = True

    def update(self, rows: tf.Tensor, valid: tf.Tensor) -> None:
        variables = (self.count, self.mean, self.variance)
        count, mean, variance = (each.value for each in variables)
        merged = statistics.merge_moments(count, mean, variance, rows, valid)
        for variable, value in zip(variables, merged, strict=True):
            variable.assign(value)

    def reset(self) -> None:
        for variable, start in ((self.count, 0), (self.mean, 0), (self.variance, 1)):
            variable.assign(np.full(variable.shape, start, np.float64))

    def prime(self, rows: tf.Tensor, valid: tf.Tensor) -> None:
        """If nothing but zeros has been seen, take the moments of `rows`, and count none."""
        self._stand_in(rows, valid, tf.equal(self.count.value, 0) | self._is_zero())

    def fall_back_on(self, rows: tf.Tensor) -> None:
        """Like `prime`, but it keeps the moments that `prime` took, unless they are zero."""
        self._stand_in(rows, tf.ones(tf.shape(rows)[:1], tf.bool), self._is_zero())

    def _is_zero(self) -> tf.Tensor:
        return tf.reduce_all(tf.equal(self.root_mean_square(), 0))

    def _stand_in(self, rows: tf.Tensor, valid: tf.Tensor, blank: tf.Tensor) -> None:
        none = tf.zeros_like(self.count.value)
        _, *moments = statistics.merge_moments(
            none, self.mean.value, self.variance.value, rows, valid
        )
        variables = (self.count, self.mean, self.variance)
        for variable, value in zip(variables, (none, *moments), strict=True):
            variable.assign(tf.where(blank, value, variable.value))

    def standardize(self, rows: tf.Tensor) -> tf.Tensor:
        """A feature that has never varied gives zero: no network has learned what it means."""
        mean, variance = (tf.cast(each.value, rows.dtype) for each in (self.mean, self.variance))
        # A spread this small is the rounding of a constant.
        rounding = (1e-14 if rows.dtype == tf.float32 else 1e-27) * tf.square(mean)
        scale = tf.math.rsqrt(variance + rounding + 1e-16)
        return (rows - mean) * tf.where(variance > rounding, scale, tf.zeros_like(scale))

    def root_mean_square(self) -> tf.Tensor:
        return tf.cast(tf.sqrt(self.variance.value + tf.square(self.mean.value)), tf.float32)


class Preprocessor(keras.Layer):
    """Raw observations to float32 states: one tensor, or a dict by input name for several leaves.

    Images are scaled to [0, 1], choices become one-hot, and other boxes are standardised and
    clipped if `normalize` is set. The slots of a Sequence share their statistics, to which empty
    slots add nothing, and those come out as zeros. So does a missing reading, whose flag follows
    the readings, and a rare label. An embedded label comes out as its row's number, or -1.
    """

    def __init__(self, spaces: Spaces, normalize: bool, clip: float) -> None:
        super().__init__(name="preprocessor", dtype="float32")
        self.spaces, self.clip = spaces, clip
        self.moments = {
            name: RunningMoments(space.shape, name)
            for name, space in spaces.single_leaves.items()
            if normalize and isinstance(space, Box) and not is_image(space)
        }
        self.built = True

    def states(self, observation: Observation) -> States:
        """When the agent acts, the observation may lack the keys that only critics read."""
        states = {}
        for name in filter(observation.__contains__, self.spaces.leaves):
            if mask := self._mask_of(name):
                items = self._prepare(name, merge_leading_axes(observation[name]))
                present = tf.cast(observation[mask], tf.float32)
                items *= tf.reshape(present, [-1] + [1] * (items.shape.rank - 1))
                states[name] = tf.reshape(items, [-1, present.shape[1], *items.shape[1:]])
            else:
                states[name] = self._prepare(name, observation[name])
        return states.get("observation", states)

    def update(self, observation: Observation, valid: tf.Tensor) -> None:
        for name, moments in self.moments.items():
            if mask := self._mask_of(name):
                in_use = valid[:, None] & tf.cast(observation[mask], tf.bool)
                moments.update(*merge_leading_axes((observation[name], in_use)))
            elif has_gaps(self.spaces.leaves[name]):
                moments.update(_with_means_in_gaps(observation[name]), valid)
            else:
                moments.update(observation[name], valid)

    def _mask_of(self, name: str) -> str | None:
        return next((mask for mask, items in self.spaces.sets.items() if name in items), None)

    def _prepare(self, name: str, raw: tf.Tensor) -> tf.Tensor:
        space = self.spaces.single_leaves[name]
        if isinstance(space, LabelledDiscrete) and space.common is not None:
            codes = tf.minimum(tf.reshape(tf.cast(raw, tf.int32), [-1]), len(space.labels))
            inputs = tf.gather(space.inputs(), codes)
            return inputs[:, None] if space.embedded else tf.one_hot(inputs, space.input_count)
        if isinstance(space, Readings):
            return self._prepare_readings(name, space, tf.cast(raw, space.dtype))
        if not isinstance(space, Box | MultiBinary):
            sizes = np.ravel(space.nvec if space.shape else space.n).tolist()
            choices = tf.reshape(tf.cast(raw, tf.int64), [-1, len(sizes)])
            return distributions.one_hot(choices - np.ravel(space.start).astype(np.int64), sizes)
        values = self._standardized(name, tf.cast(raw, tf.float32))
        return values / 255.0 if is_image(space) else values

    def _prepare_readings(self, name: str, space: Readings, raw: tf.Tensor) -> tf.Tensor:
        is_missing = tf.math.is_nan(raw)
        values = tf.where(is_missing, 0.0, tf.cast(self._standardized(name, raw), tf.float32))
        if not space.gaps:
            return values
        flags = tf.gather(tf.cast(is_missing, tf.float32), space.gaps, axis=-1)
        return tf.concat([values, flags], axis=-1)

    def _standardized(self, name: str, values: tf.Tensor) -> tf.Tensor:
        if name not in self.moments:
            return values
        return tf.clip_by_value(self.moments[name].standardize(values), -self.clip, self.clip)


def _with_means_in_gaps(rows: tf.Tensor) -> tf.Tensor:
    is_known, rows = ~tf.math.is_nan(rows), tf.cast(rows, tf.float64)
    sums = tf.reduce_sum(tf.where(is_known, rows, tf.zeros_like(rows)), axis=0)
    means = tf.math.divide_no_nan(sums, tf.reduce_sum(tf.cast(is_known, tf.float64), axis=0))
    return tf.where(is_known, rows, means)


@dataclasses.dataclass(frozen=True)
class RewardScaler:
    """Puts rewards in the units that critics learn in."""

    moments: RunningMoments
    normalizes: bool
    clip: float | None
    scale: float

    def __call__(self, rewards: tf.Tensor) -> tf.Tensor:
        if self.normalizes:
            rewards = tf.math.divide_no_nan(rewards, self.moments.root_mean_square())
            if self.clip is not None:
                rewards = tf.clip_by_value(rewards, -self.clip, self.clip)
        return rewards * self.scale

    def unit(self) -> tf.Tensor | float:
        """What a critic's 1 is in the environment's rewards."""
        return (self.moments.root_mean_square() if self.normalizes else 1.0) / self.scale

    def prime(self, signal: tf.Tensor, valid: tf.Tensor) -> None:
        if self.normalizes:
            self.moments.prime(signal, valid)

    def fall_back_on(self, signal: tf.Tensor) -> None:
        if self.normalizes:
            self.moments.fall_back_on(signal)

    def update(self, signal: tf.Tensor, valid: tf.Tensor) -> None:
        if self.normalizes:
            self.moments.update(signal, valid)


class LargestReturn(keras.Layer):
    """The largest size of any discounted sum of rewards so far, in the environment's units."""

    def __init__(self, gamma: Callable[[], tf.Tensor | float]) -> None:
        super().__init__(name="largest_return", dtype="float32")
        self._gamma = gamma
        self.size = self.add_weight(shape=[], initializer="zeros", trainable=False, name="size")
        self.built = True

    @property
    def gamma(self) -> tf.Tensor:
        return tf.minimum(self._gamma(), _LARGEST_GAMMA)

    def include(self, values: tf.Tensor) -> None:
        self.size.assign(tf.maximum(self.size.value, tf.reduce_max(tf.abs(values))))

    def follow(self, steps: Experience, before: tf.Tensor) -> tf.Tensor:
        """Go on with the sums `before` over `steps`, [T, ...], and return where they end.

        Only a termination starts a sum anew, since values bootstrap through a time limit.
        """
        decays = returns.discounts(steps.terminated, self.gamma)
        sums = returns.running_sum(tf.where(steps.valid, steps.reward, 0.0), decays, before)
        self.include(sums)
        return sums[-1] * decays[-1]


class AdvantageScaler(keras.Layer):
    """Standardises each batch of advantages, and keeps rare large ones at their true weight.

    By its own deviation, a batch with one huge loss would count for no more than a batch without,
    and the policy would take a gamble that usually pays. So the variance that outliers add is
    averaged over the last `memory` steps, and scales them all alike.
    """

    def __init__(self, memory: int) -> None:
        super().__init__(name="advantage_scaler", dtype="float32")
        self.memory = memory
        self.steps, self.outlier_variance, self.outlier_share = (
            self.add_weight(
                shape=[], initializer="zeros", dtype="float64", trainable=False, name=name
            )
            for name in ("steps", "outlier_variance", "outlier_share")
        )
        self.built = True

    def standardize(
        self, advantages: tf.Tensor, weights: tf.Tensor, unit: tf.Tensor | float
    ) -> tf.Tensor:
        """`weights` average one. `unit` is an advantage of 1 in the environment's rewards."""
        centred = advantages - statistics.mean(advantages, weights)
        bound = _OUTLIER * statistics.mean(tf.abs(centred), weights)
        usual = statistics.mean(tf.square(tf.minimum(tf.abs(centred), bound)), weights)
        excess = statistics.mean(tf.nn.relu(tf.square(centred) - tf.square(bound)), weights)

        # It is kept in the environment's units, since an outlier changes the critic's.
        squared_unit = tf.square(tf.cast(unit, tf.float64))
        steps = tf.reduce_sum(tf.cast(weights > 0, tf.float64))
        self.steps.assign(tf.minimum(self.steps.value + steps, self.memory))
        change = tf.cast(excess, tf.float64) * squared_unit - self.outlier_variance.value
        self.outlier_variance.assign_add(
            change * steps / tf.maximum(self.steps.value, steps + 1e-9)
        )
        outliers = tf.math.divide_no_nan(self.outlier_variance.value, squared_unit)
        variance = tf.cast(usual, tf.float64) + outliers
        self.outlier_share.assign(tf.math.divide_no_nan(outliers, variance))
        return centred / (tf.cast(tf.sqrt(variance), tf.float32) + 1e-8)

    def kl_weight(self) -> tf.Tensor:
        """A penalty on a policy's move, which grows with the outliers' share of the variance.

        A trust region lets every batch move the policy about as far. With this penalty the move
        is in proportion to the advantages, so one huge loss can outweigh many small gains.
        """
        return _KL_WEIGHT * tf.cast(self.outlier_share.value, tf.float32)
