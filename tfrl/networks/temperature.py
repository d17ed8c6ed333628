"""SAC's entropy weight, as a network of one weight so that it has an optimizer like the rest."""

import math

import keras
import tensorflow as tf

from tfrl.networks.network import Network


class Temperature(Network):
    def __init__(self, start: float) -> None:
        super().__init__({"start": start}, name="temperature")
        initializer = keras.initializers.Constant(math.log(start))
        self.log_value = self.add_weight(shape=[], initializer=initializer, name="log_value")
        self.built = True

    def value(self) -> tf.Tensor:
        return tf.exp(self.log_value)

    def train_step(self, data: tf.Tensor) -> dict[str, tf.Tensor]:
        """`data` is the policy's entropy less its target: a surplus lowers the temperature."""
        return self.minimize(lambda: {"loss": self.log_value * tf.stop_gradient(data)})
