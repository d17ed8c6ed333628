"""The leaves of Dict and Tuple spaces: walking them and their values, and what each one holds."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple

from tfrl.errors import InputError

MASK = "action_mask"
# Some libraries write "unbounded" as the largest float.
LARGEST_BOUND = 1e30

LeafSpace = Box | Discrete | MultiDiscrete | MultiBinary
# The Dict keys and Tuple indices that lead to a leaf.
KeyPath = tuple[str | int, ...]
# An array, or dicts and tuples of arrays. Only the space says which, so no checker can.
Nested: TypeAlias = Any


def leaves(
    space: Space, *, sort_keys: bool = False, within: KeyPath = (), role: str = "observation"
) -> dict[KeyPath, LeafSpace]:
    """The leaves of `space` by path, in its own order or with each Dict's keys sorted."""
    parts: Iterable[tuple[str | int, Space]]
    if isinstance(space, LeafSpace):
        return {within: space}
    if isinstance(space, Dict):
        keys = sorted(space.spaces, key=str) if sort_keys else list(space.spaces)
        parts = [(key, space[key]) for key in keys]
    elif isinstance(space, Tuple):
        parts = enumerate(space.spaces)
    elif isinstance(space, Sequence) and role == "observation":
        raise InputError(
            f"The {written(within)} is a Sequence, so it needs `max_items`, the most items that it "
            "can hold. In Python, give tfrl.EnvConfig(env, max_items=...)."
        )
    else:
        raise InputError(
            f"{role.capitalize()}s must be Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or "
            f"Tuple of these, not {type(space).__name__}. "
            + _remedy(space, within if role == "observation" else ())
        )
    return {
        path: leaf
        for key, part in parts
        for path, leaf in leaves(
            part, sort_keys=sort_keys, within=(*within, key), role=role
        ).items()
    }


def _remedy(space: Space, path: KeyPath) -> str:
    if not path:
        return "Encode it as numbers with one of your own `wrappers`."
    wrapper = "FilterObservation(filter_keys=[...])"
    if type(space).__module__.startswith("minigrid."):
        wrapper = "minigrid.wrappers.ImgObsWrapper"
    return f'Leave {written(path)} out with `wrappers="{wrapper}"`, or encode it as numbers.'


def written(path: KeyPath) -> str:
    """A leaf as a user would reach it: observation['arm'][0]."""
    return "observation" + "".join(f"[{key!r}]" for key in path)


def input_name(path: KeyPath, role: str = "observation") -> str:
    """A leaf's name among the SavedModel's inputs, or for an action among its outputs."""
    return re.sub(r"\W", "_", "_".join(map(str, (role, *path))), flags=re.ASCII)


def choices_of(space: Space) -> tuple[int, ...]:
    """How many choices each part of a discrete space has. Any other space has no such part."""
    if isinstance(space, Dict | Tuple):
        parts = leaves(space, sort_keys=True, role="action").values()
        return tuple(count for part in parts for count in choices_of(part))
    if isinstance(space, Discrete):
        return (int(space.n),)
    if isinstance(space, MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    return (2,) * math.prod(space.shape) if isinstance(space, MultiBinary) else ()


def pick(value: Nested, path: KeyPath) -> np.ndarray:
    for key in path:
        value = value[key]
    return value


def assemble(space: Space, arrays: Iterable[np.ndarray]) -> Nested:
    """Nest one array a leaf, given in the space's own order, as `space` is nested."""
    remaining = iter(arrays)
    if isinstance(space, Dict):
        return {key: assemble(part, remaining) for key, part in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(assemble(part, remaining) for part in space.spaces)
    return next(remaining)


def with_leaf(space: Space, path: KeyPath, leaf: Space) -> Space:
    """`space`, with `leaf` in the place of the one at `path`."""

    def within(key: str | int, part: Space) -> Space:
        return with_leaf(part, path[1:], leaf) if key == path[0] else part

    if isinstance(space, Dict):
        return Dict([(key, within(key, part)) for key, part in space.spaces.items()])
    if isinstance(space, Tuple):
        return Tuple([within(index, part) for index, part in enumerate(space.spaces)])
    return leaf


def map_leaves(function: Callable[..., np.ndarray], space: Space, *values: Nested) -> Nested:
    return assemble(
        space, (function(*(pick(value, path) for value in values)) for path in leaves(space))
    )


def shape_of(leaf: LeafSpace) -> tuple[int, ...]:
    """Gymnasium types a Discrete's shape as optional, though it is always ()."""
    return leaf.shape or ()


def flat_size(space: Space) -> int:
    """How many numbers one value of `space` holds."""
    return sum(math.prod(shape_of(leaf)) for leaf in leaves(space).values())


def bounds(leaf: LeafSpace) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each element, both included."""
    if isinstance(leaf, Box):
        return leaf.low, leaf.high
    if isinstance(leaf, MultiBinary):
        return np.zeros(leaf.shape, int), np.ones(leaf.shape, int)
    count = leaf.n if isinstance(leaf, Discrete) else leaf.nvec
    return np.asarray(leaf.start), np.asarray(leaf.start + (count - 1))


def is_image(space: Space) -> bool:
    return (
        isinstance(space, Box)
        and space.dtype == np.uint8
        and 2 <= len(space.shape) <= 4
        and space.high.max() == 255
    )


def looks_like_image(space: Space) -> bool:
    """Whether a Box has the height and width of an image, whatever its values."""
    return (
        isinstance(space, Box)
        and sum(length >= 8 for length in space.shape) >= 2
        and (len(space.shape) > 2 or min(space.shape) >= 24)
    )
