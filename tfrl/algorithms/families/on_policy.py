"""The base of agents that learn a policy from fresh rollouts."""

from typing import Annotated, Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.agent.config import ActorSettings, AgentConfig, CriticWarmup
from tfrl.algorithms.families.memories import Memories, by_environment, with_memory
from tfrl.batches.experience import Decision, Experience, Extras
from tfrl.batches.specs import RolloutSpec
from tfrl.networks import bodies
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.network import Inputs, States, split_inputs
from tfrl.networks.normalizers import AdvantageScaler
from tfrl.networks.tower import Tower, towers_in
from tfrl.ops import returns, statistics
from tfrl.ops.distributions import ClosedForm
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option
from tfrl.spaces.spaces import Observation, Spaces

# With no bonus, a choice can become certain before its better alternative has shown itself.
CHOICE_ENTROPY_WEIGHT = 0.04


class OnPolicyConfig(ActorSettings, AgentConfig):
    num_envs: Annotated[int, Option("Environments stepped side by side.", at_least=1)] = 8
    entropy_weight: Annotated[
        Adjustable | None,
        Option(
            "The weight of an entropy bonus. Unset, it is 0, but in PPO "
            f"{CHOICE_ENTROPY_WEIGHT} for choices.",
            at_least=0,
        ),
    ] = 0.0
    initial_log_std: Annotated[
        float, Option("A Gaussian policy's first log deviation, with the bounds at -1 and 1.")
    ] = 0.0
    standardize_advantages: Annotated[
        bool, Option("Give each update's advantages zero mean and unit variance.")
    ] = True
    outlier_memory: Annotated[
        int,
        Option(
            "Steps for which a rare large advantage counts in that variance. At 0, each update "
            "has its own, which hides rare large rewards.",
            at_least=0,
        ),
    ] = 50_000


class RolloutConfig(CriticWarmup, OnPolicyConfig):
    rollout_steps: Annotated[
        int, Option("Steps of each environment between updates.", at_least=1)
    ] = 128
    gae_lambda: Annotated[
        Adjustable,
        Option("GAE's lambda: 0 is one-step, and 1 the plain return.", at_least=0, at_most=1),
    ] = 0.95


class AdvantageBatch(NamedTuple):
    """A rollout's steps as one batch, with what the networks should learn from each."""

    # The states, and the action mask if there is one.
    policy_inputs: Inputs
    states: States
    actions: tf.Tensor
    advantages: tf.Tensor
    returns: tf.Tensor
    # Zero on padding, and one on average.
    weights: tf.Tensor
    extras: Extras


class OnPolicyAgent(Agent):
    """`train_step` gets an `Experience`, [T, N], that the current weights made.

    A policy gradient is right only for the policy that acted. So the actor learns as it acts,
    without Dropout, and BatchNormalization's statistics move only between updates.
    """

    config_class: ClassVar[type[AgentConfig]] = RolloutConfig
    acts_by = "actor"
    mixes_actions = True
    actor: Actor
    critic: Critic
    advantage_scaler: AdvantageScaler | None = None
    _memories: Memories | None = None

    def batch_spec(self) -> RolloutSpec:
        return RolloutSpec(self.config.rollout_steps, info=tuple(self.cost_limits))

    def make_actor(self, example: States | None = None, **changes: Any) -> Actor:
        actor = Actor(
            self.spaces.action,
            action_activation=self.config.action_activation,
            initial_log_std=self.config.initial_log_std,
            entropy_weight=self.entropy_bonus_weight,
            **self.factory.arguments("actor") | changes,
        )
        actor(self.example()[0] if example is None else example)
        return actor

    def entropy_bonus_weight(self) -> tf.Tensor | float:
        weight = self.current("entropy_weight")
        return 0.0 if weight is None else weight

    def make_critic(self, example: States | None = None, **changes: Any) -> Critic:
        critic = Critic(**self.factory.arguments("critic") | changes)
        critic(self.example()[0] if example is None else example)
        return critic

    def make_actor_and_critic(self) -> tuple[Actor, Critic]:
        """Both networks, each with an RNN if the `MemorySettings` ask for one."""
        if not self.config.memory_units:
            return self.make_actor(), self.make_critic()
        actor = self.make_actor(**with_memory(self, "actor"))
        critic = self.make_critic(**with_memory(self, "critic"))
        self._memories = Memories(actor, critic)
        return actor, critic

    def _make_parts(self, spaces: Spaces) -> None:
        super()._make_parts(spaces)
        if getattr(self.config, "standardize_advantages", False) and self.config.outlier_memory:
            self.advantage_scaler = AdvantageScaler(self.config.outlier_memory)
        acting = set(map(id, self.actor.variables)) if "actor" in self.networks else set()
        for network in self.networks.values():
            network.learns_in_training_mode = acting.isdisjoint(map(id, network.variables))

    # Acting.

    @property
    def state_size(self) -> int:
        return self._memories.state_size if self._memories else 0

    @property
    def full_state_size(self) -> int:
        return self._memories.full_state_size if self._memories else self.state_size

    @property
    def exploration_size(self) -> int:
        return self.full_state_size

    def distribution(self, observation: Observation, state: tf.Tensor | None) -> Any:
        if self._memories:
            return self._memories.policy(self.policy_inputs(observation), state)[0]
        if "actor" not in self.networks:
            return super().distribution(observation, state)
        return self.actor.distribution(self.policy_inputs(observation))

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.policy_and_decision(observation, state, seeds)[1]

    def policy_and_decision(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> tuple[ClosedForm, Decision]:
        if not self._memories:
            policy = self.distribution(observation, state)
            return policy, self.choose(policy, seeds)
        policy, next_state = self._memories.policy(self.policy_inputs(observation), state)
        extras = {"state": state, "next_state": next_state}
        return policy, self.choose(policy, seeds)._replace(state=next_state, extras=extras)

    def policy_and_exploration(
        self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[ClosedForm, Decision]:
        """The same in training. A shared CNN has just seen the frame, so its value comes free."""
        if self._memories or not (self.execution.fusing and self.shares_body):
            return self.policy_and_decision(observation, state, seeds)
        states, mask = split_inputs(self.policy_inputs(observation))
        features = self.actor.tower.features(states)
        policy = self.actor.distribution_of(features, mask)
        value = self.critic.head.mean(self.critic.predictions_of(features))[:, 0]
        return policy, self.choose(policy, seeds)._replace(extras={"critic_value": value})

    # From a rollout to the rows that are learned from.

    def estimate_value(self, observation: Observation, state: tf.Tensor | None) -> tf.Tensor:
        if self._memories:
            return self._memories.value(self.states(observation), state)
        if "critic" not in self.networks:
            return super().estimate_value(observation, state)
        return self.critic.mean(self.states(observation))

    def values(self, rollout: Experience) -> tuple[tf.Tensor, tf.Tensor]:
        """V(s) and V(s') at each step, [T, N]."""
        steps, shape = control.merge_leading_axes(rollout), rollout.reward.shape
        # The next state is from before any reset, so it also values a truncated episode's end.
        state, next_state = (
            steps.extras[name] if self._memories else None for name in ("state", "next_state")
        )
        if (values := rollout.extras.get("critic_value")) is None:
            values = tf.reshape(self.estimate_value(steps.observation, state), shape)
        # One XLA program needs fixed shapes, so there the critic runs on every next observation.
        if self._memories or not control.is_fusing():
            return values, tf.reshape(
                self.estimate_value(steps.next_observation, next_state), shape
            )
        # V(s') is the next step's V(s), except where an episode or the rollout ends. The critic
        # runs again only on those rows.
        goes_on = rollout.valid & ~rollout.ended
        follows = tf.concat([goes_on[:-1], tf.zeros_like(goes_on[-1:])], axis=0)
        new = tf.where(tf.reshape(~follows, [-1]))
        known = tf.reshape(tf.roll(values, -1, axis=0), [-1])
        fresh = self.estimate_value(control.take(steps.next_observation, new[:, 0]), None)
        return values, tf.reshape(tf.tensor_scatter_nd_update(known, new, fresh), shape)

    def with_advantages(
        self, rollout: Experience, n_step: int | None = None, target_lambda: float | None = None
    ) -> AdvantageBatch:
        """Advantages by GAE. The critic's targets are A + V, with `target_lambda` if given."""
        values, next_values = self.values(rollout)

        def advantages(gae_lambda: tf.Tensor | float) -> tf.Tensor:
            return returns.advantages(
                self.scale_rewards(rollout.reward),
                values,
                next_values,
                rollout.terminated,
                rollout.truncated,
                self.current("gamma"),
                gae_lambda,
                n_step,
            )

        for_actor = advantages(self.current("gae_lambda"))
        for_critic = for_actor if target_lambda is None else advantages(target_lambda)
        return self.as_rows(rollout, for_actor, for_critic + values)

    estimate = with_advantages

    def as_rows(
        self, rollout: Experience, advantages: tf.Tensor, targets: tf.Tensor
    ) -> AdvantageBatch:
        """From a rollout, and each step's advantage and target, [T, N]."""
        data = rollout, advantages, targets
        steps, advantages, targets = control.merge_leading_axes(
            by_environment(data) if self._memories else data
        )
        weights = statistics.unit_mean(steps.valid)
        if self.config.standardize_advantages:
            advantages = self._standardized(advantages, weights)
        inputs = self.policy_inputs(steps.observation)
        states = split_inputs(inputs)[0]
        if self._memories:
            inputs, states = self._memories.histories(inputs, rollout)
        return AdvantageBatch(
            inputs, states, steps.action, advantages, targets, weights, steps.extras
        )

    def _standardized(self, advantages: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        if not self.advantage_scaler:
            return statistics.standardize(advantages, weights)
        return self.advantage_scaler.standardize(advantages, weights, self.scale_rewards.unit())

    # Learning.

    def step_actor(self, batch: AdvantageBatch) -> tf.Tensor:
        targets = self.actor.head.targets(batch.actions, batch.advantages)
        return self.actor.train_step((batch.policy_inputs, targets, batch.weights))["loss"]

    def step_critic(self, batch: AdvantageBatch) -> tf.Tensor:
        return self.critic.train_step((batch.states, batch.returns, batch.weights))["loss"]

    @property
    def shares_body(self) -> bool:
        return self.actor.tower.body is self.critic.towers[0].body

    def policy_and_critic_loss(self, batch: AdvantageBatch) -> tuple[ClosedForm, tf.Tensor]:
        """One pass of both networks, for a gradient tape. A shared body is run once."""
        critic, (states, mask) = self.critic, split_inputs(batch.policy_inputs)
        features = self.actor.tower.features(states)
        policy = self.actor.distribution_of(features, mask)
        if self.shares_body:
            values = critic.predictions_of(features)
        else:
            values = critic(batch.states, training=critic.learns_in_training_mode)
        _, logs = critic.loss_of(values, batch.returns, batch.weights)
        critic.update_metrics((batch.states, batch.returns, batch.weights), values, logs)
        return policy, logs["loss"]

    # BatchNormalization's statistics, in the networks that learn in inference mode.

    def finish_update(self, batch: Experience) -> None:
        self.move_statistics(batch)

    def statistics_to_move(self) -> list[keras.Variable]:
        found = (each for tower in self._inference_towers() for each in bodies.statistics_of(tower))
        return list({id(each): each for each in found}.values())

    def move_statistics(self, rollout: Experience) -> None:
        if not self.statistics_to_move():
            return
        steps = control.merge_leading_axes(rollout)
        # Padding would skew the statistics, so the real steps are repeated in its place.
        flags = tf.cast(steps.valid, tf.int32)
        turns = tf.range(flags.shape[0]) % tf.maximum(tf.reduce_sum(flags), 1)
        steps = control.take(steps, tf.searchsorted(tf.cumsum(flags), turns + 1))
        states, towers = self.states(steps.observation), self._inference_towers()
        for tower in {id(each.encoder): each for each in towers}.values():
            if tower.encoder is not None and bodies.statistics_of(tower.encoder):
                tower.encoder(bodies.select(states, tower.observation_keys), training=True)
        for tower in towers:
            if tower.torso is not None and bodies.statistics_of(tower.torso):
                if self._memories:
                    features, _ = self._memories.step(tower, states, steps.extras["state"])
                else:
                    features = tower.features(states)
                tower.after_body(features, training=True)

    def _inference_towers(self) -> list[Tower]:
        networks = (each for each in self.networks.values() if not each.learns_in_training_mode)
        return [tower for network in networks for tower in towers_in(network)]
