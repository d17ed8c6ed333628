"""An RNN in each of an on-policy agent's two networks, for tasks that hide part of their state."""

from typing import Annotated, Any

import tensorflow as tf

from tfrl.agent.algorithm import Algorithm
from tfrl.batches.experience import Experience
from tfrl.errors import InputError
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.memory import CELLS, RolloutMemory
from tfrl.networks.network import Inputs, States, split_inputs
from tfrl.networks.tower import Tower
from tfrl.ops.distributions import ClosedForm
from tfrl.runtime.control import Nest
from tfrl.settings import Config, Option


class MemorySettings(Config):
    memory_units: Annotated[
        int, Option("The width of each network's RNN; 0 has none.", at_least=0)
    ] = 0
    cell: Annotated[str, Option("The kind of RNN.", choices=tuple(CELLS))] = "gru"


def with_memory(agent: Algorithm, network: str) -> dict[str, Any]:
    """For `make_actor` or `make_critic`: a body that ends in an RNN, and an input for it."""
    config, arguments = agent.config, agent.factory.arguments(network, keep_hidden_layers=True)
    seed = agent.factory.next_seed()
    memory = RolloutMemory(arguments["body"], config.cell, config.memory_units, seed)
    hidden, starts = tf.zeros([1, memory.hidden_size]), tf.zeros([1, 1])
    example = {"states": agent.example()[0], "hidden": hidden, "starts": starts}
    return arguments | {"body": memory, "example": example}


def by_environment(steps: Nest) -> Nest:
    """[T, N, ...] -> [N, T, ...], so that each environment's steps stay together as rows."""
    return tf.nest.map_structure(lambda x: tf.transpose(x, [1, 0, *range(2, x.shape.rank)]), steps)


class Memories:
    """Runs both RNNs. The policy's state is the actor's RNN state, and the critic's may follow it.

    Training and `value` need both. Acting and the export run the actor's RNN alone.
    """

    def __init__(self, actor: Actor, critic: Critic) -> None:
        self._actor, self._critic = actor, critic
        self.state_size = actor.tower.memory.hidden_size
        self.full_state_size = self.state_size + critic.towers[0].memory.hidden_size

    def step(self, tower: Tower, states: States, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The features of the actor's or the critic's tower, and its part of the next state."""
        is_actors, size = tower is self._actor.tower, self.state_size
        return tower.step(states, state[:, :size] if is_actors else state[:, size:])

    def policy(self, inputs: Inputs, state: tf.Tensor) -> tuple[ClosedForm, tf.Tensor]:
        """The policy, and the next state, which is as wide as `state`."""
        states, mask = split_inputs(inputs)
        features, following = self.step(self._actor.tower, states, state)
        if self._holds_critics(state):
            _, critics = self.step(self._critic.towers[0], states, state)
            following = tf.concat([following, critics], axis=-1)
        return self._actor.distribution_of(features, mask), following

    def value(self, states: States, state: tf.Tensor) -> tf.Tensor:
        if not self._holds_critics(state):
            raise InputError(
                "This state holds the actor's memory and not the critic's, as an export's does, "
                "and any with `critic_only`. For the value at an episode's start, give no `state`."
            )
        features, _ = self.step(self._critic.towers[0], states, state)
        return self._critic.head.mean(self._critic.predictions_of(features))[:, 0]

    def _holds_critics(self, state: tf.Tensor) -> bool:
        return state.shape[-1] == self.full_state_size

    def histories(self, inputs: Inputs, rollout: Experience) -> tuple[Inputs, States]:
        """The actor's and the critic's inputs for a whole rollout, from rows `by_environment`."""
        states, mask = split_inputs(inputs)
        resets = tf.cast(rollout.ended | ~rollout.valid, tf.float32)
        starts = tf.transpose(tf.pad(resets[:-1], [[1, 0], [0, 0]]))
        actors, critics = (
            {"states": states, "hidden": hidden, "starts": starts}
            for hidden in tf.split(rollout.extras["state"][0], 2, axis=-1)
        )
        return actors if mask is None else (actors, mask), critics
