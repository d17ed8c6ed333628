"""A running average of the networks' weights, which is what an agent holds outside an epoch."""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from tfrl.networks.network import Network
from tfrl.runtime import control
from tfrl.runtime.buffer import within


class WeightAverage:
    """Takes the noise of the last updates out of a policy, as a falling learning rate would.

    Unlike that, it needs no end to aim at. So training may stop at any epoch, and goes on from the
    weights that it had reached. After n steps, the average is over about the last `share` of them.
    """

    def __init__(self, networks: Iterable[Network], share: float) -> None:
        found = {id(each): each for network in networks for each in network.weights}.values()
        self._weights = [each for each in found if keras.backend.is_float_dtype(each.dtype)]
        self._averages, self._learned = (
            [tf.Variable(each.numpy(), trainable=False) for each in self._weights] for _ in range(2)
        )
        self._steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._is_in_use = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._share = share

    @property
    def state(self) -> dict[str, tf.Variable]:
        state = {"steps": self._steps, "is_in_use": self._is_in_use}
        for name, variables in (("averages", self._averages), ("learned", self._learned)):
            state |= within(name, {str(index): each for index, each in enumerate(variables)})
        return state

    def add(self, steps: tf.Tensor | int) -> None:
        """Count the present weights for this many steps."""

        def move() -> None:
            seen = self._steps.assign_add(tf.cast(steps, tf.int64))
            rate = tf.cast(steps, tf.float32) / (self._share * tf.cast(seen, tf.float32))
            for average, weight in zip(self._averages, self._weights, strict=True):
                moved = average + tf.cast(rate, average.dtype) * (weight.value - average)
                average.assign(tf.where(rate < 1, moved, weight.value))

        control.fused(move)

    def has_begun(self) -> tf.Tensor:
        return self._steps > 0

    def applied(self) -> keras.StatelessScope:
        """Inside this block the networks compute with the average. Their weights do not change."""
        return keras.StatelessScope(list(zip(self._weights, self._averages, strict=True)))

    def restart(self) -> None:
        """Forget the weights so far at the next step, since they were learned on another task."""
        self._steps.assign(0)

    def swap_in(self) -> None:
        """Give the networks the average, and keep what they had learned."""
        if self._is_in_use or not self._steps:
            return
        for weight, average, learned in self._each():
            learned.assign(weight.value)
            weight.assign(average)
        self._is_in_use.assign(1)

    def swap_out(self) -> None:
        """Give the networks back what they had learned, unless other weights were set since."""
        if not self._is_in_use:
            return
        self._is_in_use.assign(0)
        if all(np.array_equal(weight, average) for weight, average, _ in self._each()):
            for weight, _, learned in self._each():
                weight.assign(learned)
        else:
            self.restart()

    def _each(self) -> Iterable[tuple[keras.Variable, tf.Variable, tf.Variable]]:
        return zip(self._weights, self._averages, self._learned, strict=True)
