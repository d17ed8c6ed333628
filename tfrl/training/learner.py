"""What the training loop needs of an agent, and the names of the agent's state."""

import collections
from collections.abc import Mapping
from typing import Any, Protocol

import keras
import tensorflow as tf

from tfrl.batches.experience import Decision, EpisodeTotals
from tfrl.batches.specs import BatchSpec
from tfrl.datasets.dataset import Dataset
from tfrl.envs.task import Task
from tfrl.networks.calibration import Calibration
from tfrl.networks.layers import named_variables
from tfrl.networks.network import Logs, Network
from tfrl.networks.normalizers import LargestReturn, Preprocessor, RewardScaler
from tfrl.networks.seeds import SeedStream
from tfrl.runtime.buffer import Buffer, within
from tfrl.serving.signatures import Policy
from tfrl.spaces.spaces import Observation, Spaces
from tfrl.training.averaging import WeightAverage
from tfrl.training.clock import Clock
from tfrl.training.execution import Execution

# Everything that a run needs to go on, by name.
State = dict[str, keras.Variable | tf.Variable | Buffer]


class Learner(Protocol):
    # An `AgentConfig`, with `num_envs`. Those that learn from replay have the `ReplaySettings`.
    config: Any
    config_class: Any
    given_settings: frozenset[str]
    built: bool
    task: Task
    spaces: Spaces
    seeds: SeedStream
    clock: Clock
    preprocessor: Preprocessor
    scale_rewards: RewardScaler
    largest_return: LargestReturn | None
    weight_average: WeightAverage | None
    calibration: Calibration | None
    cost_limiter: Any

    @property
    def acts_by(self) -> str: ...

    @property
    def stochastic(self) -> bool: ...

    @property
    def cost_limits(self) -> Mapping[str, float]: ...

    @property
    def networks(self) -> dict[str, Network]: ...

    @property
    def variables(self) -> list[keras.Variable]: ...

    @property
    def state_size(self) -> int: ...

    @property
    def exploration_size(self) -> int: ...

    @property
    def execution(self) -> Execution: ...

    def policy(self, sample: bool = False) -> Policy: ...

    def retrace_policies(self) -> None: ...

    def build(self, env: Spaces) -> None: ...

    def make_room_for(self, dataset: Dataset) -> None: ...

    def configure(self, **settings: Any) -> None: ...

    def take_defaults(self, defaults: Mapping[str, Any]) -> None: ...

    def batch_spec(self) -> BatchSpec: ...

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision: ...

    def serve(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]: ...

    def observe_episodes(self, totals: EpisodeTotals) -> None: ...

    def train_step(self, batch: Any) -> Logs: ...

    def finish_update(self, batch: Any) -> None: ...


def state_of(learner: Learner) -> State:
    """All that a .keras file holds, under names such as "actor/optimizer/momentum/0"."""
    state: State = {**named_variables(learner), **within("clock", learner.clock.state)}
    for name, network in learner.networks.items():
        counts: collections.Counter[str] = collections.Counter()
        for variable in network.optimizer.variables:
            # A slot's own name starts with its weight's, which differs between processes.
            kind = (
                variable.name.rpartition("_")[2] if variable.name.count("_") > 1 else variable.name
            )
            state[f"{name}/optimizer/{kind}/{counts[kind]}"] = variable
            counts[kind] += 1
    return state
