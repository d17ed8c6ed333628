"""RDPG's forms for an observation that is a window on a series, and so needs no memory."""

from typing import Any

import tensorflow as tf
from gymnasium.spaces import Box

from tfrl.agent.algorithm import Algorithm
from tfrl.batches.experience import Transitions
from tfrl.errors import InputError
from tfrl.forecasting.env import WindowScale, relative_forecasts
from tfrl.networks.memory import WindowReader
from tfrl.networks.network import States
from tfrl.spaces.spaces import Observation, Spaces


class Window:
    """The actor sees the window whole, and each critic runs an RNN along it.

    The recurrent form, `History` in algorithms/rdpg.py, describes each member.
    """

    state_size = 0

    def __init__(self, agent: Algorithm) -> None:
        self._agent = agent

    def check_spaces(self, spaces: Spaces) -> None:
        if not isinstance(space := spaces.observation, Box) or not space.shape:
            raise InputError(f"The window form needs a Box with time first, not {space}.")
        if self._agent.config.trunk_units:
            raise InputError("The window form's critic reads the series, so it shares no trunk.")

    def architectures(self) -> tuple[dict[str, Any], dict[str, Any]]:
        config, factory = self._agent.config, self._agent.factory
        actor = factory.arguments("actor")
        critic = factory.arguments("critic", keep_hidden_layers=True)
        if "critic" not in self._agent.bodies:
            critic["body"] = WindowReader(config.cell, config.memory_units, factory.next_seed())
        return actor, critic | {"action_units": config.memory_units}

    def states(self, observation: Observation) -> States:
        return self._agent.preprocessor.states(observation)

    def act(self, observation: Observation, state: tf.Tensor | None) -> tuple[tf.Tensor, None]:
        return self._agent.actor(self.states(observation)), None

    def to_action(self, observation: Observation, outputs: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(outputs, -1.0, 1.0)

    def from_action(self, observation: Observation, actions: tf.Tensor) -> tf.Tensor:
        return actions

    def as_first_step(self, states: States, actions: tf.Tensor) -> tuple[States, tf.Tensor]:
        return states, actions

    def unpack(self, batch: Transitions) -> tuple[States, Transitions, States]:
        steps = batch._replace(action=self.from_action(batch.observation, batch.action))
        return self.states(batch.observation), steps, self.states(batch.next_observation)


class RelativeWindow(Window):
    """The forecast form: the networks see windows, and give forecasts, on each window's scale."""

    def check_spaces(self, spaces: Spaces) -> None:
        if spaces.action != relative_forecasts():
            raise InputError('`form="forecast"` learns from a `series`, and from nothing else.')
        super().check_spaces(spaces)

    def states(self, observation: Observation) -> States:
        windows = observation["observation"]
        # On this scale a window's values spread by about 1/4, and networks learn best near 1.
        return 4 * WindowScale(windows).to_relative(windows)

    def to_action(self, observation: Observation, outputs: tf.Tensor) -> tf.Tensor:
        return WindowScale(observation["observation"]).to_action(outputs)

    def from_action(self, observation: Observation, actions: tf.Tensor) -> tf.Tensor:
        return WindowScale(observation["observation"]).from_action(actions)
