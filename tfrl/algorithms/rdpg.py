"""Recurrent deterministic policy gradient (Heess et al. 2015): TD3's update, with memory."""

from typing import Annotated, Any

import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.continuous import ActionNoise, require_box
from tfrl.algorithms.families.off_policy import OffPolicyAgent
from tfrl.algorithms.td3 import TD3Settings, build_actor_and_critics, delayed_update
from tfrl.batches.experience import Decision, Sequences, Transitions
from tfrl.batches.specs import ReplaySpec, SequenceSpec
from tfrl.errors import InputError
from tfrl.forecasting.windows import RelativeWindow, Window
from tfrl.networks.memory import CELLS, Memory
from tfrl.networks.network import Logs, Network, States
from tfrl.runtime import control
from tfrl.settings import Option, Units
from tfrl.spaces.spaces import Observation, Spaces


class RDPGConfig(TD3Settings):
    hidden_units: Units = (64, 64)
    batch_size: int = 32
    form: Annotated[
        str,
        Option(
            "Remember earlier steps; read each observation as a window on a series; or "
            "forecast that series' next value.",
            choices=("recurrent", "window", "forecast"),
        ),
    ] = "recurrent"
    cell: Annotated[str, Option("The kind of RNN.", choices=tuple(CELLS))] = "gru"
    memory_units: Annotated[int, Option("The RNN's width.", at_least=1)] = 32
    sequence_length: Annotated[
        int, Option("Steps of a sequence that are learned from.", at_least=1)
    ] = 16
    burn_in: Annotated[
        int, Option("Steps before a sequence that only warm the memory up.", at_least=0)
    ] = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.form == "recurrent" and (
            self.n_step != 1 or self.priority_exponent or self.hindsight_goals
        ):
            raise InputError(
                "Recurrent RDPG learns from sequences, which take no `n_step`, `priority_exponent` "
                "or `hindsight_goals`."
            )


@register("rdpg")
class RDPG(OffPolicyAgent):
    """TD3's update on sequences, with a recurrent layer in the actor and in each critic.

    The critics regress on r + gamma (1 - terminated) min Q'(h', a' + noise), where h' is the
    history so far and a' the target actor's action, and the actor climbs the first critic.

    Heess et al. 2015, "Memory-based control with recurrent neural networks".
    """

    config_class = RDPGConfig
    config: RDPGConfig
    acts_by = "actor"
    stochastic = False

    def batch_spec(self) -> ReplaySpec:
        config = self.config
        if config.form != "recurrent":
            return super().batch_spec()
        return SequenceSpec(config.batch_size, config.sequence_length, config.burn_in)

    def check_spaces(self, spaces: Spaces) -> None:
        require_box(self, spaces)
        if self.config.form != "recurrent":
            _FORMS[self.config.form](self).check_spaces(spaces)

    def build_networks(self) -> list[Network]:
        config, self.noise = self.config, ActionNoise(self)
        # How observations reach the networks: as a history, or as a window on a series.
        self.reader = _FORMS[config.form](self)
        actor, critic = self.reader.architectures()
        example = self.reader.as_first_step(*self.example())
        return build_actor_and_critics(self, actor, critic, *example)

    def states(self, observation: Observation) -> States:
        return self.reader.states(observation)

    @property
    def state_size(self) -> int:
        return self.reader.state_size

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        outputs, hidden = self.reader.act(observation, state)
        action = self.reader.to_action(observation, outputs)
        return Decision(action, tf.concat([hidden, action], axis=-1) if self.state_size else None)

    @property
    def exploration_size(self) -> int:
        """In training, the last noise follows the policy's own state."""
        return self.state_size + self.spaces.actions.size

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        state, last_noise = tf.split(state, [self.state_size, self.spaces.actions.size], axis=-1)
        outputs, hidden = self.reader.act(observation, state)
        outputs, noise = self.noise.added_to(outputs, last_noise, seeds)
        action = self.reader.to_action(observation, outputs)
        # The history holds the action that was taken, and not the one that the actor chose.
        state = tf.concat([hidden, action, noise], axis=-1) if self.state_size else noise
        return Decision(action, state)

    def estimate_q(
        self, observation: Observation, state: tf.Tensor, actions: tf.Tensor
    ) -> tf.Tensor:
        if self.state_size and tf.reduce_any(state != 0):
            raise InputError(
                "RDPG's state holds its actor's memory and not its critic's, so it gives values "
                "only at an episode's start, with no `state`."
            )
        actions = self.reader.from_action(observation, actions)
        inputs = self.reader.as_first_step(self.states(observation), actions)
        return tf.reshape(self.critic.mean(inputs), [-1])

    def next_values(self, next_states: States) -> tf.Tensor:
        actions = self.noise.smoothed(self.target_actor(next_states))
        return self.target_critic.lowest((next_states, actions))

    def train_step(self, batch: Any) -> Logs:
        history, steps, next_history = self.reader.unpack(batch)
        # A sequence's `next_history` starts at its first observation, to warm the memory, so it
        # gives T + 1 values, and the targets need the last T. For windows this keeps every row.
        next_values = self.next_values(next_history)[..., -steps.reward.shape[-1] :]
        logs = self.step_critic(history, steps, next_values)
        return {**logs, "actor_loss": delayed_update(self, history, steps)}


class History:
    """The paper's form, in which an RNN reads each observation and the action before it.

    The policy's state is the actor's RNN state, then the previous action. The other forms, in
    `tfrl.forecasting.windows`, have the same members.
    """

    def __init__(self, agent: RDPG) -> None:
        self._agent = agent

    @property
    def state_size(self) -> int:
        return self._agent.actor.tower.memory.hidden_size + self._agent.spaces.actions.size

    def architectures(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The actor's and the critic's arguments."""
        config, factory = self._agent.config, self._agent.factory
        actor = factory.arguments("actor", keep_hidden_layers=True)
        critic = factory.arguments("critic", keep_hidden_layers=True)
        for each in (actor, critic):
            each["body"] = Memory(
                each["body"], config.cell, config.memory_units, factory.next_seed()
            )
        return actor, critic

    def states(self, observation: Observation) -> States:
        return self._agent.preprocessor.states(observation)

    def act(self, observation: Observation, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The actor's outputs, and its RNN's next state."""
        actor, size = self._agent.actor, self._agent.spaces.actions.size
        hidden, previous_action = tf.split(state, [self.state_size - size, size], axis=-1)
        features, hidden = actor.tower.step(self.states(observation), hidden, previous_action)
        return actor.distribution_of(features).mode(), hidden

    def to_action(self, observation: Observation, outputs: tf.Tensor) -> tf.Tensor:
        """The action for the actor's `outputs`, which noise may have taken past the bounds."""
        return tf.clip_by_value(outputs, -1.0, 1.0)

    def from_action(self, observation: Observation, actions: tf.Tensor) -> tf.Tensor:
        """`actions` as the critic takes them."""
        return actions

    def as_first_step(self, states: States, actions: tf.Tensor) -> tuple[States, tf.Tensor]:
        """The critic's inputs where each row begins an episode."""
        states, actions = tf.nest.map_structure(lambda rows: rows[:, None], (states, actions))
        return {"states": states, "previous_actions": tf.zeros_like(actions)}, actions

    def unpack(self, batch: Sequences) -> tuple[States, Transitions, States]:
        """The history up to each of T steps, those steps, and the history of T + 1 observations."""
        steps, previous_action = batch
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
        return tf.nest.map_structure(lambda sequence: sequence[:, :-1], history), steps, history


_FORMS: dict[str, Any] = {"recurrent": History, "window": Window, "forecast": RelativeWindow}
