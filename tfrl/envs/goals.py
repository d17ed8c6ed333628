"""Asking a goal-conditioned environment what a step would have earned with another goal."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Dict

from tfrl.batches.experience import Experience
from tfrl.errors import InputError
from tfrl.spaces.leaves import LeafSpace
from tfrl.spaces.spaces import Spaces

ACHIEVED, DESIRED = "observation_achieved_goal", "observation_desired_goal"

_REWARD, _TERMINATED = "compute_reward", "compute_terminated"
_OUTPUTS = {_REWARD: tf.float32, _TERMINATED: tf.bool}
_TOLERANCE = 1e-4
_OTHER_REWARD = (
    "a reward that compute_reward does not give for that step's own goals, so `hindsight_goals` "
    "would learn from wrong rewards. The reward must follow from the two goals alone, without "
    "info, and a wrapper that changes rewards or goals needs a compute_reward of its own"
)
_NO_END = (
    "a step whose episode went on, though compute_terminated ends it for that step's own goals, "
    "so `hindsight_goals` would learn from wrong endings. A wrapper that changes goals or endings "
    "needs a compute_terminated of its own"
)


def require_goals(spaces: Spaces) -> None:
    parts = spaces.observation.spaces if isinstance(spaces.observation, Dict) else {}
    achieved, desired = parts.get("achieved_goal"), parts.get("desired_goal")
    if not (isinstance(achieved, LeafSpace) and isinstance(desired, LeafSpace)):
        raise InputError(
            '`hindsight_goals` needs a Dict observation with "achieved_goal" and "desired_goal", '
            f"not {spaces.observation}."
        )
    if (achieved.shape, achieved.dtype) != (desired.shape, desired.dtype):
        raise InputError(f"The achieved goal, {achieved}, cannot stand in for {desired}.")


class Goals:
    """An environment's `compute_reward` and `compute_terminated`, as functions of [B, ...] goals.

    `find` gives the environment's method of a name, or None. If `in_graph`, the methods are
    written in TensorFlow.
    """

    def __init__(self, find: Callable[[str], Any], spaces: Spaces, in_graph: bool) -> None:
        require_goals(spaces)
        self.in_graph, self._space = in_graph, spaces.leaves[DESIRED]
        self._methods = {
            name: method if in_graph else self._batched(name, method)
            for name in _OUTPUTS
            if (method := find(name)) is not None
        }
        if _REWARD not in self._methods:
            raise InputError(
                "`hindsight_goals` needs the environment to have a method "
                "compute_reward(achieved_goal, desired_goal, info)."
            )
        # Of the steps that reached their own goal: how many ended there, and how many went on.
        self._arrivals = tf.Variable([0, 0], dtype=tf.int64, trainable=False)

    def reward(self, achieved: tf.Tensor, desired: tf.Tensor) -> tf.Tensor:
        return self._call(_REWARD, achieved, desired)

    def terminated(self, achieved: tf.Tensor, desired: tf.Tensor) -> tf.Tensor:
        """Without `compute_terminated`, reaching a goal ends an episode if it always has."""
        if _TERMINATED in self._methods:
            return self._call(_TERMINATED, achieved, desired)
        return tf.cond(
            (self._arrivals[0] > 0) & tf.equal(self._arrivals[1], 0),
            lambda: tf.equal(self.reward(achieved, desired), self.reward(desired, desired)),
            lambda: tf.zeros(achieved.shape[:1], tf.bool),
        )

    def faults(self, steps: Experience) -> dict[str, tf.Tensor]:
        """Which real steps, [B], disagree with the methods under their own goals, by message."""
        achieved, desired = steps.next_observation[ACHIEVED], steps.next_observation[DESIRED]
        # The goal may change during a step, and the environment may judge by either.
        pairs = [
            (variant, goal)
            for goal in (desired, steps.observation[DESIRED])
            for variant in _within_rounding(achieved, goal)
        ]
        together = [tf.concat(list(column), axis=0) for column in zip(*pairs, strict=True)]
        rewards = tf.reshape(self.reward(*together), [len(pairs), -1])
        slack = _TOLERANCE * tf.maximum(tf.abs(steps.reward), 1.0)
        fits = tf.reduce_any(rewards <= steps.reward + slack, axis=0)
        fits &= tf.reduce_any(rewards >= steps.reward - slack, axis=0)
        found = {_OTHER_REWARD: steps.valid & ~fits}
        if _TERMINATED in self._methods:
            ends = tf.reduce_all(tf.reshape(self.terminated(*together), [len(pairs), -1]), axis=0)
            return found | {_NO_END: steps.valid & ends & ~steps.ended}
        arrived = steps.valid & tf.equal(steps.reward, self.reward(desired, desired))
        kinds = tf.stack([arrived & steps.terminated, arrived & ~steps.ended])
        self._arrivals.assign_add(tf.reduce_sum(tf.cast(kinds, tf.int64), axis=1))
        return found

    def check(self, steps: Experience, source: str) -> None:
        """Raise if `faults` finds any in these arrays. `source` is the subject of the message."""
        if not len(steps.reward) or (not self.in_graph and self._is_uneventful(steps)):
            return
        for message, where in self.faults(tf.nest.map_structure(tf.constant, steps)).items():
            if np.any(where):
                raise InputError(f"{source} {message}.")

    def _is_uneventful(self, steps: Experience) -> bool:
        """Whether `faults` has nothing to find or count. In NumPy, this takes far less time."""
        goals = steps.next_observation[ACHIEVED], steps.next_observation[DESIRED]
        if (np.abs(self._methods[_REWARD](*goals) - steps.reward) > _TOLERANCE).any():
            return False
        if _TERMINATED in self._methods:
            return not (self._methods[_TERMINATED](*goals) & ~steps.ended).any()
        is_settled = self._arrivals.numpy()[1] > 0
        return is_settled or not (self._methods[_REWARD](goals[1], goals[1]) == steps.reward).any()

    def _call(self, name: str, achieved: tf.Tensor, desired: tf.Tensor) -> tf.Tensor:
        method, dtype = self._methods[name], _OUTPUTS[name]
        if self.in_graph:
            found = tf.cast(method(achieved, desired, None), dtype)
        else:
            found = tf.numpy_function(method, [achieved, desired], dtype, stateful=False)
        return tf.ensure_shape(found, achieved.shape[:1])

    def _batched(self, name: str, method: Callable[..., Any]) -> Callable[..., np.ndarray]:
        takes_batches, dtype = self._takes_batches(name, method), _OUTPUTS[name].as_numpy_dtype

        def compute(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
            if takes_batches:
                found = method(achieved, desired, np.full(len(achieved), {}))
            else:
                found = [method(*pair, {}) for pair in zip(achieved, desired, strict=True)]
            return np.reshape(np.asarray(found, dtype), len(achieved))

        return compute

    def _takes_batches(self, name: str, method: Callable[..., Any]) -> bool:
        """Whether a batch gives what its rows do. Many such methods answer for one row only."""
        random, shape = np.random.default_rng(0), self._space.shape
        count = 3 + max(shape, default=0)
        achieved = random.integers(2, size=(count, *shape)).astype(self._space.dtype)
        desired = np.concatenate([achieved[:1], achieved[:-1]])
        try:
            alone = np.ravel([method(*pair, {}) for pair in zip(achieved, desired, strict=True)])
        except LookupError as error:
            raise InputError(
                f"The environment's {name} must work from the two goals alone, since a replay "
                f"keeps no info. It raised {error!r}."
            ) from error
        try:
            together = method(achieved, desired, np.full(count, {}))
        except (TypeError, ValueError, LookupError, AttributeError):
            return False
        return np.shape(together) == (count,) and np.allclose(together, alone)


def _within_rounding(achieved: tf.Tensor, desired: tf.Tensor) -> list[tf.Tensor]:
    """`achieved`, and just nearer to and further from `desired`.

    An environment may judge by more precise numbers than it shows, which matters at a threshold.
    """
    if not achieved.dtype.is_floating:
        return [achieved]
    epsilon = float(max(np.finfo(achieved.dtype.as_numpy_dtype).eps, np.finfo(np.float32).eps))
    away = tf.sign(achieved - desired) * 4 * epsilon * (tf.abs(achieved) + tf.abs(desired))
    return [achieved, achieved - away, achieved + away]
