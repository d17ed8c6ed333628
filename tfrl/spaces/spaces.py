"""An agent's spaces, and its raw observations as named tensors."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import Space
from gymnasium.spaces import Dict

from tfrl.errors import InputError
from tfrl.spaces.actions import ActionCodec
from tfrl.spaces.codec import space_from_config, space_to_config
from tfrl.spaces.comparison import holds, same_actions
from tfrl.spaces.leaves import MASK, KeyPath, Nested, assemble, input_name, leaves, pick
from tfrl.spaces.masks import mask_spans, require_sorted_keys
from tfrl.spaces.sequences import ITEM_MASK, ITEMS, PaddedSequence, sequences_in

# Raw observations, and the action mask if there is one, under the SavedModel's input names.
Observation = dict[str, Any]


@dataclass(frozen=True)
class Spaces:
    """What an agent sees and does. `masked` says that an action mask comes with observations.

    `columns` names the parts of observations and actions, where a log's header did.
    `mask_observed` says that the mask is not given apart, but is the observation's key of its name.
    `critic_only` names the keys of a Dict observation that the policy does without.
    """

    observation: Space
    action: Space
    masked: bool = False
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    mask_observed: bool = False
    critic_only: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        paths = list(leaves(self.observation, sort_keys=True))
        if len(self.leaves) < len(paths):
            raise InputError(f"Two observation keys give the same input name, among {paths}.")
        if not paths:
            raise InputError("The observation space is empty.")
        if self.masked and not self.actions.choices:
            raise InputError(f"Only discrete actions can be masked, and not {self.action}.")

    @functools.cached_property
    def actions(self) -> ActionCodec:
        return ActionCodec(self.action)

    @functools.cached_property
    def leaves(self) -> dict[str, Any]:
        return self.flatten(self.observation)

    @functools.cached_property
    def _paths(self) -> dict[str, KeyPath]:
        # Sorted, so that weights do not depend on the order in which a Dict was written.
        return {input_name(path): path for path in leaves(self.observation, sort_keys=True)}

    @functools.cached_property
    def sets(self) -> dict[str, dict[str, Any]]:
        """For each Sequence, by the name of its mask: the leaves of one item, by their names."""
        return {
            input_name((*path, ITEM_MASK)): {
                input_name((*path, ITEMS, *at)): leaf
                for at, leaf in leaves(sequence.item, sort_keys=True).items()
            }
            for path, sequence in sequences_in(self.observation).items()
        }

    @functools.cached_property
    def single_leaves(self) -> dict[str, Any]:
        """`leaves`, with one item in the place of a Sequence's slots."""
        items = {name: leaf for parts in self.sets.values() for name, leaf in parts.items()}
        return self.leaves | items

    @property
    def max_items(self) -> int | None:
        return next((each.max_items for each in sequences_in(self.observation).values()), None)

    @functools.cached_property
    def acting(self) -> Self:
        """What the policy reads."""
        return self.without(self.critic_only)

    def without(self, keys: Collection[str]) -> Self:
        """These spaces, less any of `keys` that a Dict observation has."""
        if not any(key in self._by_key for key in keys):
            return self
        kept = [pair for name, pair in self._by_key.items() if name not in keys]
        return replace(self, observation=Dict(kept))

    def with_critic_only(self, keys: Sequence[str]) -> Self:
        if unknown := [key for key in keys if key not in self._by_key]:
            raise InputError(
                f"`critic_only` takes keys of a Dict observation, and {unknown[0]!r} is none of "
                f"{list(self._by_key) or self.observation}."
            )
        if keys and set(keys) == self._by_key.keys():
            raise InputError("`critic_only` names every key, and leaves the actor nothing to see.")
        if MASK in keys and self.mask_leaves:
            raise InputError(f"`critic_only` cannot name {MASK!r}, which the actor must obey.")
        return replace(self, critic_only=tuple(keys))

    @property
    def _by_key(self) -> dict[str, tuple[Any, Space]]:
        """The keys and the parts of a Dict observation, by each key as a flag would give it."""
        space = self.observation
        if not isinstance(space, Dict) or isinstance(space, PaddedSequence):
            return {}
        return {str(key): (key, part) for key, part in space.items()}

    @functools.cached_property
    def mask_leaves(self) -> list[str]:
        """The leaves under the observation's key for a mask, if actions have choices."""
        paths = [path for path in leaves(self.observation) if path[:1] == (MASK,)]
        return list(map(input_name, paths)) if paths and self.actions.choices else []

    @functools.cached_property
    def _mask_sources(self) -> list[tuple[list[str], int]]:
        """For each stretch of the mask, the leaves that fill it, if any do, and its width."""
        paths = [path[1:] for path in leaves(self.observation) if path[:1] == (MASK,)]
        named = dict(zip(self.mask_leaves, paths, strict=True))
        sources = [
            ([k for k, path in named.items() if path[: len(at)] == at], span.stop - span.start)
            for at, span in mask_spans(self.action).items()
        ]
        if sum(len(names) for names, _ in sources) == len(named):
            return sources
        if isinstance(keyed := self._by_key[MASK][1], Dict):
            raise InputError(
                f'observation["{MASK}"] has the keys {list(keyed)}, which are not those of the '
                f"choices in {self.action}. If it is no mask, give the key another name."
            )
        require_sorted_keys(self.action, f'observation["{MASK}"]')
        return [(self.mask_leaves, self.actions.mask_width)]

    def _mask_frames(self, names: list[str], width: int) -> int:
        """How many masks these leaves hold, which is more than one in a stack of frames."""
        shapes = [self.leaves[name].shape for name in names]
        size = sum(map(math.prod, shapes))
        if size != width and any(len(each) < 2 or each[0] * width != size for each in shapes):
            raise InputError(
                f'observation["{MASK}"] has {size} values, but a mask for {self.action} has '
                f"{width}. If it is no mask, give the key another name."
            )
        return size // width

    @functools.cached_property
    def given(self) -> Self:
        """What a client has to give and a replay has to keep, which an observed mask is not."""
        return replace(self, masked=False, mask_observed=False) if self.mask_observed else self

    def obeying_observed_mask(self) -> Self:
        """These spaces, with the observation's key as their mask if they have no other."""
        if self.masked or not self.mask_leaves:
            return self
        for names, width in self._mask_sources:
            self._mask_frames(names, width)  # It raises if their sizes do not fit.
        return replace(self, masked=True, mask_observed=True)

    def with_mask(self, seen: Mapping[str, Any], xp: Any = tf) -> Observation:
        """`seen`, with any observed mask read from its key. `xp` is TensorFlow or NumPy."""
        if not self.mask_observed:
            return dict(seen)
        parts: list[Any] = []
        gaps = []
        for names, width in self._mask_sources:
            frames = self._mask_frames(names, width)
            if not names:
                gaps.append((len(parts), width))
            for name in names:
                shape, values = self.leaves[name].shape, seen[name]
                values = tf.cast(values, tf.float32) if xp is tf else np.asarray(values)
                parts.append(xp.reshape(values, [-1, frames, math.prod(shape) // frames])[:, -1])
        # A part of the action that has no mask allows every choice.
        ones = 0 * parts[0][:, :1] + 1 if gaps else None
        for place, width in reversed(gaps):
            parts.insert(place, xp.tile(ones, [1, width]))
        mask = xp.concat(parts, 1) > 0
        # A rollout or a batch of sequences has two leading axes.
        if len(leading := values.shape[: len(values.shape) - len(shape)]) > 1:
            mask = xp.reshape(mask, [*leading, self.actions.mask_width])
        return {**seen, MASK: mask}

    def with_final_mask(self, reached: Mapping[str, Any]) -> Observation:
        """As `with_mask`. A finished game may allow nothing, but a maximum needs an action."""
        reached = self.with_mask(reached)
        if self.mask_observed:
            reached[MASK] |= self.allows_nothing(reached[MASK])[..., None]
        return reached

    def allows_nothing(self, mask: tf.Tensor) -> tf.Tensor:
        parts = tf.split(mask, list(self.actions.choices), axis=-1)
        return ~tf.reduce_all([tf.reduce_any(part, axis=-1) for part in parts], axis=0)

    def flatten(self, observation: Nested) -> Observation:
        """Name the leaves of an observation, or of a batch of them."""
        return {name: pick(observation, path) for name, path in self._paths.items()}

    def unflatten(self, named: Observation) -> Nested:
        arrays = (named[input_name(path)] for path in leaves(self.observation))
        return assemble(self.observation, arrays)

    def specs(self, rows: int | None = None) -> dict[str, tf.TensorSpec]:
        specs = {
            name: tf.TensorSpec([rows, *space.shape], space.dtype, name)
            for name, space in self.leaves.items()
        }
        if self.masked:
            specs[MASK] = tf.TensorSpec([rows, self.actions.mask_width], tf.bool, MASK)
        return specs

    def check_same(self, other: Self, wider_actions: bool = False) -> None:
        """Raise unless an agent with these spaces can learn and act in `other`.

        With `wider_actions`, it is enough that `other` takes every action of these.
        """
        if self.leaves.keys() != other.leaves.keys() or not all(
            holds(leaf, other.leaves[name]) for name, leaf in self.leaves.items()
        ):
            raise InputError(
                f"The agent observes {self.observation}, not {other.observation}. Check "
                "that the environment, `wrappers`, `frame_stack` and `max_items` are those that it "
                "was trained with."
            )
        ours, theirs = self.actions.leaves, other.actions.leaves
        if ours.keys() != theirs.keys() or not all(
            same_actions(leaf, theirs[name], wider_actions) for name, leaf in ours.items()
        ):
            raise InputError(f"The agent acts in {self.action}, not {other.action}.")
        if self.given.masked and not other.masked:
            raise InputError(f'The agent needs info["{MASK}"], which is not given here.')

    def get_config(self) -> dict[str, Any]:
        return {
            "observation": space_to_config(self.observation),
            "action": space_to_config(self.action),
            "masked": self.masked,
            **({"mask_observed": True} if self.mask_observed else {}),
            **({"critic_only": list(self.critic_only)} if self.critic_only else {}),
            **({"columns": dict(self.columns)} if self.columns else {}),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        observation, action = (space_from_config(config[key]) for key in ("observation", "action"))
        columns, observed = config.get("columns", {}), config.get("mask_observed", False)
        critic_only = tuple(config.get("critic_only", ()))
        return cls(observation, action, config["masked"], columns, observed, critic_only)
