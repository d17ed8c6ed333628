"""The base of agents that are made for logged data."""

from typing import ClassVar

from tfrl.agent.config import AgentConfig
from tfrl.algorithms.families.off_policy import OffPolicyAgent, ReplayConfig
from tfrl.settings import Rate, Units


class OfflineConfig(ReplayConfig):
    hidden_units: Units = (128, 128)
    learning_rate: Rate = 1e-3
    batch_size: int = 100


class OfflineAgent(OffPolicyAgent):
    """The commands train it on `--dataset`, and use `--env` only to score it."""

    config_class: ClassVar[type[AgentConfig]] = OfflineConfig
