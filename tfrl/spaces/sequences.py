"""Sequence observations, whose varying number of items is padded to fixed shapes."""

import numbers
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, MultiBinary, MultiDiscrete, Sequence, Tuple
from gymnasium.vector.utils import batch_space

from tfrl.errors import InputError
from tfrl.spaces.leaves import (
    KeyPath,
    LeafSpace,
    Nested,
    assemble,
    bounds,
    leaves,
    map_leaves,
    pick,
    shape_of,
    written,
)

ITEMS, ITEM_MASK = "items", "mask"
MOST_ITEMS = 10_000


class PaddedSequence(Dict):
    """A Sequence as a Dict: `max_items` slots of "items", and a "mask" that is 1 for those in use.

    Replays, logs and exports see only the Dict. `stack` is the Sequence's own.
    """

    item: Space
    max_items: int
    stack: bool

    def __init__(self, item: Space, max_items: int, stack: bool = False) -> None:
        if not isinstance(max_items, numbers.Integral) or not 1 <= max_items <= MOST_ITEMS:
            raise InputError(f"`max_items` must be from 1 to {MOST_ITEMS:,}, not {max_items!r}.")
        if sequences_in(padded(item, 1)):
            raise InputError(f"The items of a Sequence cannot hold a Sequence, as {item} does.")
        self.item, self.max_items, self.stack = item, int(max_items), stack
        self._leaves: dict[KeyPath, LeafSpace] = leaves(item)
        if not self._leaves:
            raise InputError("The items of a Sequence are empty. Observe their number instead.")
        blanks = map(_blank, self._leaves.values())
        self._blanks: list[np.ndarray] = [np.stack([blank] * max_items) for blank in blanks]
        super().__init__({ITEMS: repeated(item, max_items), ITEM_MASK: MultiBinary(self.max_items)})

    def __repr__(self) -> str:
        return f"Sequence({self.item}, max_items={self.max_items})"

    def pad(self, value: Nested, path: KeyPath) -> Nested:
        """One value of the Sequence at `path`. The dtypes widen, so later checks see every loss."""
        if _is_padded(value):
            return value
        by_part = isinstance(value, Mapping) or (self.stack and isinstance(self.item, Tuple))
        try:
            columns = [
                np.asarray(pick(value, at) if by_part or not at else [pick(x, at) for x in value])
                for at in self._leaves
            ]
            count = len(columns[0])
        except (LookupError, TypeError, ValueError) as error:
            raise self._refusal(path, repr(error)) from error
        if count > self.max_items:
            raise InputError(
                f"The {written(path)} holds {count} items, and `max_items` is {self.max_items}."
            )
        filled = []
        for column, blank in zip(columns, self._blanks, strict=True):
            fits = column.shape == (count, *blank.shape[1:]) and column.dtype.kind in "biuf"
            if not fits and (count or column.size):
                raise self._refusal(path, f"got {column.dtype} of shape {column.shape}")
            filled.append(np.concatenate([column, blank[count:]]) if count else blank.copy())
        in_use = (np.arange(self.max_items) < count).astype(np.int8)
        return {ITEMS: assemble(self.item, filled), ITEM_MASK: in_use}

    def pad_batch(self, values: Nested, path: KeyPath) -> Nested:
        if _is_padded(values):
            return values
        if not isinstance(values, Iterable):
            raise self._refusal(path, f"a batch is a list of those, and not {values!r}")
        rows = [self.pad(value, path) for value in values]
        # A blank row goes first, so that an empty batch has its shapes too.
        blank = {ITEMS: assemble(self.item, self._blanks), ITEM_MASK: np.zeros(self.max_items, "b")}
        return map_leaves(lambda *each: np.stack(each)[1:], self, blank, *rows)

    def _refusal(self, path: KeyPath, cause: str) -> InputError:
        return InputError(f"Expected the {written(path)} to list items of {self.item}: {cause}.")


def _is_padded(value: Nested) -> bool:
    return isinstance(value, Mapping) and value.keys() == {ITEMS, ITEM_MASK}


def _blank(leaf: LeafSpace) -> np.ndarray:
    """The value of the space that is nearest to zero."""
    return np.clip(np.zeros(shape_of(leaf), leaf.dtype), *bounds(leaf)).astype(leaf.dtype)


def repeated(space: Space, count: int) -> Space:
    """`space` with a first axis of this length on every leaf."""
    if isinstance(space, Dict):
        return Dict([(key, repeated(part, count)) for key, part in space.items()])
    if isinstance(space, Tuple):
        return Tuple([repeated(part, count) for part in space])
    # `batch_space` would make Boxes of these two, and choices would pass for amounts.
    if isinstance(space, MultiDiscrete):
        counts, starts = (np.stack([each] * count) for each in (space.nvec, space.start))
        return MultiDiscrete(counts, space.nvec.dtype.type, start=starts)
    if isinstance(space, MultiBinary):
        return MultiBinary([count, *space.shape])
    return batch_space(space, count)


def padded(space: Space, max_items: int) -> Space:
    """`space` with a `PaddedSequence` for each of its Sequences."""
    if isinstance(space, Sequence):
        return PaddedSequence(space.feature_space, max_items, space.stack)
    if isinstance(space, Dict) and not isinstance(space, PaddedSequence):
        return Dict([(key, padded(part, max_items)) for key, part in space.items()])
    return Tuple([padded(part, max_items) for part in space]) if isinstance(space, Tuple) else space


def sequences_in(space: Space, within: KeyPath = ()) -> dict[KeyPath, PaddedSequence]:
    if isinstance(space, PaddedSequence):
        return {within: space}
    parts: Iterable[tuple[str | int, Space]] = ()
    if isinstance(space, Dict | Tuple):
        parts = space.items() if isinstance(space, Dict) else enumerate(space)
    return {at: s for key, part in parts for at, s in sequences_in(part, (*within, key)).items()}


def pad(space: Space, observation: Nested) -> Nested:
    """An observation in the padded `space`, from one that is padded or as the environment gave it.

    Any other misfit is passed on, for the reader of the result to report.
    """
    return _map_sequences(PaddedSequence.pad, space, observation, ())


def pad_batch(space: Space, observations: Nested) -> Nested:
    """As `pad`. A batch holds a list with a value for each row in the place of a Sequence."""
    return _map_sequences(PaddedSequence.pad_batch, space, observations, ())


def _map_sequences(
    function: Callable[[PaddedSequence, Nested, KeyPath], Nested],
    space: Space | None,
    value: Nested,
    path: KeyPath,
) -> Nested:
    if isinstance(space, PaddedSequence):
        return function(space, value, path)
    if isinstance(space, Dict) and isinstance(value, Mapping):
        return {
            key: _map_sequences(function, space.spaces.get(key), part, (*path, key))
            for key, part in value.items()
        }
    if isinstance(space, Tuple) and isinstance(value, tuple | list):
        pairs = enumerate(zip(space, value, strict=False))
        return tuple(_map_sequences(function, *pair, (*path, index)) for index, pair in pairs)
    return value
