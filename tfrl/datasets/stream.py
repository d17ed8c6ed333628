"""A `tf.data.Dataset` of logged transitions, for data that does not fit in memory."""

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

    def observation_space(values: Any) -> Space:
        if isinstance(values, dict):
            return Dict({key: observation_space(part) for key, part in values.items()})
        if isinstance(values, tuple):
            return Tuple([observation_space(part) for part in values])
        if values.dtype == np.uint8:
            return Box(0, 255, values.shape[1:], np.uint8)
        return Box(-np.inf, np.inf, values.shape[1:], np.float32)

    actions = batch["actions"]
    low, high = actions.min(axis=0), actions.max(axis=0)
    action_space: Space
    masks = batch.get("action_masks")
    if actions.ndim == 1 and masks is not None:
        action_space = Discrete(masks.shape[1])
    elif actions.ndim == 1 and np.issubdtype(actions.dtype, np.integer):
        action_space = Discrete(high - low + 1, start=low)
    else:
        action_space = Box(np.array(low, np.float32), np.array(high, np.float32), low.shape)
    return Spaces(observation_space(batch["observations"]), action_space, masks is not None)
