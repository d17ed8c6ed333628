"""A `tf.data.Dataset` of logged transitions, for data that does not fit in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from tfrl.batches.experience import LOGGED_FIELDS, MASK_FIELDS
from tfrl.errors import InputError
from tfrl.spaces.spaces import Spaces

# Spaces and statistics come from the start of a stream, which may be endless.
_PREVIEW_ROWS = 100_000
_PREVIEW_BYTES = 2**28


def rows_of(stream: tf.data.Dataset) -> tf.data.Dataset:
    """The stream as single transitions, whether or not it came in batches."""
    spec = stream.element_spec
    if not isinstance(spec, dict) or not spec.keys() >= set(LOGGED_FIELDS):
        found = list(spec) if isinstance(spec, dict) else type(spec).__name__
        raise InputError(f"Expected dicts with the keys {list(LOGGED_FIELDS)}, got {found}.")
    masks = [field for field in MASK_FIELDS if field in spec]
    if len(masks) == 1:
        raise InputError(f"Masks need both of the keys {list(MASK_FIELDS)}, not just {masks}.")
    if not all(isinstance(spec[field], tf.TensorSpec) for field in masks):
        raise InputError("A stream's mask is one tensor, with the parts' choices side by side.")
    stream = stream.map(lambda row: {field: row[field] for field in (*LOGGED_FIELDS, *masks)})
    return stream.unbatch() if spec["rewards"].shape.rank else stream


def preview(rows: tf.data.Dataset) -> dict[str, Any]:
    """The first transitions, as one batch of NumPy arrays."""
    first = next(rows.take(1).as_numpy_iterator(), None)
    if first is None:
        raise InputError("The dataset is empty.")
    row_bytes = sum(np.asarray(leaf).nbytes for leaf in tf.nest.flatten(first))
    count = int(np.clip(_PREVIEW_BYTES // row_bytes, 1, _PREVIEW_ROWS))
    batch = next(rows.batch(count).take(1).as_numpy_iterator())
    for field, values in batch.items():
        if not all(np.isfinite(leaf).all() for leaf in tf.nest.flatten(values)):
            raise InputError(f"The dataset's {field} hold a value that is not finite.")
    return batch


def infer_spaces(batch: dict[str, Any]) -> Spaces:
    """Whole-number dtypes [B] mean discrete actions. Otherwise the bounds are the data's range."""
    masks, parts = batch.get("action_masks"), tf.nest.flatten(batch["actions"])
    choices = [part for part in parts if part.ndim == 1 and part.dtype.kind in "iu"] or parts
    # A lone choice's mask also counts the actions that were never taken.
    counted = choices[0] if masks is not None and len(choices) == 1 else None

    def observed(values: np.ndarray) -> Space:
        if values.dtype == np.uint8:
            return Box(0, 255, values.shape[1:], np.uint8)
        return Box(-np.inf, np.inf, values.shape[1:], np.float32)

    def acted(values: np.ndarray) -> Space:
        low, high = values.min(axis=0), values.max(axis=0)
        if values.ndim == 1 and values is counted:
            return Discrete(batch["action_masks"].shape[1])
        if values.ndim == 1 and np.issubdtype(values.dtype, np.integer):
            return Discrete(high - low + 1, start=low)
        return Box(np.array(low, np.float32), np.array(high, np.float32), low.shape)

    seen, actions = _nested(observed, batch["observations"]), _nested(acted, batch["actions"])
    return Spaces(seen, actions, masks is not None)


def _nested(leaf_space: Callable[[np.ndarray], Space], values: Any) -> Space:
    if isinstance(values, dict):
        return Dict({key: _nested(leaf_space, part) for key, part in values.items()})
    if isinstance(values, tuple):
        return Tuple([_nested(leaf_space, part) for part in values])
    return leaf_space(values)
