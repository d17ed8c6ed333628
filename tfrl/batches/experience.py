"""What an agent does, and the three kinds of batch that it can learn from."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfrl.errors import InputError
from tfrl.runtime.memory import available_memory
from tfrl.spaces.leaves import Nested
from tfrl.spaces.spaces import MASK, Observation, Spaces

# A `Dataset`'s fields, which are also the keys of a `tf.data` element.
LOGGED_FIELDS = ("observations", "actions", "rewards", "next_observations", "terminated")
MASK_FIELDS = ("action_masks", "next_action_masks")

# Further tensors by name, with one row for each step.
Extras = Mapping[str, tf.Tensor]
_NO_EXTRAS: Extras = {}
# An extra that is 1 where exploring left the policy's own action. A replay ends its sums of rewards
# before such a step, since what follows it is not what the policy would have earned.
DETOUR = "detour"


class Decision(NamedTuple):
    """A batch of actions in the policy's units, with what else the policy can say.

    Attributes:
        action: [B, size]: int64 choices counted from zero, or floats with the bounds at -1 and 1.
        state: What the next decision in the same episode is given, if the policy has memory.
        probabilities: Of each choice, for the export's output of that name.
        extras: Tensors of B rows that training stores with the step, such as a log-probability.
    """

    action: tf.Tensor
    state: tf.Tensor | None = None
    probabilities: tf.Tensor | None = None
    extras: Extras = _NO_EXTRAS


class Experience(NamedTuple):
    """Steps in the order that they were taken. A rollout's leading axes are [T, N].

    Observations and rewards are raw, and actions are in the policy's units.
    """

    observation: Observation
    action: tf.Tensor
    reward: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    # The true successor, even where the episode ended.
    next_observation: Observation
    # False for padding, and for steps that an environment spent on a reset.
    valid: tf.Tensor
    extras: Extras = _NO_EXTRAS
    # The keys of the environment's info that the batch spec names. Zero where a step gave none.
    info: Extras = _NO_EXTRAS

    @property
    def ended(self) -> tf.Tensor:
        return self.terminated | self.truncated


class EpisodeTotals(NamedTuple):
    """Sums from each episode's start, which may lie in an earlier rollout, to each step, [T, N].

    Attributes:
        ended: Where an episode ended, so that the sums are its totals.
        reward: Raw and undiscounted.
        info: For each key that the batch spec names.
        extras: What `explore` recorded at each step. These are no sums.
    """

    ended: tf.Tensor
    reward: tf.Tensor
    length: tf.Tensor
    info: dict[str, tf.Tensor]
    extras: Extras = _NO_EXTRAS


class Lookahead(NamedTuple):
    """The same three fields of `Transitions`, over another number of steps."""

    reward: tf.Tensor
    discount: tf.Tensor
    next_observation: Observation


class Transitions(NamedTuple):
    """Steps drawn at random, [B]. Each one's target is `reward + discount * V(next_observation)`.

    Attributes:
        reward: Raw, and summed with discounts where a row spans several steps.
        discount: gamma to the power of the steps spanned, or zero after a termination.
        weight: The row's weight in a loss. It corrects for priorities, and is zero on padding.
        index: Where the row is stored.
        info: The keys of the environment's info that the batch spec names, summed as `reward` is.
        lookaheads: Those that the batch spec names. A `tf.data.Dataset` gives none.
    """

    observation: Observation
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    next_observation: Observation
    weight: tf.Tensor
    index: tf.Tensor
    extras: Extras = _NO_EXTRAS
    info: Extras = _NO_EXTRAS
    lookaheads: tuple[Lookahead, ...] = ()


class Sequences(NamedTuple):
    """Stretches of single episodes, [B, T]. Padding and the steps of a burn-in weigh nothing."""

    steps: Transitions
    # [B, A]: the action before each sequence, or zeros at an episode's start.
    previous_action: tf.Tensor


def experience_specs(
    spaces: Spaces,
    rows: int,
    extras: Mapping[str, tf.TensorSpec] | None = None,
    info: Sequence[str] = (),
) -> Experience:
    """`extras` gives the specs of single rows."""
    seen, flag = spaces.specs(rows), tf.TensorSpec([rows], tf.bool)
    action = tf.TensorSpec([rows, spaces.actions.size], spaces.actions.dtype)
    recorded = {
        name: tf.TensorSpec([rows, *spec.shape], spec.dtype)
        for name, spec in (extras or {}).items()
    }
    number = tf.TensorSpec([rows])
    reported = dict.fromkeys(info, number)
    return Experience(seen, action, number, flag, flag, seen, flag, recorded, reported)


def bytes_of(specs: Nested) -> int:
    return sum(math.prod(spec.shape) * spec.dtype.size for spec in tf.nest.flatten(specs))


def require_memory(what: str, size: int, remedy: str) -> None:
    free = available_memory()
    if size > free:
        raise InputError(
            f"{what} needs {size / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB of memory is free. "
            f"{remedy}"
        )


def from_logged(spaces: Spaces, logged: Mapping[str, Nested]) -> Experience:
    """Logged steps, [B], from arrays keyed by `LOGGED_FIELDS`, and any masks and "truncated"."""

    def observation(field: str, masks: str) -> Observation:
        leaves = spaces.flatten(logged[field]).items()
        seen = {name: tf.cast(leaf, spaces.leaves[name].dtype) for name, leaf in leaves}
        return seen | {MASK: tf.cast(logged[masks], tf.bool)} if spaces.given.masked else seen

    terminated = tf.cast(logged["terminated"], tf.bool)
    return Experience(
        spaces.with_mask(observation("observations", "action_masks")),
        spaces.actions.from_env(logged["actions"]),
        tf.cast(logged["rewards"], tf.float32),
        terminated,
        tf.cast(logged.get("truncated", tf.zeros_like(terminated)), tf.bool),
        spaces.with_final_mask(observation("next_observations", "next_action_masks")),
        tf.ones_like(terminated),
    )
