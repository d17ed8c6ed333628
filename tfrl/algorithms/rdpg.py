"""Recurrent deterministic policy gradient (Heess et al. 2015): TD3's update, with memory."""

from typing import Annotated, cast

import tensorflow as tf
from gymnasium.spaces import Box

from tfrl.agent.registry import register
from tfrl.algorithms.td3 import TD3, TD3Config
from tfrl.batches.experience import Decision, Sequences, Transitions
from tfrl.batches.specs import ReplaySpec, SequenceSpec
from tfrl.errors import InputError
from tfrl.forecasting.env import WindowScale, relative_forecasts
from tfrl.networks.memory import CELLS, Memory, WindowReader
from tfrl.networks.network import Logs, Network, States
from tfrl.ops import noise
from tfrl.runtime import control
from tfrl.settings import Option, Units
from tfrl.spaces.spaces import Observation


class RDPGConfig(TD3Config):
    hidden_units: Units = (64, 64)
    batch_size: int = 32
    form: Annotated[
        str,
        Option(
            "Memory across steps; a window that is a short series; or that series' next value.",
            choices=("recurrent", "window", "forecast"),
        ),
    ] = "recurrent"
    cell: Annotated[str, Option("The kind of RNN.", choices=tuple(CELLS))] = "gru"
    memory_units: Annotated[int, Option("The RNN's width.", 1)] = 32
    sequence_length: Annotated[int, Option("Steps of a sequence that are learned from.", 1)] = 16
    burn_in: Annotated[int, Option("Steps before them that only warm the memory up.", 0)] = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.form == "recurrent" and (
            self.n_step > 1 or self.priority_exponent or self.hindsight_goals
        ):
            raise InputError(
                "Recurrent RDPG learns from sequences, which take no `n_step`, `priority_exponent` "
                "or `hindsight_goals`."
            )


@register("rdpg")
class RDPG(TD3):
    """TD3's update on sequences, with a recurrent layer in the actor and in each critic.

    The critics regress on r + gamma (1 - terminated) min Q'(h', a'), where h' is the history so
    far, and the actor climbs the first critic. In the recurrent form the state is the actor's RNN
    state, then the previous action.

    Heess et al. 2015, "Memory-based control with recurrent neural networks".
    """

    config_class = RDPGConfig
    config: RDPGConfig

    @property
    def recurrent(self) -> bool:
        return self.config.form == "recurrent"

    @property
    def forecasts(self) -> bool:
        """Whether the networks see windows, and give forecasts, on each window's own scale."""
        return self.config.form == "forecast"

    @property
    def state_size(self) -> int:
        if not self.recurrent:
            return 0
        return cast(Memory, self.actor.tower.body).hidden_size + self.spaces.actions.size

    def build_networks(self) -> list[Network]:
        if self.forecasts and self.spaces.action != relative_forecasts():
            raise InputError('`form="forecast"` learns from a `series`, and from nothing else.')
        config, (states, actions) = self.config, self.example()
        actor = self.factory.arguments("actor", keep_hidden_layers=self.recurrent)
        critic = self.factory.arguments("critic", keep_hidden_layers=True)
        if self.recurrent:
            for network in (actor, critic):
                network["body"] = Memory(
                    network["body"], config.cell, config.memory_units, self.factory.next_seed()
                )
            states, actions = tf.nest.map_structure(lambda x: x[:, None], (states, actions))
            states = {"states": states, "previous_actions": actions}
        else:
            space = self.spaces.observation
            if not isinstance(space, Box) or not space.shape:
                raise InputError(f"The window form needs a Box with time first, not {space}.")
            if config.trunk_units:
                raise InputError(
                    "The window form's critic reads the series, so it shares no trunk."
                )
            if "critic" not in self.bodies:
                critic["body"] = WindowReader(
                    config.cell, config.memory_units, self.factory.next_seed()
                )
            critic["action_units"] = config.memory_units
        return self.make_networks(actor, critic, states, actions)

    def states(self, observation: Observation) -> States:
        if not self.forecasts:
            return super().states(observation)
        # Times four gives the inputs about unit variance.
        return 4 * _scale(observation).to_relative(observation["observation"])

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        if not self.forecasts:
            return super().explore(observation, state, seeds)
        noise_seeds, warmup_seeds = noise.fork(seeds)
        drift = self.drift(state, noise_seeds)
        relative = self.actor(self.states(observation)) + self.current("exploration_noise") * drift
        relative = self.warming_up(relative, drift, warmup_seeds)
        return Decision(_scale(observation).to_action(relative), drift)

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        if self.forecasts:
            return Decision(_scale(observation).to_action(self.actor(self.states(observation))))
        if not self.recurrent:
            return super().decide(observation, state, seeds)
        tower = self.actor.tower
        memory = cast(Memory, tower.body)
        hidden, previous = tf.split(state, [memory.hidden_size, self.spaces.actions.size], -1)
        encoded, hidden = memory.step(self.states(observation), previous, hidden)
        action = self.actor.head.distribution(tower.finish(encoded)).mode()
        return Decision(action, tf.concat([hidden, action], axis=-1))

    def remember(self, decision: Decision, action: tf.Tensor) -> tf.Tensor:
        if decision.state is None:
            return super().remember(decision, action)
        return tf.concat([decision.state[:, : -action.shape[1]], action], axis=-1)

    def estimate_q(
        self, observation: Observation, state: tf.Tensor, actions: tf.Tensor
    ) -> tf.Tensor:
        if self.forecasts:
            actions = _scale(observation).from_action(actions)
        if not self.recurrent:
            return super().estimate_q(observation, state, actions)
        if tf.reduce_any(state != 0):
            raise InputError(
                "RDPG's state holds its actor's memory and not its critic's, so it gives values "
                "only at an episode's start, with no `state`."
            )
        states, actions = tf.nest.map_structure(
            lambda x: x[:, None], (self.states(observation), actions)
        )
        history = {"states": states, "previous_actions": tf.zeros_like(actions)}
        return self.critic.mean((history, actions))[:, 0]

    def batch_spec(self) -> ReplaySpec:
        config = self.config
        if not self.recurrent:
            return super().batch_spec()
        return SequenceSpec(config.batch_size, config.sequence_length, config.burn_in)

    def train_step(self, batch: Transitions | Sequences) -> Logs:
        if isinstance(batch, Transitions):
            if self.forecasts:
                batch = batch._replace(action=_scale(batch.observation).from_action(batch.action))
            return super().train_step(batch)
        steps, previous_action = batch
        # One history of T + 1 observations: its first T are the states, its last T the next ones.
        observations = tf.nest.map_structure(
            lambda seen, reached: tf.concat([seen[:, :1], reached], axis=1),
            steps.observation,
            steps.next_observation,
        )
        states = tf.nest.map_structure(
            lambda flat: tf.reshape(flat, [steps.reward.shape[0], -1, *flat.shape[1:]]),
            self.states(control.merge_leading_axes(observations)),
        )
        actions = tf.concat([previous_action[:, None], steps.action], axis=1)
        history = {"states": states, "previous_actions": actions}
        earlier = tf.nest.map_structure(lambda sequence: sequence[:, :-1], history)
        return self.learn(earlier, steps, self.next_values(history)[:, 1:])


def _scale(observation: Observation) -> WindowScale:
    return WindowScale(observation["observation"])
