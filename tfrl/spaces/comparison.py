"""Whether a policy that learned in one space means the same in another, leaf by leaf."""

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from tfrl.spaces.leaves import LARGEST_BOUND, LeafSpace, is_image

# A range that is this many times as wide as another is taken to be in other units.
_MOST_STRETCH = 50


def same_units(ours: Box, theirs: Box) -> bool:
    """False for pixels beside other numbers, and for finite ranges as unlike as 0-1 and 0-255.

    Bounds may differ by less, as those of one task do with its arguments.
    """
    if ours.shape != theirs.shape or is_image(ours) != is_image(theirs):
        return False
    ranges = np.array([[ours.low, ours.high], [theirs.low, theirs.high]], np.float64)
    is_bounded = (np.abs(ranges) < LARGEST_BOUND).all(axis=(0, 1))
    low, high = ranges[:, 0, is_bounded], ranges[:, 1, is_bounded]
    narrow, wide = np.sort(high - low, axis=0)
    is_unlike = (narrow > 0) & (wide > _MOST_STRETCH * narrow)
    return not (is_unlike | (low.max(axis=0) > high.min(axis=0) + wide)).any()


def holds(ours: LeafSpace, theirs: LeafSpace) -> bool:
    """Whether every observation in `theirs` reaches a network for `ours` unchanged."""
    if not (isinstance(ours, Box) and isinstance(theirs, Box)):
        return ours == theirs
    mine, other = np.dtype(ours.dtype), np.dtype(theirs.dtype)
    is_exact = mine.kind == "f" or np.can_cast(other, mine)
    if not is_exact and other.kind != "f":
        is_exact = bool((theirs.low >= ours.low).all() and (theirs.high <= ours.high).all())
    return is_exact and same_units(ours, theirs)


def same_actions(ours: Space, theirs: Space, or_wider: bool) -> bool:
    if not (isinstance(ours, Box) and isinstance(theirs, Box)):
        return ours == theirs
    if ours.shape != theirs.shape or np.dtype(ours.dtype).kind != np.dtype(theirs.dtype).kind:
        return False
    low, high = theirs.low.astype(np.float64), theirs.high.astype(np.float64)
    outside = np.array([low - ours.low, ours.high - high])
    return bool(((outside if or_wider else abs(outside)) <= 1e-5 * (high - low)).all())
