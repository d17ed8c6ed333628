"""An agent as it once was, which acts through the agent's own code."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfrl.serving.live_policy import LivePolicy
from tfrl.training.learner import Learner, State


class Version:
    """The agent with other weights in its policy and its normaliser. It is a `Servable`."""

    def __init__(self, learner: Learner) -> None:
        networks, self._learner = learner.networks, learner
        acting = [networks[learner.acts_by]] if learner.acts_by in networks else networks.values()
        found = {
            id(each): each for part in (*acting, learner.preprocessor) for each in part.weights
        }
        self.weights = [w for w in found.values() if keras.backend.is_float_dtype(w.dtype)]
        self.variables = [tf.Variable(each.numpy(), trainable=False) for each in self.weights]
        self._policies: dict[bool, LivePolicy] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._learner, name)

    @property
    def state(self) -> State:
        return {str(index): each for index, each in enumerate(self.variables)}

    def take_present_weights(self) -> None:
        for variable, weight in zip(self.variables, self.weights, strict=True):
            variable.assign(weight.value)

    def serve(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        with keras.StatelessScope(list(zip(self.weights, self.variables, strict=True))):
            return self._learner.serve(inputs)

    def policy(self, sample: bool = False) -> LivePolicy:
        if sample not in self._policies:
            self._policies[sample] = LivePolicy(self, sample)
        return self._policies[sample]
