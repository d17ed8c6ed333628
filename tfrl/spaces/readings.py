"""The space of a table's numeric columns."""

from collections.abc import Sequence

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

# float32 will do for a column if it rounds by less than this share of the column's deviation.
_MOST_ROUNDING = 1e-3


class Readings(Box):
    """An unbounded vector, in which NaN is a missing reading. It equals a plain Box.

    In float64 it is also standardised in float64, so that large values keep their differences.

    Attributes:
        gaps: The columns in which the log has missing values. A network gets a flag for each.
        answers: The columns that the log writes as yes and no.
    """

    def __init__(
        self,
        width: int,
        dtype: str = "float32",
        gaps: Sequence[int] = (),
        answers: Sequence[int] = (),
    ) -> None:
        super().__init__(-np.inf, np.inf, (width,), np.dtype(dtype).type)
        self.gaps, self.answers = list(gaps), list(answers)

    def with_gaps(self, columns: Sequence[int]) -> "Readings":
        gaps = dict.fromkeys([*self.gaps, *map(int, columns)])
        return Readings(self.shape[0], str(self.dtype), list(gaps), self.answers)


def has_gaps(space: Space | None) -> bool:
    return isinstance(space, Readings) and bool(space.gaps)


def needs_float64(values: np.ndarray) -> bool:
    """Whether any column of [rows, ...] is too large for float32, or too close together."""
    if values.dtype.itemsize < 4 or values.dtype == np.float32:
        return False
    known = np.ma.masked_invalid(values.reshape(len(values), -1).astype(np.float64, copy=False))
    size, spread = np.abs(known).max(axis=0), known.std(axis=0)
    limits = np.finfo(np.float32)
    # A variance is a square, and it must fit too. A spread at float64's own rounding is none.
    is_blurred = (size * limits.eps > _MOST_ROUNDING * spread) & (spread > 1e-13 * size)
    return bool(np.ma.filled((size > np.sqrt(limits.max)) | is_blurred, False).any())
