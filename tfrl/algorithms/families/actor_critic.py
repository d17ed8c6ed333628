"""What A2C and PPO share: an actor and a critic that may have one trunk, or a memory each."""

from typing import Annotated, Any, cast

import tensorflow as tf

from tfrl.algorithms.families.on_policy import AdvantageBatch, OnPolicyAgent, RolloutConfig
from tfrl.batches.experience import Decision, Experience
from tfrl.networks.memory import CELLS, RolloutMemory
from tfrl.networks.network import Network, split_inputs
from tfrl.networks.tower import encode
from tfrl.ops.distributions import ClosedForm
from tfrl.runtime import control
from tfrl.runtime.control import Nest
from tfrl.settings import Option
from tfrl.spaces.spaces import MASK, Observation


class ActorCriticConfig(RolloutConfig):
    memory_units: Annotated[int, Option("The width of each network's RNN; 0 has none.", 0)] = 0
    cell: Annotated[str, Option("The kind of RNN.", choices=tuple(CELLS))] = "gru"


class ActorCritic(OnPolicyAgent):
    """With memory, the state is the actor's RNN state, then the critic's."""

    @property
    def recurrent(self) -> bool:
        return self.config.memory_units > 0

    @property
    def state_size(self) -> int:
        return 2 * self._memories[0].hidden_size if self.recurrent else 0

    @property
    def _memories(self) -> tuple[RolloutMemory, ...]:
        towers = self.actor.tower, self.critic.towers[0]
        return tuple(cast(RolloutMemory, tower.body) for tower in towers)

    @property
    def shares_body(self) -> bool:
        return self.actor.tower.body is self.critic.towers[0].body

    def build_networks(self) -> list[Network]:
        self.actor = self.make_actor(**self._with_memory("actor"))
        self.critic = self.make_critic(**self._with_memory("critic"))
        return [self.actor, self.critic]

    def _with_memory(self, network: str) -> dict[str, Any]:
        if not self.recurrent:
            return {}
        config, arguments = self.config, self.factory.arguments(network, keep_hidden_layers=True)
        seed = self.factory.next_seed()
        memory = RolloutMemory(arguments["body"], config.cell, config.memory_units, seed)
        hidden, starts = tf.zeros([1, memory.hidden_size]), tf.zeros([1, 1])
        example = {"states": self.example()[0], "hidden": hidden, "starts": starts}
        return arguments | {"body": memory, "example": example}

    # Acting.

    def step_policy(
        self, observation: Observation, state: tf.Tensor | None
    ) -> tuple[ClosedForm, tf.Tensor | None]:
        """The policy, and the next state."""
        if not self.recurrent:
            return self.actor.distribution(self.policy_inputs(observation)), None
        states, (actors, critics) = self.states(observation), tf.split(state, 2, axis=-1)
        features, actors = self._memories[0].advance(states, actors)
        _, critics = self._memories[1].advance(states, critics)
        policy = self.actor.distribution_of(
            features, observation.get(MASK) if self.spaces.masked else None
        )
        return policy, tf.concat([actors, critics], axis=-1)

    def distribution(self, observation: Observation, state: tf.Tensor | None) -> ClosedForm:
        return self.step_policy(observation, state)[0]

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        policy, next_state = self.step_policy(observation, state)
        return self.choose(policy, seeds)._replace(state=next_state)

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        policy, next_state = self.step_policy(observation, state)
        action = policy.sample(seeds)
        extras = {"state": state, "next_state": next_state} if self.recurrent else {}
        return Decision(action, next_state, extras=extras | self.recorded(policy, action))

    def recorded(self, policy: ClosedForm, action: tf.Tensor) -> dict[str, tf.Tensor]:
        """What else `train_step` needs to know of the policy that acted."""
        return {}

    # Learning.

    def estimate_value(self, observation: Observation, state: tf.Tensor | None) -> tf.Tensor:
        if not self.recurrent:
            return super().estimate_value(observation, state)
        hidden = tf.split(state, 2, axis=-1)[1]
        features, _ = self._memories[1].advance(self.states(observation), hidden)
        return self.critic.values_of(features)[:, 0]

    def values(self, rollout: Experience) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.recurrent:
            return super().values(rollout)
        # The next state is from before any reset, so it also values a truncated episode's end.
        steps = control.merge_leading_axes(rollout)
        values = self.estimate_value(steps.observation, steps.extras["state"])
        next_values = self.estimate_value(steps.next_observation, steps.extras["next_state"])
        return tf.reshape(values, rollout.reward.shape), tf.reshape(
            next_values, rollout.reward.shape
        )

    def in_batch_order(self, steps: Nest) -> Nest:
        """With memory, [T, N, ...] -> [N, T, ...], so that each environment's time stays whole."""
        if not self.recurrent:
            return steps
        return tf.nest.map_structure(
            lambda x: tf.transpose(x, [1, 0, *range(2, x.shape.rank)]), steps
        )

    def advantage_batch(
        self, rollout: Experience, advantages: tf.Tensor, targets: tf.Tensor
    ) -> AdvantageBatch:
        batch = super().advantage_batch(*self.in_batch_order((rollout, advantages, targets)))
        if not self.recurrent:
            return batch
        resets = tf.cast(rollout.ended | ~rollout.valid, tf.float32)
        starts = tf.transpose(tf.pad(resets[:-1], [[1, 0], [0, 0]]))
        actors, critics = (
            {"states": batch.states, "hidden": hidden, "starts": starts}
            for hidden in tf.split(rollout.extras["state"][0], 2, axis=-1)
        )
        mask = split_inputs(batch.policy_inputs)[1]
        return batch._replace(
            policy_inputs=actors if mask is None else (actors, mask), states=critics
        )

    def forward(self, batch: AdvantageBatch) -> tuple[ClosedForm, tf.Tensor]:
        """The policy and the values, [B, 1], to learn from. A shared body is run once."""
        states, mask = split_inputs(batch.policy_inputs)
        features = encode(self.actor.tower.body, states)
        policy = self.actor.distribution_of(features, mask)
        if self.shares_body:
            return policy, self.critic.values_of(features)
        return policy, self.critic(batch.states, training=self.critic.learns_in_training_mode)

    def critic_loss(self, batch: AdvantageBatch, values: tf.Tensor) -> tf.Tensor:
        _, logs = self.critic.loss_of(values, batch.returns, batch.weights)
        return self.critic.track((batch.states, batch.returns, batch.weights), values, logs)["loss"]
