"""Implicit Q-learning (Kostrikov et al. 2022), for amounts, choices or both."""

import dataclasses
import functools
from typing import Annotated, Any, cast

import tensorflow as tf

from tfrl.agent.registry import register
from tfrl.algorithms.families.cloning import CLONING_AVERAGE, CloningSettings, make_cloning_actor
from tfrl.algorithms.families.off_policy import OffPolicyConfig
from tfrl.algorithms.families.offline import OfflineAgent, OfflineConfig
from tfrl.batches.experience import Decision, Transitions
from tfrl.batches.specs import ReplaySpec, TransitionSpec
from tfrl.datasets.dataset import Dataset
from tfrl.networks.calibration import Calibration
from tfrl.networks.critic import Critic
from tfrl.networks.network import Logs, Network, States
from tfrl.ops import losses, statistics
from tfrl.ops.distributions import Distribution
from tfrl.runtime import control
from tfrl.settings import Adjustable, Option
from tfrl.spaces.spaces import Observation

# Every few updates, the advantages are checked against a sum of this many rewards.
_CHECK_INTERVAL, _CHECK_STEPS = 4, 20
_HELD_OUT_SHARE, _GOLDEN_RATIO = 0.25, (1 + 5**0.5) / 2
# The actor's trust grows between these slopes. An error shifts an amount in every state, but it
# changes a choice only where the log often chose otherwise too.
_SLOPES_FOR_AMOUNTS, _SLOPES_FOR_CHOICES = (0.5, 0.8), (0.0, 0.4)
# Between these, the critics' targets turn from n steps of the log to one, and then the actor.
_ONE_STEP_SLOPES = 0.7, 0.9
# For logs whose episodes outlast the usual horizon, and of which this share or more terminate.
_FAR_SIGHTED_GAMMA, _TERMINATING_SHARE = 0.997, 0.25


class IQLConfig(CloningSettings, OfflineConfig, OffPolicyConfig):
    batch_size: int = 256
    weight_averaging: float = CLONING_AVERAGE
    tau: Adjustable = 0.02
    n_step: int = 5
    critics: Annotated[
        int, Option("Critics, of whose estimates the lowest counts.", at_least=1)
    ] = 2
    critic_layer_norm: Annotated[
        bool, Option("Give the critics and V `layer_norm`, even if the actor has none.")
    ] = True
    expectile: Annotated[
        Adjustable,
        Option(
            "What V estimates: 0.5 is the log's policy, and 1 its best.", at_least=0.5, at_most=1
        ),
    ] = 0.7
    beta: Annotated[
        Adjustable,
        Option(
            "How strongly the actor prefers the better logged actions. 0 is cloning.", at_least=0
        ),
    ] = 3.0
    check_advantages: Annotated[
        bool,
        Option(
            "Standardise the advantages, and follow them only as far as the log's returns bear "
            "them out. While they do, sum fewer rewards than n_step."
        ),
    ] = True
    weight_cap: Annotated[
        float, Option("The largest weight that an advantage can give a step.", at_least=1)
    ] = 100.0

    @classmethod
    def defaults_on(cls, log: Dataset) -> dict[str, Any]:
        # An agent cannot learn to put off a fall, or to hasten a goal, that lies past its horizon.
        # Where episodes are only cut, a longer horizon just adds to the values' noise.
        lengths = log.episode_lengths
        is_long = lengths.mean() > 1 / (1 - cast(float, cls.gamma))
        terminates = log.terminated.sum() >= _TERMINATING_SHARE * len(lengths)
        return {"gamma": _FAR_SIGHTED_GAMMA} if is_long and terminates else {}


@register("iql")
class IQL(OfflineAgent):
    """Learns values from the logged actions alone, and clones the better ones more.

    With the advantage u = min Q'(s, a) - V(s), the value network minimises |expectile - [u < 0]|
    u^2, the critics regress on r + gamma V(s'), and the actor clones with the weight exp(beta u).

    With `check_advantages`, a `Calibration` says how much of u is real. Where little is, the actor
    only clones. Where nearly all is, the critics value the actor's own next action, as in AWAC.

    Kostrikov et al. 2022, "Offline Reinforcement Learning with Implicit Q-Learning".
    Nair et al. 2020, "AWAC: Accelerating Online Reinforcement Learning with Offline Datasets".
    """

    config_class = IQLConfig
    config: IQLConfig
    calibration: Calibration
    acts_by = "actor"
    mixes_actions = True

    def batch_spec(self) -> ReplaySpec:
        spec = cast(TransitionSpec, super().batch_spec())
        lookaheads = (1, max(_CHECK_STEPS, spec.n_step)) if self.config.check_advantages else ()
        return dataclasses.replace(spec, lookaheads=lookaheads)

    def build_networks(self) -> list[Network]:
        config, codec, (states, actions) = self.config, self.spaces.actions, self.example()
        self.actor = make_cloning_actor(self)
        # The critic has an output for each value of a lone choice, and reads the rest as inputs.
        choices = codec.mask_width if len(codec.choices) == 1 else 0
        # Plain layers let values keep rising past the log's edge, which draws the actor out there.
        norm: dict[str, Any] = {"layer_norm": config.layer_norm or config.critic_layer_norm}
        self.critic = Critic(
            members=config.critics,
            choices=choices,
            **self.factory.arguments("critic", keep_hidden_layers=choices < codec.width) | norm,
        )
        self.target_critic = self.critic.make_target((states, actions))
        self.value_critic = Critic(**self.factory.arguments("value") | norm)
        self.value_critic(states)
        if not config.check_advantages:
            return [self.actor, self.critic, self.value_critic]
        self.behavior, self.calibration = make_cloning_actor(self, "behavior"), Calibration()
        return [self.actor, self.critic, self.value_critic, self.behavior]

    def distribution(self, observation: Observation, state: tf.Tensor | None) -> Distribution:
        return self.actor.distribution(self.policy_inputs(observation))

    def decide(
        self, observation: Observation, state: tf.Tensor | None, seeds: tf.Tensor | None
    ) -> Decision:
        return self.choose(self.distribution(observation, state), seeds)

    def explore(self, observation: Observation, state: tf.Tensor, seeds: tf.Tensor) -> Decision:
        """The replay must hold the action that the environment gets, as a log does."""
        return Decision(self._within_bounds(self.decide(observation, state, seeds).action))

    def _within_bounds(self, actions: tf.Tensor) -> tf.Tensor:
        codec = self.spaces.actions
        if codec.discrete:
            return actions
        choices, amounts = tf.split(actions, [len(codec.choices), codec.amounts], axis=-1)
        return tf.concat([choices, tf.clip_by_value(amounts, -1, 1)], axis=-1)

    def estimate_value(self, observation: Observation, state: tf.Tensor) -> tf.Tensor:
        return self.value_critic.first(self.states(observation))

    def train_step(self, batch: Transitions) -> Logs:
        states, taken = self.states(batch.observation), self.spaces.actions.encode(batch.action)

        q_values = self.target_critic.lowest((states, taken))
        value_logs = self.value_critic.minimize(
            lambda: self._value_objective(states, q_values, batch.weight)
        )
        advantages = q_values - value_logs["values"]
        next_values = self.value_critic.first(self.states(batch.next_observation))
        targets = self.targets(batch, next_values)

        logs, critic_weights = {}, batch.weight
        if self.config.check_advantages and batch.lookaheads:
            held_out = _held_out(batch)
            critic_weights *= statistics.unit_mean(~held_out)
            check = functools.partial(self._check, batch, held_out, q_values)
            control.every(_CHECK_INTERVAL, self.clock.updates, check)
            logs["calibration"] = slope = self.calibration.slope()
            advantages = self._trusted(advantages, batch)
            own_share = tf.where(self._sees_its_horizon(), _ramp(slope, *_ONE_STEP_SLOPES), 0.0)
            targets += own_share * (self._own_target(batch) - targets)

        exponents = self.current("beta") * advantages
        weights = losses.advantage_weights(exponents, self.config.weight_cap)
        inputs = self.policy_inputs(batch.observation)
        actor_logs = self.actor.train_step((inputs, taken, batch.weight * weights))

        critic_logs = self.critic.regress((states, taken), targets, critic_weights)
        self.target_critic.follow(self.critic, self.current("tau"))
        return logs | {
            "critic_loss": critic_logs["loss"],
            "errors": critic_logs["errors"],
            "value_loss": value_logs["loss"],
            "actor_loss": actor_logs["loss"],
            "next_value": tf.reduce_mean(next_values),
            "mean_weight": tf.reduce_mean(weights),
        }

    def _value_objective(self, states: States, q_values: tf.Tensor, weights: tf.Tensor) -> Logs:
        values = self.value_critic(states, training=True)[:, 0]
        terms = losses.expectile_loss(q_values, values, self.current("expectile"))
        return {"loss": statistics.mean(terms, weights), "values": values}

    def _check(self, batch: Transitions, held_out: tf.Tensor, q_values: tf.Tensor) -> None:
        """Compare the critic's view of each held-out action with the rewards that followed it."""
        inputs, distant = self.policy_inputs(batch.observation), batch.lookaheads[1]
        taken = self.spaces.actions.encode(batch.action)
        self.behavior.train_step((inputs, taken, tf.where(held_out, 0.0, batch.weight)))
        usual, rows = self.behavior.distribution(inputs), q_values.shape[0]
        draws = (usual.sample(self.seeds.rows(rows)) for _ in range(2))
        others = [self._q_of(batch.observation, each) for each in draws]
        last_values = self.value_critic.first(self.states(distant.next_observation))
        weights = tf.where(held_out, batch.weight, 0.0)
        self.calibration.update(q_values, self.targets(distant, last_values), others, weights)

    def _trusted(self, advantages: tf.Tensor, batch: Transitions) -> tf.Tensor:
        """Standardised, and shrunk to zero for a critic that the log does not bear out."""
        slopes = _SLOPES_FOR_CHOICES if self.spaces.actions.discrete else _SLOPES_FOR_AMOUNTS
        # A critic that was right, and has since fitted noise, still beats a return to a weak log.
        trust = tf.where(_bootstraps(batch), _ramp(self.calibration.sure_slope(), *slopes), 1.0)
        return trust * statistics.standardize(advantages, statistics.unit_mean(batch.weight))

    def _sees_its_horizon(self) -> tf.Tensor:
        """Values reach `n_step` further each time that the target critic has caught up.

        Until they span the horizon the actor is short-sighted, and one-step targets prolong that.
        """
        catch_ups = tf.cast(self.clock.updates, tf.float32) * self.current("tau")
        horizon = 1 / (1 - tf.minimum(self.current("gamma"), _FAR_SIGHTED_GAMMA))
        return catch_ups * self.config.n_step >= horizon

    def _own_target(self, batch: Transitions) -> tf.Tensor:
        """r + gamma Q'(s', the actor's action), which none of the log's later noise enters."""
        step = batch.lookaheads[0]
        greedy = self.distribution(step.next_observation, None).mode()
        return self.targets(step, self._q_of(step.next_observation, greedy))

    def _q_of(self, observation: Observation, actions: tf.Tensor) -> tf.Tensor:
        encoded = self.spaces.actions.encode(self._within_bounds(actions))
        return self.target_critic.lowest((self.states(observation), encoded))


def _bootstraps(batch: Transitions) -> tf.Tensor:
    """If not, a critic's errors cannot build up, so its ranking of the actions needs no check."""
    return tf.reduce_any(batch.discount > 0)


def _held_out(batch: Transitions) -> tf.Tensor:
    """Rows that the critics never learn from, since in time they fit their own rows' noise."""
    # Multiples of the golden ratio spread evenly, and fall in step with no period of the log.
    places = tf.cast(batch.index, tf.float64) * _GOLDEN_RATIO % 1
    return (places >= 1 - _HELD_OUT_SHARE) & _bootstraps(batch)


def _ramp(x: tf.Tensor, low: float, high: float) -> tf.Tensor:
    """0 up to `low`, 1 from `high`, and a straight line between them."""
    return tf.clip_by_value((x - low) / (high - low), 0.0, 1.0)
