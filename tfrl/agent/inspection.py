"""What an agent believes about raw observations, in the environment's own units."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from tfrl.agent.algorithm import Algorithm
from tfrl.errors import InputError
from tfrl.networks import backend
from tfrl.runtime import devices
from tfrl.spaces.leaves import bounds, shape_of
from tfrl.spaces.spaces import MASK, Observation

_BATCH_SIZE = 1024

# Checked observations, with the state and the action mask if the agent takes them.
_Inputs = Mapping[str, np.ndarray]


def value(agent: Algorithm, inputs: _Inputs) -> np.ndarray:
    unit = agent.scale_rewards.unit()
    return _in_batches(agent, inputs, lambda seen: unit * agent.estimate_value(seen, seen["state"]))


def q_values(agent: Algorithm, inputs: _Inputs, actions: ArrayLike | None) -> np.ndarray:
    """An action that the mask forbids is worth minus infinity."""
    codec, unit = agent.spaces.actions, agent.scale_rewards.unit()

    def estimate(seen: Observation, taken: tf.Tensor) -> tf.Tensor:
        values = unit * agent.estimate_q(seen, seen["state"], taken)
        return tf.where(_is_allowed(agent, seen, taken), values, -np.inf)

    if actions is not None:
        inputs = _with_actions(agent, inputs, actions)
        return _in_batches(agent, inputs, lambda seen: estimate(seen, seen["action"]))

    def every_choice(seen: Observation) -> tf.Tensor:
        first = tf.zeros([len(seen["state"]), codec.size], codec.dtype)
        values = [estimate(seen, first)]
        if len(codec.choices) != 1 or codec.amounts:
            raise InputError(f"q_values needs `actions`, since the agent acts in {codec.space}.")
        values += [estimate(seen, first + choice) for choice in range(1, codec.width)]
        return tf.stack(values, axis=1)

    return _in_batches(agent, inputs, every_choice)


def log_probability(agent: Algorithm, inputs: _Inputs, actions: ArrayLike) -> np.ndarray:
    def estimate(seen: Observation) -> tf.Tensor:
        policy = agent.distribution(seen, seen["state"])
        logs = agent.spaces.actions.log_probability(policy, seen["action"])
        return tf.where(_is_allowed(agent, seen, seen["action"]), logs, -np.inf)

    return _in_batches(agent, _with_actions(agent, inputs, actions), estimate)


def _is_allowed(agent: Algorithm, seen: Observation, actions: tf.Tensor) -> tf.Tensor | bool:
    return agent.spaces.actions.obeys(actions, seen[MASK]) if MASK in seen else True


def _with_actions(agent: Algorithm, inputs: _Inputs, actions: ArrayLike) -> _Inputs:
    codec, rows = agent.spaces.actions, len(next(iter(inputs.values())))
    try:
        parts = {name: np.asarray(part) for name, part in codec.flatten(actions).items()}
    except (LookupError, TypeError) as error:
        raise InputError(f"Expected `actions` in {codec.space}: {error!r}") from error
    for name, given in parts.items():
        leaf = codec.leaves[name]
        if given.shape != (shape := (rows, *shape_of(leaf))) or given.dtype.kind not in "biuf":
            raise InputError(
                f"Expected `actions` to be numbers of shape {shape}, got {given.shape}."
            )
        low, high = bounds(leaf)
        slack = 1e-6 * (high - low) if isinstance(leaf, Box) else 0
        inside = (given >= low - slack) & (given <= high + slack)
        if not (inside := inside & (isinstance(leaf, Box) | (given % 1 == 0))).all():
            raise InputError(f"`actions` holds {given[~inside][0]}, which is outside {leaf}.")
    return {**inputs, "action": codec.from_env(codec.unflatten(parts)).numpy()}


def _in_batches(
    agent: Algorithm, inputs: _Inputs, estimate: Callable[[Observation], tf.Tensor]
) -> np.ndarray:
    rows = len(next(iter(inputs.values())))
    inputs = {"state": np.zeros((rows, 0), np.float32), **agent.spaces.with_mask(inputs, np)}
    with devices.full_precision(), backend.portable(agent):
        parts = [
            estimate({k: tf.constant(v[first : first + _BATCH_SIZE]) for k, v in inputs.items()})
            for first in range(0, max(rows, 1), _BATCH_SIZE)
        ]
    return np.concatenate(parts)
