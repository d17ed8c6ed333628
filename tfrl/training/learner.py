"""What the training loop needs of an agent."""

from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf

from tfrl.envs.spaces import Observation, Spaces
from tfrl.networks.network import Logs
from tfrl.networks.seeds import SeedStream
from tfrl.ops.direct_call import DirectCall


class Learner(Protocol):
    spaces: Spaces
    seeds: SeedStream
    jit_compile: bool
    run_eagerly: bool

    @property
    def exploration_size(self) -> int: ...

    def explore(
        self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]: ...

    def train_step(self, batch: Any) -> Logs: ...

    def prime_reward_scale(self, reward_signal: tf.Tensor, valid: tf.Tensor) -> None: ...

    def update_statistics(
        self, observation: Observation, reward_signal: tf.Tensor, valid: tf.Tensor
    ) -> None: ...


def compiled(
    function: Callable[..., list[tf.Tensor]], learner: Learner
) -> Callable[..., list[Any]]:
    """`function` from arrays to a list of arrays, run in the way that `compile` asked for."""
    if not learner.run_eagerly:
        return DirectCall(function, learner.jit_compile)
    return lambda *arrays: [each.numpy() for each in function(*map(tf.constant, arrays))]
