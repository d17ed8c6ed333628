"""What the training loop needs of an agent."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import tensorflow as tf

from tfrl.envs.spaces import Observation, Spaces
from tfrl.networks.network import Logs
from tfrl.networks.seeds import SeedStream

Function = TypeVar("Function", bound=Callable[..., Any])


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

    def update_statistics(
        self, observation: Observation, reward_signal: tf.Tensor, valid: tf.Tensor
    ) -> None: ...


def accelerated(function: Function, learner: Learner) -> Function:
    """`function` compiled by XLA, if the agent was compiled for that."""
    if not learner.jit_compile:
        return function
    return tf.function(function, jit_compile=True, autograph=False)
