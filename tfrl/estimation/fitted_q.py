"""Fitted Q evaluation (Le et al. 2019), with the steps that remain as part of the state.

Q_k(s, a) = r + gamma Q_{k-1}(s', policy(s')), and Q_0 = 0. It is fitted once for each fold, on the
other folds.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.batches.experience import Experience
from tfrl.dynamics.episodes import FOLDS
from tfrl.estimation.comparison import Comparison
from tfrl.networks.critic import Critic
from tfrl.networks.encoder import Encoder, embedded_labels
from tfrl.networks.network import Inputs, Logs
from tfrl.networks.normalizers import Preprocessor
from tfrl.ops import noise
from tfrl.runtime import control, devices
from tfrl.spaces.leaves import is_image
from tfrl.spaces.spaces import Observation

_UNITS, _RATE, _TAU = (64, 64), 2e-3, 0.1
_BATCH_SIZE, _IMAGE_BATCH_SIZE = 128, 32
# The most logged steps that one target follows, for as long as the policy would have taken them.
_LONGEST_SPAN = 8
# A horizon of this many steps gets all the updates, and a shorter one fewer.
_LONG_HORIZON = 100


class Pair(enum.IntEnum):
    """A row's state with its logged action or the policy's, or its next one with the policy's."""

    LOGGED, CHOSEN, NEXT = range(3)


# Q at some rows, with so many steps remaining.
QValues = Callable[[Pair, np.ndarray, np.ndarray], np.ndarray]


class _Rows(NamedTuple):
    steps: Experience
    next_chosen: tf.Tensor
    spans: tf.Tensor
    remaining: tf.Tensor
    folds: tf.Tensor


class FittedQ:
    """An ensemble of networks, with a member for each fold. Each values the rows it left out."""

    def __init__(self, comparison: Comparison, updates: int) -> None:
        self._comparison, episodes = comparison, comparison.episodes
        self._annuities = episodes.annuities.astype(np.float32)
        # The networks learn values in this unit, in which the log's returns are about 3 in size.
        sizes = episodes.discounted_sums(np.abs(comparison.steps.reward))
        self._unit = float(np.sqrt(np.mean(sizes**2))) / 3 or 1.0
        spaces, steps = comparison.spaces, comparison.steps
        # It standardises by this log, whatever the agent was trained on.
        self._preprocessor = Preprocessor(spaces, normalize=True, clip=10.0)
        self._preprocessor.update(*_slice((steps.observation, steps.valid), slice(None)))
        self._images = [name for name, leaf in spaces.single_leaves.items() if is_image(leaf)]
        self._batch_size = _IMAGE_BATCH_SIZE if self._images else _BATCH_SIZE
        sets = {mask: list(each) for mask, each in spaces.sets.items()}
        body = Encoder(self._images, sets=sets, labels=embedded_labels(spaces.leaves))
        self._critic = Critic(body=body, hidden_units=_UNITS, activation="relu", members=FOLDS)
        first = (comparison.steps.observation, comparison.chosen, episodes.remaining)
        self._target = self._critic.make_target(self._inputs(*_slice(first, slice(1))))
        self._fit(updates)

    def __call__(self, pair: Pair, rows: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        comparison, steps = self._comparison, self._comparison.steps
        seen = steps.next_observation if pair == Pair.NEXT else steps.observation
        actions = (steps.action, comparison.chosen, comparison.next_chosen)[pair]
        size, values = 256 if self._images else 16_384, np.zeros(len(rows))
        for part in np.array_split(np.arange(len(rows)), len(rows) // size + 1):
            inputs = _slice((seen, actions), rows[part])
            members = self._values(self._critic, *inputs, tf.constant(remaining[part])).numpy()
            values[part] = members[np.arange(len(part)), comparison.episodes.folds[rows[part]]]
        return values

    def _fit(self, updates: int) -> None:
        comparison, episodes, critic = self._comparison, self._comparison.episodes, self._critic
        share = np.clip(1.5 * self._annuities[-1] / _LONG_HORIZON, 0.1, 1)
        updates = max(round(updates * share), 1)
        critic.compile(
            keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(_RATE, updates))
        )
        critic.optimizer.build(critic.trainable_variables)
        rows = _Rows(
            comparison.steps,
            comparison.next_chosen,
            _spans(comparison),
            episodes.remaining,
            episodes.folds,
        )

        # On a CPU, XLA's convolutions are many times slower inside a loop.
        @tf.function(jit_compile=devices.has_gpu() or not self._images, autograph=False)
        def learn(rows: _Rows) -> None:
            control.repeat(updates, lambda index: self._update(rows, index))

        # Called as it is, it would warn of retracing from a program's fifth estimate on.
        learn.get_concrete_function(rows)(rows)

    def _update(self, rows: _Rows, index: tf.Tensor) -> None:
        steps, episodes, size = rows.steps, self._comparison.episodes, self._batch_size
        count = steps.reward.shape[0]
        row_seed, horizon_seed = noise.fork(tf.cast(index, tf.int64))
        picks = noise.integers(row_seed, size, count)
        seen, action, spans, remaining, folds = control.take(
            (steps.observation, steps.action, rows.spans, rows.remaining, rows.folds), picks
        )
        # The policy may reach a state earlier or later than the log did.
        any_horizon = 1 + noise.integers(horizon_seed, size, episodes.reach)
        remaining = tf.where(np.arange(size) % 2 == 0, remaining, any_horizon)

        spans, offsets = tf.minimum(spans, remaining), np.arange(_LONGEST_SPAN)
        rewards = tf.gather(steps.reward, tf.minimum(picks[:, None] + offsets, count - 1))
        decays = (episodes.gamma**offsets).astype(np.float32)
        earned = tf.reduce_sum(tf.where(offsets < spans[:, None], decays * rewards, 0.0), axis=1)
        reached, following, terminated = control.take(
            (steps.next_observation, rows.next_chosen, steps.terminated), picks + spans - 1
        )
        discounts = tf.where(terminated, 0.0, episodes.gamma * tf.gather(decays, spans - 1))
        next_values = self._values(self._target, reached, following, remaining - spans)
        targets = (earned[:, None] + discounts[:, None] * next_values) / self._unit

        def objective() -> Logs:
            errors = self._critic(self._inputs(seen, action, remaining)) - targets
            return {"loss": tf.reduce_mean((1 - tf.one_hot(folds, FOLDS)) * tf.square(errors))}

        self._critic.minimize(objective)
        self._target.follow(self._critic, _TAU)

    def _inputs(self, seen: Observation, actions: tf.Tensor, remaining: tf.Tensor) -> Inputs:
        comparison = self._comparison
        time = tf.gather(4 * self._annuities / self._annuities[-1] - 2, remaining)
        joined = tf.concat([comparison.spaces.actions.encode(actions), time[:, None]], axis=-1)
        return self._preprocessor.states(seen), joined

    def _values(
        self, critic: Critic, seen: Observation, actions: tf.Tensor, remaining: tf.Tensor
    ) -> tf.Tensor:
        """In rewards, and within what the remaining steps could earn."""
        lowest, highest = self._comparison.return_range(1)
        annuities = tf.gather(self._annuities, remaining)[:, None]
        values = self._unit * critic(self._inputs(seen, actions, remaining))
        return tf.minimum(tf.maximum(values, lowest * annuities), highest * annuities)


def _slice(arrays: control.Nest, rows: slice | np.ndarray) -> control.Nest:
    return tf.nest.map_structure(lambda array: tf.constant(array[rows]), arrays)


def _spans(comparison: Comparison) -> np.ndarray:
    """For how many steps from each row the log goes on as the policy would."""
    steps, rows = comparison.steps, np.arange(len(comparison.chosen))
    agrees = np.isclose(comparison.next_chosen, np.roll(steps.action, -1, axis=0), 0, 1e-4)
    stops = np.flatnonzero(steps.ended | ~agrees.all(axis=1))
    return np.minimum(stops[np.searchsorted(stops, rows)] - rows + 1, _LONGEST_SPAN)
