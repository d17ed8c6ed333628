"""Asking a goal-conditioned environment what a step would have earned with another goal."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Dict

from tfrl.errors import InputError
from tfrl.spaces.leaves import LeafSpace
from tfrl.spaces.spaces import Spaces

ACHIEVED, DESIRED = "observation_achieved_goal", "observation_desired_goal"

_OUTPUTS = {"compute_reward": tf.float32, "compute_terminated": tf.bool}
_Judge = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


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
    written in TensorFlow. Without `compute_terminated`, `terminated` is None.
    """

    def __init__(self, find: Callable[[str], Any], spaces: Spaces, in_graph: bool) -> None:
        require_goals(spaces)
        self.in_graph, self._space = in_graph, spaces.leaves[DESIRED]
        methods = {name: find(name) for name in _OUTPUTS}
        if methods["compute_reward"] is None:
            raise InputError(
                "`hindsight_goals` needs the environment to have a method "
                "compute_reward(achieved_goal, desired_goal, info)."
            )
        self.reward = self._judge("compute_reward", methods["compute_reward"])
        ends = methods["compute_terminated"]
        self.terminated = None if ends is None else self._judge("compute_terminated", ends)

    def _judge(self, name: str, method: Callable[..., Any]) -> _Judge:
        dtype = _OUTPUTS[name]
        if self.in_graph:
            return lambda achieved, desired: tf.ensure_shape(
                tf.cast(method(achieved, desired, None), dtype), achieved.shape[:1]
            )
        takes_batches = self._takes_batches(name, method)

        def compute(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
            if takes_batches:
                found = method(achieved, desired, np.full(len(achieved), {}))
            else:
                found = [method(*pair, {}) for pair in zip(achieved, desired, strict=True)]
            return np.reshape(np.asarray(found, dtype.as_numpy_dtype), len(achieved))

        return lambda achieved, desired: tf.ensure_shape(
            tf.numpy_function(compute, [achieved, desired], dtype, stateful=False),
            achieved.shape[:1],
        )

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
