"""Forecasting as an environment: see the last values of a series, and name the next."""

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from tfrl.envs.compiled.tensor_env import TensorEnv
from tfrl.ops import noise

_EPISODE_STEPS = 16
# How far a forecast may lie from the last value, in units of its window's range.
_REACH = 1.5
# Bounds that no series meets. Scaling by a power of two loses no digits.
_BOUND = 2.0**64


class WindowScale:
    """Measures values from a window's last, by its range, so that a trend changes nothing.

    Forecasts lie between -1 and 1 on this scale. `windows` is [B, window].
    """

    def __init__(self, windows: tf.Tensor) -> None:
        self._last = windows[:, -1:]
        spread = tf.reduce_max(windows, 1, keepdims=True) - tf.reduce_min(windows, 1, keepdims=True)
        self._unit = _REACH * (spread if windows.shape[1] > 1 else tf.abs(self._last))

    def to_relative(self, values: tf.Tensor) -> tf.Tensor:
        relative = tf.math.divide_no_nan(values - self._last, self._unit)
        return tf.clip_by_value(relative, -1.0, 1.0)

    def to_action(self, relative: tf.Tensor) -> tf.Tensor:
        """A forecast as a policy gives it, with the action space's bounds at -1 and 1."""
        return (self._last + self._unit * relative) / _BOUND

    def from_action(self, action: tf.Tensor) -> tf.Tensor:
        return self.to_relative(action * _BOUND)


def relative_forecasts() -> Box:
    """The action space of forecasts that only their window bounds."""
    return Box(-_BOUND, _BOUND, (1,))


class SeriesEnv(TensorEnv):
    """The reward is minus the absolute error. The state is the index of the value to forecast.

    If `relative`, the error is on the window's own scale, and forecasts have no fixed range.
    """

    def __init__(self, values: np.ndarray, window: int, relative: bool) -> None:
        self._relative = relative
        self._values, self._window = tf.constant(values, tf.float32), window
        self.max_episode_steps = min(_EPISODE_STEPS, len(values) - window)
        self._starts = len(values) - window - self.max_episode_steps + 1
        # Room for later values to leave the range seen so far.
        margin = np.ptp(values) / 4 or 1.0
        bounded = Box(values.min() - margin, values.max() + margin, (1,))
        self.action_space = relative_forecasts() if relative else bounded
        self.observation_space = Box(-np.inf, np.inf, (window,))

    def reset(self, seeds: tf.Tensor) -> tf.Tensor:
        return self._window + noise.integers(seeds, 1, self._starts)[:, 0]

    def step(
        self, state: tf.Tensor, action: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        truth = tf.gather(self._values, state[:, None])
        if self._relative:
            scale = WindowScale(self.observe(state))
            action, truth = scale.to_relative(action), scale.to_relative(truth)
        error = tf.abs(action - truth)[:, 0]
        return state + 1, -error, tf.zeros_like(error, tf.bool)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._values, state[:, None] + tf.range(-self._window, 0, dtype=tf.int64))
