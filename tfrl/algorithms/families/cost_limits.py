"""Limits on an episode's mean costs, which are kept by charging a price for each cost.

The learner's reward is r - price * cost (Tessler et al. 2019, "Reward Constrained Policy
Optimization"), and a PI controller moves the price (Stooke et al. 2020, "Responsive Safety in
Reinforcement Learning by PID Lagrangian Methods").

Those hold the policy that explores to the limit. The export acts greedily, with averaged weights,
and its costs can be far higher or lower. So some episodes are *trials*, which are played as the
export would play them. The controller still follows the exploring episodes, which are many and
answer a new price soon, and the trials say what those must cost for the export to keep the limit.
"""

import contextlib
from collections.abc import Callable
from typing import Annotated, NamedTuple, TypeVar

import keras
import tensorflow as tf

from tfrl.agent.algorithm import Algorithm
from tfrl.batches.experience import Decision, EpisodeTotals, Experience, Transitions
from tfrl.errors import InputError
from tfrl.networks.network import Logs
from tfrl.ops import noise
from tfrl.runtime import control
from tfrl.settings import Config, Option
from tfrl.spaces.spaces import Observation

_MOST_LIMITS = 8
_TRIAL_SHARE = 0.2
# The windows of the averages: the latest few periods, and two shares of all the steps so far.
_LATEST_PERIODS, _RECENT_SHARE, _LONG_SHARE = 3.0, 0.04, 0.25
# The controller's gains, the second for each period. Its output is about the price's logarithm.
# The first is high, since a policy that has settled far past a limit may find no way back.
_PROPORTIONAL, _INTEGRAL = 2.0, 0.1
# A cost at its limit is charged this share of a return, times the sinh of the output.
_PRICE_UNIT, _LARGEST_OUTPUT = 0.05, 8.0

_Steps = TypeVar("_Steps", Experience, Transitions)
_Explore = Callable[[Observation, tf.Tensor, tf.Tensor], Decision]


class CostSettings(Config):
    cost_limits: Annotated[
        dict | None,
        Option("Keys of info, each with the most that its sum over an episode may be on average."),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.cost_limits or {}
        if not all(isinstance(key, str) and key for key in given):
            raise InputError(f'`cost_limits` takes keys of info, as in {{"cost": 5}}, not {given}.')
        if len(given) > _MOST_LIMITS:
            raise InputError(f"`cost_limits` takes at most {_MOST_LIMITS} keys, not {len(given)}.")
        if given and getattr(self, "reward_clip", None):
            raise InputError(
                "`cost_limits` charges for costs in the reward, and `reward_clip` would cut that "
                "charge off. Give `reward_clip=None`."
            )
        if given and getattr(self, "hindsight_goals", None):
            raise InputError(
                "`cost_limits` cannot go with `hindsight_goals`, which learns to reach other goals "
                "than those whose episodes are limited."
            )
        check = Option("A limit.").check
        limits = {key: check(f"cost_limits[{key!r}]", float, given[key]) for key in sorted(given)}
        object.__setattr__(self, "cost_limits", limits or None)


class _Estimate(NamedTuple):
    """Each is [values]. `error` is the mean's standard error."""

    mean: tf.Tensor
    deviation: tf.Tensor
    error: tf.Tensor


class _FadingSample(keras.Layer):
    """Rows of `size` values, whose weights fade with their age."""

    def __init__(self, size: int, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        # The sums of the weights, of their squares, and of the weighted values and their squares.
        self.sums = self.add_weight(
            shape=[4, size], initializer="zeros", dtype="float64", trainable=False, name="sums"
        )
        self.built = True

    def add(self, rows: tf.Tensor, counted: tf.Tensor, windows_passed: tf.Tensor) -> None:
        ones, kept = tf.ones_like(rows), tf.exp(-windows_passed)
        terms = tf.stack([ones, ones, rows, tf.square(rows)])
        new = tf.reduce_sum(tf.where(counted[:, None], terms, tf.zeros_like(terms)), axis=1)
        self.sums.assign(tf.stack([kept, kept**2, kept, kept])[:, None] * self.sums.value + new)

    def is_empty(self) -> tf.Tensor:
        return tf.equal(self.sums.value[0, 0], 0)

    def estimate(self) -> _Estimate:
        weight, squared_weights, total, squares = tf.unstack(self.sums.value)
        mean = tf.math.divide_no_nan(total, weight)
        variance = tf.nn.relu(tf.math.divide_no_nan(squares, weight) - tf.square(mean))
        error = tf.math.divide_no_nan(tf.sqrt(variance * squared_weights), weight)
        return _Estimate(mean, tf.sqrt(variance), error)


class CostLimiter(keras.Layer):
    """Plays the trials, sets the prices and charges them.

    `period` is about how many steps the learner needs to make a small change to its policy. While
    a cost is stuck over its limit, the integral takes its relative excess as at least `least_push`.
    """

    def __init__(self, agent: Algorithm, period: float, least_push: float = 0.0) -> None:
        super().__init__(name="cost_limiter", dtype="float32")
        # A closure, so that Keras does not track the agent inside its own part.
        self._agent, self._period, self._least_push = lambda: agent, period, least_push
        size = len(agent.cost_limits)
        # Exploring episodes' costs: the latest, over the weights' average, and over the long run.
        self.latest, self.averaged, self.explored = (
            _FadingSample(size, name) for name in ("latest", "averaged", "explored")
        )
        # Recent trials' costs, how far trials were above `averaged`, and `_is_surprised`.
        self.trials, self.recent_gaps, self.gaps, self.surprises = (
            _FadingSample(size, name) for name in ("trials", "recent_gaps", "gaps", "surprises")
        )
        self.latest_trials = _FadingSample(size, "latest_trials")
        # Of exploring episodes: the length, the return's size, and each cost's size.
        self.sizes = _FadingSample(2 + size, "sizes")
        self.steps, self.longest, self.largest_costs, self.integrals, self.prices = (
            self.add_weight(
                shape=shape, initializer="zeros", dtype="float64", trainable=False, name=name
            )
            for name, shape in (
                ("steps", []),
                ("longest", []),
                ("largest_costs", [size]),
                ("integrals", [size]),
                ("prices", [size]),
            )
        )
        self.built = True

    # Acting.

    def explore(
        self, explore: _Explore, observation: Observation, state: tf.Tensor, seeds: tf.Tensor
    ) -> Decision:
        """`explore`, but in trials the export's action. The extra "trial" is 1 in those.

        The state's last column is the limiter's: a trial's steps so far, or else -1.
        """
        agent, (state, age) = self._agent(), (state[:, :-1], state[:, -1])
        average, (seeds, trial_seeds) = agent.weight_average, noise.fork(seeds)
        decision = explore(observation, state, seeds)
        with average.applied() if average else contextlib.nullcontext():
            greedy = agent.decide(observation, state, None)

        longest = tf.cast(self.longest.value, tf.float32)
        is_ready = (longest > 0) & ~agent.clock.is_untrained()
        is_ready &= average.has_begun() if average else True
        is_drawn = is_ready & (noise.uniform(trial_seeds, 1)[:, 0] < _TRIAL_SHARE)
        is_trial = tf.where(tf.equal(age, 0), is_drawn, age > 0)
        # Where there is no time limit, a greedy policy may go round in a circle for ever.
        is_greedy = is_trial & (age < 2 * longest)
        action = control.select_rows(is_greedy, greedy.action, decision.action)
        if decision.state is not None:
            state = decision.state
        if greedy.state is not None:
            state = control.select_rows(is_greedy, greedy.state, state)
        state = tf.concat([state, tf.where(is_trial, age + 1, -1.0)[:, None]], axis=-1)
        extras = {**decision.extras, "trial": tf.cast(is_trial, tf.float32)}
        return Decision(action, state, extras=extras)

    # Learning.

    def charge(self, steps: _Steps) -> _Steps:
        """The same steps, with the price of their costs taken from their rewards."""
        agent = self._agent()
        costs = tf.stack([steps.info[key] for key in agent.cost_limits], axis=-1)
        charges = tf.reduce_sum(tf.cast(self.prices.value, tf.float32) * costs, axis=-1)
        # While every reward has been zero, rewards have no scale, and the charges must give one.
        agent.scale_rewards.fall_back_on(tf.reshape(charges, [-1]))
        return steps._replace(reward=steps.reward - charges)

    def logs(self) -> Logs:
        tried, explored = self.trials.estimate().mean, self.latest.estimate().mean
        logged = {
            "price": self.prices.value,
            "trial": tf.where(self.trials.is_empty(), explored, tried),
        }
        return {
            f"{name}_{key}": values[index]
            for name, values in logged.items()
            for index, key in enumerate(self._agent().cost_limits)
        }

    def observe(self, totals: EpisodeTotals) -> None:
        """Count the episodes that ended in a rollout, and move the prices."""
        control.fused(lambda: self._steer(self._record(control.merge_leading_axes(totals))))

    def _record(self, totals: EpisodeTotals) -> tf.Tensor:
        """Returns the periods that have passed."""
        agent, steps = self._agent(), totals.ended.shape[0]
        columns = [totals.length, totals.reward, *(totals.info[key] for key in agent.cost_limits)]
        rows = tf.cast(tf.stack(columns, axis=-1), tf.float64)
        costs, is_trial = rows[:, 2:], totals.extras["trial"] > 0
        explored, tried = totals.ended & ~is_trial, totals.ended & is_trial
        self.steps.assign_add(steps)
        lengths = rows[:, 0] * tf.cast(explored, tf.float64)
        self.longest.assign(tf.maximum(self.longest.value, tf.reduce_max(lengths)))

        share = steps / self.steps.value
        self.sizes.add(tf.abs(rows), explored, share / _LONG_SHARE)
        # A price shows its effect only when episodes end, so long ones slow the controller.
        waiting = self.sizes.estimate().mean[0] * agent.config.num_envs / 2
        periods = steps / tf.maximum(waiting, self._period)
        self.latest.add(costs, explored, periods / _LATEST_PERIODS)
        self.explored.add(costs, explored, share / _LONG_SHARE)
        self.averaged.add(costs, explored, share / max(agent.config.weight_averaging, 0.01))
        self.trials.add(costs, tried, share / _RECENT_SHARE)
        self.latest_trials.add(costs, tried, periods / _LATEST_PERIODS)
        gaps = costs - self.averaged.estimate().mean
        self.recent_gaps.add(gaps, tried, share / _RECENT_SHARE)
        self.gaps.add(gaps, tried, share / _LONG_SHARE)
        self.surprises.add(self._is_surprised()[None], tf.constant([True]), share / _LONG_SHARE)
        return periods

    @property
    def _limits(self) -> tf.Tensor:
        return tf.constant(list(self._agent().cost_limits.values()), tf.float64)

    def _allowance(self) -> tf.Tensor:
        """What exploring episodes may cost, for the export's to be at the limit."""
        # As exploring gets less noisy, the export's advantage shrinks, which must be seen soon.
        recent, lasting = self.recent_gaps.estimate(), self.gaps.estimate()
        at_least = recent.mean - 1.5 * tf.maximum(recent.error, lasting.error)
        return self._limits - tf.maximum(lasting.mean, at_least)

    def _is_surprised(self) -> tf.Tensor:
        """1 where the export is clearly over a limit, though exploring is within its allowance."""
        trials, count = self.latest_trials.estimate(), self.latest_trials.sums.value[0]
        # A few trials may agree by chance, so their spread is taken from the long run.
        error = self.gaps.estimate().deviation / tf.sqrt(count + 1e-9)
        is_over = trials.mean - 3 * error > self._limits
        return tf.cast(is_over & (self.latest.estimate().mean <= self._allowance()), tf.float64)

    def is_stuck(self) -> tf.Tensor:
        """Whether each cost has long been plainly over its limit, and still is."""
        lasting, latest = self.explored.estimate(), self.latest.estimate()
        return tf.minimum(lasting.mean - 3 * lasting.error, latest.mean) > self._allowance()

    def _steer(self, periods: tf.Tensor) -> None:
        clock, limits = self._agent().clock, self._limits
        gaps, explored = self.gaps.estimate(), self.explored.estimate()
        # A greedy policy's cost can jump as its weights move, so that it keeps a limit on average
        # over time and yet often breaks it. The margin grows with the share of such times.
        jumpiness = tf.minimum(20 * self.surprises.estimate().mean, 2)
        target = self._allowance() - gaps.error - jumpiness * gaps.deviation
        spread = tf.sqrt(limits**2 + (explored.mean - limits) ** 2 + explored.deviation**2)
        excess = tf.math.divide_no_nan(self.latest.estimate().mean - target, spread)
        can_answer = (clock.updates > 0) & ~clock.is_held() & ~self.latest.is_empty()
        excess = tf.clip_by_value(excess, -1, 1) * tf.cast(can_answer, tf.float64)

        is_stuck = can_answer & self.is_stuck()
        push = tf.where(is_stuck, tf.maximum(excess, self._least_push), excess)
        integrals = self.integrals.value + _INTEGRAL * periods * push
        self.integrals.assign(tf.clip_by_value(integrals, 0, _LARGEST_OUTPUT))
        output = tf.nn.relu(self.integrals.value + _PROPORTIONAL * excess)
        self.prices.assign(tf.sinh(output) * self._price_units())

    def _price_units(self) -> tf.Tensor:
        """So that the units of rewards and of costs do not matter."""
        sizes = self.sizes.estimate().mean
        return_size = tf.where(sizes[1] > 0, sizes[1], tf.ones_like(sizes[1]))
        self.largest_costs.assign(tf.maximum(self.largest_costs.value, sizes[2:]))
        # A limit at or near zero says nothing of its cost's size.
        cost_sizes = tf.maximum(tf.abs(self._limits), _PRICE_UNIT * self.largest_costs.value)
        return _PRICE_UNIT * tf.math.divide_no_nan(return_size, cost_sizes)
