"""Observations and actions as plain matrices, in which rows can be compared."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from tfrl.spaces.labels import LabelledDiscrete
from tfrl.spaces.leaves import bounds, is_image
from tfrl.spaces.records import fields_of
from tfrl.spaces.spaces import Observation, Spaces

# Up to this many choices get a column each. More get a random code of a fixed size.
_MOST_ONE_HOT, _CODE_SIZE = 100, 24
_IMAGE_SIZE = 24
_IMAGES_AT_ONCE = 1024


def coded(choices: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """[rows, parts] as floats, in which two choices of a part lie about 1 apart."""
    parts = [np.empty((len(choices), 0))]
    for column, size in zip(choices.astype(np.int64).T, sizes, strict=True):
        if size <= _MOST_ONE_HOT:
            parts.append(np.eye(size)[column] / math.sqrt(2))
        else:
            frequencies = np.random.default_rng(0).uniform(1, 1000, _CODE_SIZE)
            parts.append(np.cos(np.outer(column + 1, frequencies)) / math.sqrt(_CODE_SIZE))
    return np.hstack(parts)


class StateFeatures:
    """Splits observations into *readings*, which are quantities, and categories.

    Attributes:
        names: Each reading's, as the log's header or the space gives it.
        sizes: Each category's count of labels.
    """

    def __init__(self, spaces: Spaces, logged: Observation) -> None:
        self._leaves = leaves = spaces.leaves
        self.images = [name for name, leaf in spaces.single_leaves.items() if is_image(leaf)]
        boxes = [name for name, leaf in leaves.items() if isinstance(leaf, Box)]
        self._boxes = [name for name in boxes if name not in (*self.images, *spaces.mask_leaves)]
        self._discrete = [name for name in leaves if name not in (*boxes, *spaces.mask_leaves)]
        # Rare labels are one category, as they are for the agent.
        labelled = {k: leaf for k, leaf in leaves.items() if isinstance(leaf, LabelledDiscrete)}
        self._inputs = {name: leaf.inputs() + 1 for name, leaf in labelled.items()}
        self.sizes = [size for name in self._discrete for size in self._sizes_of(name)]
        raw = _side_by_side(logged, [logged[name] for name in self._boxes])
        self._gaps = np.flatnonzero(np.isnan(raw).any(axis=0))
        self._fillers = np.ma.masked_invalid(raw).mean(axis=0).filled(0)
        self.sizes += [2] * len(self._gaps)
        self.names = _names(spaces, self._boxes)
        numbers = self._numbers(logged)
        self._means, spreads = numbers.mean(axis=0), numbers.std(axis=0)
        self._scales = np.where(spreads > 1e-13 * np.abs(self._means), spreads, 1.0)

    def __call__(self, seen: Observation) -> tuple[np.ndarray, np.ndarray]:
        """The standardised readings, followed by a summary of any images, and the categories."""
        raw = _side_by_side(seen, [seen[name] for name in self._boxes])
        parts = [
            self._inputs[k][seen[k]] if k in self._inputs else seen[k] - bounds(self._leaves[k])[0]
            for k in self._discrete
        ]
        choices = _side_by_side(seen, [*parts, np.isnan(raw[:, self._gaps])])
        return (self._numbers(seen) - self._means) / self._scales, coded(choices, self.sizes)

    def readings(self, seen: Observation) -> np.ndarray:
        """In their own units, and with the mean for any that is missing."""
        raw = _side_by_side(seen, [seen[name] for name in self._boxes])
        return np.where(np.isnan(raw), self._fillers, raw)

    def with_readings(self, seen: Observation, readings: np.ndarray) -> Observation:
        changed, start = dict(seen), 0
        for name in self._boxes:
            width = math.prod(self._leaves[name].shape)
            part = readings[:, start : start + width].reshape(seen[name].shape)
            changed[name] = np.where(np.isnan(seen[name]), np.nan, part)
            start += width
        return changed

    def _sizes_of(self, name: str) -> list[int]:
        if name in self._inputs:
            return [self._leaves[name].input_count + 1]
        low, high = bounds(self._leaves[name])
        return np.ravel(high - low + 1).tolist()

    def _numbers(self, seen: Observation) -> np.ndarray:
        return np.hstack([self.readings(seen), *(_projected(seen[name]) for name in self.images)])


def _side_by_side(seen: Observation, arrays: Sequence[np.ndarray]) -> np.ndarray:
    rows = len(next(iter(seen.values())))
    return np.hstack([np.empty((rows, 0)), *(array.reshape(rows, -1) for array in arrays)])


def _projected(images: np.ndarray) -> np.ndarray:
    pixels = images.reshape(len(images), -1)
    axes = np.random.default_rng(0).standard_normal((pixels.shape[1], _IMAGE_SIZE), np.float32)
    starts = range(0, len(pixels), _IMAGES_AT_ONCE)
    return np.concatenate([pixels[start : start + _IMAGES_AT_ONCE] @ axes for start in starts])


def _names(spaces: Spaces, boxes: Sequence[str]) -> list[str]:
    sizes = {name: math.prod(spaces.leaves[name].shape) for name in boxes}
    fields = fields_of(spaces.observation, spaces.columns.get("observations", ()), "observation")
    columns = {(field.leaf, field.place): field.column for field in fields}
    return [
        columns.get((name, index), name.removeprefix("observation_") + f"[{index}]" * (size > 1))
        for name, size in sizes.items()
        for index in range(size)
    ]
