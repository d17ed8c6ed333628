"""Forecasting as an environment: see the last values of a series, and name the next."""

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from tfrl.envs.tensor_env import TensorEnv
from tfrl.ops import noise

_EPISODE_STEPS = 16


class SeriesEnv(TensorEnv):
    """The reward is minus the absolute error. The state is the index of the value to forecast."""

    def __init__(self, values: np.ndarray, window: int) -> None:
        self._values, self._window = tf.constant(values, tf.float32), window
        self.max_episode_steps = min(_EPISODE_STEPS, len(values) - window)
        self._starts = len(values) - window - self.max_episode_steps + 1
        # Room for later values to leave the range seen so far.
        margin = np.ptp(values) / 4 or 1.0
        self.action_space = Box(values.min() - margin, values.max() + margin, (1,))
        self.observation_space = Box(-np.inf, np.inf, (window,))

    def reset(self, seeds: tf.Tensor) -> tf.Tensor:
        return self._window + noise.integers(seeds, 1, self._starts)[:, 0]

    def step(
        self, state: tf.Tensor, action: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        error = tf.abs(action[:, 0] - tf.gather(self._values, state))
        return state + 1, -error, tf.zeros_like(error, tf.bool)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._values, state[:, None] + tf.range(-self._window, 0, dtype=tf.int64))
