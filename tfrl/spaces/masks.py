"""Action masks: in an action's own structure, and as one row with a flag for each choice.

In that row the parts lie side by side, with a Dict's keys sorted, and amounts take no place.
"""

import math
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tfrl.errors import InputError
from tfrl.spaces.leaves import (
    MASK,
    KeyPath,
    LeafSpace,
    Nested,
    assemble,
    bounds,
    choices_of,
    leaves,
    pick,
)


def choice_leaves(space: Space, sort_keys: bool = True) -> dict[KeyPath, LeafSpace]:
    """The parts of an action that a mask covers."""
    by_path = leaves(space, sort_keys=sort_keys, role="action")
    return {path: leaf for path, leaf in by_path.items() if choices_of(leaf)}


def mask_spans(space: Space) -> dict[KeyPath, slice]:
    """Where each of those parts lies in the row."""
    spans, start = {}, 0
    for path, leaf in choice_leaves(space).items():
        spans[path] = slice(start, start := start + sum(choices_of(leaf)))
    return spans


def choice_places(space: Space, actions: Nested) -> np.ndarray:
    """[N, choices made]: where in the row each choice of N actions lies."""
    numbers = [
        np.reshape(part := pick(actions, path), (len(part), -1)).astype(np.int64)
        - np.ravel(bounds(leaf)[0])
        for path, leaf in choice_leaves(space).items()
    ]
    counts = choices_of(space)
    return np.hstack(numbers) + np.cumsum(counts) - counts


def require_sorted_keys(space: Space, name: str) -> None:
    """For a mask in one row, whose author may have meant the keys' own order or the sorted one."""
    if list(choice_leaves(space)) != list(choice_leaves(space, sort_keys=False)):
        raise InputError(
            f"{name} is one row, so nothing says which key of {space} comes first in it. Give a "
            "mask for each key, under that key."
        )


def flatten_mask(
    space: Space,
    given: Nested,
    batch: tuple[int, ...] = (),
    xp: ModuleType = np,
    is_sorted: bool = False,
    name: str = MASK,
) -> Any:
    """[*batch, choices], from a mask as `space.sample` takes it, or from one that is a row already.

    Args:
        given: A part that is None, or a key that is absent, allows every choice.
        xp: NumPy, which keeps the values for the caller to check, or TensorFlow.
        is_sorted: Whether a row is known to have a Dict's keys sorted.
    """
    width = sum(choices_of(space))
    if given is None:
        return xp.ones((*batch, width), bool)
    if not width:
        raise InputError(f"Amounts cannot be masked, so {name} must be None for {space}.")
    parts: list[tuple[str | int, Space, Nested]]
    if isinstance(given, Mapping):
        if not isinstance(space, Dict) or not given.keys() <= space.spaces.keys():
            raise InputError(f"{name} has the keys {list(given)}, which do not fit {space}.")
        parts = [(key, space[key], given.get(key)) for key in sorted(space.spaces, key=str)]
    elif isinstance(space, Tuple) and _has_parts(given, batch) and len(given) == len(space):
        parts = [(index, space[index], mask) for index, mask in enumerate(given)]
    else:
        if isinstance(space, Dict | Tuple) and not is_sorted:
            require_sorted_keys(space, name)
        return _as_row(space, _side_by_side(given, batch, xp, name), width, xp, name)
    rows = [
        flatten_mask(part, mask, batch, xp, is_sorted, f"{name}[{key!r}]")
        for key, part, mask in parts
    ]
    return xp.concat(rows, -1)


def _has_parts(given: Nested, batch: tuple[int, ...]) -> bool:
    def rank(value: Nested) -> float:
        if value is None or isinstance(value, Mapping):
            return math.inf
        if isinstance(value, tuple | list):
            return 1 + max(map(rank, value), default=0)
        return len(getattr(value, "shape", ()))

    return isinstance(given, tuple | list) and rank(given) > len(batch) + 1


def _side_by_side(given: Nested, batch: tuple[int, ...], xp: ModuleType, name: str) -> Any:
    if _has_parts(given, batch):
        return xp.concat([_side_by_side(part, batch, xp, name) for part in given], -1)
    if not tf.is_tensor(given) or xp is np:
        given = _numbers(given, name)
    if tuple(given.shape[: len(batch)]) != batch:
        raise InputError(f"Expected {name} to have {batch[0]} rows, got the shape {given.shape}.")
    return xp.reshape(given, (*batch, math.prod(given.shape[len(batch) :])))


def _numbers(given: Nested, name: str) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"Expected {name} to hold numbers, got {given!r:.60}.")
    return array


def _as_row(space: Space, values: Any, width: int, xp: ModuleType, name: str) -> Any:
    size = values.shape[-1]
    if isinstance(space, MultiBinary) and 2 * size == width and values.dtype != bool:
        # Gymnasium's own form: a bit must be 0, must be 1, or with 2 may be either.
        return xp.reshape(xp.stack([values != 1, values != 0], -1), (*values.shape[:-1], width))
    if size != width:
        raise InputError(f"Expected {width} values in {name}, got {size}.")
    return values if xp is np else tf.cast(values, tf.bool)


def sampling_mask(space: Space, row: np.ndarray) -> Nested:
    """One row, as `space.sample` takes it."""
    spans = mask_spans(space)

    def nested(counts: np.ndarray, parts: Iterator[np.ndarray]) -> Nested:
        return tuple(nested(each, parts) for each in counts) if counts.ndim else next(parts)

    def of_leaf(path: KeyPath, leaf: LeafSpace) -> Nested:
        if path not in spans:
            return None
        flags = row[spans[path]].astype(np.int8)
        if isinstance(leaf, MultiDiscrete):
            return nested(leaf.nvec, iter(np.split(flags, np.cumsum(leaf.nvec)[:-1])))
        if isinstance(leaf, Discrete):
            return flags
        zero, one = flags.reshape(-1, 2).T
        return (one * (1 + zero)).reshape(leaf.shape)

    return assemble(space, (of_leaf(*pair) for pair in leaves(space).items()))
