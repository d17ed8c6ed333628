"""The base of agents that learn from stored steps, whether from a replay or a dataset."""

from typing import Annotated, Any, ClassVar, cast

import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.agent.config import AgentConfig
from tfrl.batches.experience import Lookahead, Transitions
from tfrl.batches.specs import ReplaySettings, ReplaySpec, TransitionSpec
from tfrl.networks.critic import Critic
from tfrl.networks.heads import BoundedValueHead, CategoricalValueHead, ValueHead
from tfrl.networks.network import Logs, States
from tfrl.networks.normalizers import LargestReturn
from tfrl.ops import returns
from tfrl.settings import Adjustable, Config, Option, Units
from tfrl.spaces.spaces import Observation

_ONLINE_N_STEP = 3
_USUAL_ATOMS, _MOST_CHOICES_WITH_ATOMS = 101, 16
# The atoms reach this far past the largest return so far, which a better policy may exceed.
_ROOM = 1.25
# A value beyond this share of the last atom counts as such a return.
_CRAMPED = 0.9


class ReplayConfig(ReplaySettings, AgentConfig):
    hidden_units: Units = (256, 256)
    activation: str = "relu"
    batch_size: Annotated[int, Option("Transitions, or sequences, in an update.", at_least=1)] = 256
    least_label_count: Annotated[
        int,
        Option(
            "Labels that a log observes fewer times share one input with unseen ones. A log of "
            "under 1,000 rows for each of these needs fewer.",
            at_least=0,
        ),
    ] = 5


class OffPolicyConfig(ReplayConfig):
    tau: Annotated[
        Adjustable,
        Option("How far a target network moves to its source at a time.", above=0, at_most=1),
    ] = 0.005
    n_step: Annotated[
        int | None,
        Option(
            f"Rewards summed before the critic values the rest. Unset, it is {_ONLINE_N_STEP} in "
            "an environment, and 1 on a log or with hindsight.",
            at_least=1,
            at_most=1000,
        ),
    ] = 1
    priority_exponent: Annotated[
        float,
        Option(
            "Above 0, steps are drawn in proportion to this power of their error.",
            at_least=0,
            at_most=1,
        ),
    ] = 0.0
    importance_exponent: Annotated[
        Adjustable,
        Option("How fully the losses correct for drawing by priority.", at_least=0, at_most=1),
    ] = 0.5
    hindsight_goals: Annotated[
        int,
        Option(
            "Steps that get a goal reached later in their episode, for each that does not.",
            at_least=0,
        ),
    ] = 0


class DistributionSettings(Config):
    atoms: Annotated[
        int | None,
        Option(
            "A critic predicts the chances of this many returns, or at 1 the return itself. Unset, "
            f"it is {_USUAL_ATOMS}, but 1 for more than {_MOST_CHOICES_WITH_ATOMS} choices, or "
            "if `compile` is given a loss for it.",
            at_least=1,
            at_most=1001,
        ),
    ] = 1


class OffPolicyAgent(Agent):
    """`train_step` gets `Transitions`. It may return "errors", one for each, to set priorities."""

    config_class: ClassVar[type[AgentConfig]] = OffPolicyConfig
    critic: Critic

    def batch_spec(self) -> ReplaySpec:
        config = self.config
        if not isinstance(config, OffPolicyConfig):
            return TransitionSpec(config.batch_size)
        return TransitionSpec(
            config.batch_size,
            config.n_step or (1 if config.hindsight_goals else _ONLINE_N_STEP),
            config.priority_exponent,
            config.importance_exponent,
            config.hindsight_goals,
            info=tuple(self.cost_limits),
        )

    def compile(self, *arguments: Any, **options: Any) -> None:
        is_open = not self.built and getattr(self.config, "atoms", 1) is None
        if is_open and "critic" in (options.get("loss") or ()):
            self.configure(atoms=1)  # A loss is taken to be for returns, unless `atoms` is given.
        super().compile(*arguments, **options)

    def make_value_head(self, bonus: float = 0.0) -> ValueHead | None:
        """For the critic, by the `DistributionSettings`. A step may earn a `bonus` of this size."""
        is_wide = sum(self.spaces.actions.choices) > _MOST_CHOICES_WITH_ATOMS
        atoms = getattr(self.config, "atoms", 1) or (1 if is_wide else _USUAL_ATOMS)
        if atoms == 1:
            return None
        self.largest_return = LargestReturn(lambda: self.current("gamma"))
        self._largest_bonus = bonus
        return BoundedValueHead(atoms)

    def encode_for_critic(self, actions: tf.Tensor, learning: bool = False) -> tf.Tensor:
        return self.spaces.actions.encode(actions)

    def targets(
        self,
        batch: Transitions | Lookahead,
        next_values: tf.Tensor,
        next_bonus: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """r + discount (V(s') + bonus), where V(s') is a number or the chances of the atoms."""
        rewards = self.scale_rewards(batch.reward)
        if next_bonus is not None:
            rewards = returns.bellman_target(rewards, batch.discount, next_bonus)
        if next_values.shape.rank == rewards.shape.rank:
            return returns.bellman_target(rewards, batch.discount, next_values)
        atoms = cast(CategoricalValueHead, self.critic.head).atoms
        return returns.bellman_distribution(rewards, batch.discount, next_values, atoms)

    def step_critic(
        self,
        states: States,
        batch: Transitions,
        next_values: tf.Tensor,
        next_bonus: tf.Tensor | None = None,
    ) -> Logs:
        """Move Q(s, a) towards the `targets`. Returns "critic_loss" and "errors"."""
        if self.largest_return:
            self._spread_atoms(self.largest_return, batch, next_values)
        inputs = (states, self.encode_for_critic(batch.action, learning=True))
        targets = self.targets(batch, next_values, next_bonus)
        logs = self.critic.regress(inputs, targets, batch.weight)
        return {"critic_loss": logs["loss"], "errors": logs["errors"]}

    def _spread_atoms(
        self, largest: LargestReturn, batch: Transitions, next_values: tf.Tensor
    ) -> None:
        """So that no return falls outside them, where it would be clipped."""
        # Hindsight's rewards were in no episode, so each is taken to go on for ever.
        kept = tf.minimum(batch.discount, largest.gamma) if self.config.hindsight_goals else 0.0
        largest.include(tf.where(batch.weight > 0, batch.reward / (1 - kept), 0.0))
        head = cast(BoundedValueHead, self.critic.head)
        if next_values.shape.rank > batch.reward.shape.rank:
            # Through time limits, a value can add up to more than any episode has earned.
            means = tf.abs(head.mean(next_values))
            is_cramped = (means > _CRAMPED * head.bound.value) & (batch.discount > 0)
            largest.include(tf.where(is_cramped, means, 0.0) * self.scale_rewards.unit())
        size = tf.math.divide_no_nan(largest.size.value, self.scale_rewards.unit())
        bound = tf.maximum(_ROOM * size + self._largest_bonus / (1 - largest.gamma), 1e-6)
        head.bound.assign(bound)

    def estimate_q(
        self, observation: Observation, state: tf.Tensor, actions: tf.Tensor
    ) -> tf.Tensor:
        if "critic" not in self.networks:
            return super().estimate_q(observation, state, actions)
        return self.critic.mean((self.states(observation), self.encode_for_critic(actions)))

    def estimate_value(self, observation: Observation, state: tf.Tensor) -> tf.Tensor:
        if "critic" not in self.networks:
            return super().estimate_value(observation, state)
        return self.estimate_q(observation, state, self.decide(observation, state, None).action)
