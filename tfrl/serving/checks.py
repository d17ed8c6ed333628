"""The inputs that a policy refuses. A server checks nothing, so an export's graph has to."""

import itertools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from gymnasium import Space
from gymnasium.spaces import Box

from tfrl.errors import InputError
from tfrl.spaces.labels import LabelledDiscrete
from tfrl.spaces.leaves import bounds
from tfrl.spaces.readings import Readings, has_gaps
from tfrl.spaces.spaces import MASK, Spaces

Tensors = dict[str, tf.Tensor]

# TensorFlow Serving's REST API cannot write these, and the wider dtype holds each of their values.
_WRITTEN_AS = {tf.float16: tf.float32, tf.uint16: tf.int32}
_WIDEST_CHECKED_ONE_BY_ONE = 7


def check_values(
    spaces: Spaces, inputs: Mapping[str, np.ndarray], of_records: bool = False
) -> None:
    """What `checked_inputs` asks of the values, for arrays that already have the right shapes."""
    for name, values in inputs.items():
        if _takes_nan(spaces.leaves.get(name), of_records) and values.dtype.kind == "f":
            values = values[~np.isnan(values)]
        if values.dtype.kind not in "biuf":
            raise InputError(f"Expected {name} to hold numbers, got {values.dtype}.")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise InputError(f"{name} must be finite, but holds {values[~np.isfinite(values)][0]}.")
    for name, leaf in spaces.leaves.items():
        values = inputs[name]
        if of_records and isinstance(leaf, LabelledDiscrete):
            continue
        if not isinstance(leaf, Box):
            low, high = bounds(leaf)
            if (wrong := (values < low) | (values > high) | (values % 1 != 0)).any():
                raise InputError(f"{name} holds {values[wrong][0]}, which is outside {leaf}.")
        elif values.dtype != leaf.dtype and leaf.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                wrong = values.astype(leaf.dtype) != values
            if wrong.any():
                raise InputError(f"{name} holds {values[wrong][0]}, which is no {leaf.dtype}.")
    if spaces.masked:
        starts = np.cumsum([0, *spaces.actions.choices[:-1]])
        if not (allows := np.logical_or.reduceat(inputs[MASK] != 0, starts, axis=1)).all():
            raise InputError(f"{MASK} allows no action in row {allows.all(axis=1).argmin()}.")


def checked_inputs(
    spaces: Spaces, specs: Mapping[str, tf.TensorSpec], inputs: Tensors, of_records: bool = False
) -> Tensors:
    """The same tensors, once they have passed. A call with others fails as an invalid argument.

    Those that were made `of_records` may hold unknown labels, and gaps in any reading.
    """
    inputs = {
        name: tf.ensure_shape(inputs[name], spec.shape, name=f"check_shape_of_{name}")
        for name, spec in specs.items()
    }
    first, *others = inputs
    rows = _rows(inputs[first]) if others else None
    same_rows = [
        require(tf.equal(_rows(inputs[name]), rows), f"{name} needs as many rows as {first}")
        for name in others
    ]
    for name, leaf in spaces.leaves.items():
        if not isinstance(leaf, Box) and not (of_records and isinstance(leaf, LabelledDiscrete)):
            low, high = (bound.astype(np.int64) for bound in bounds(leaf))
            choices = tf.cast(inputs[name], tf.int64)
            inside = tf.equal(tf.minimum(tf.maximum(choices, low), high), choices)
            require(tf.reduce_all(inside), f"{name} holds a choice outside {leaf}")
    if spaces.masked:
        inputs = spaces.with_mask(inputs)
        edges = np.cumsum([0, *spaces.actions.choices]).tolist()
        for first_choice, end in itertools.pairwise(edges):
            part = inputs[MASK][:, first_choice:end] if len(edges) > 2 else inputs[MASK]
            require(tf.reduce_all(tf.reduce_any(part, axis=1)), f"{MASK} allows no action")
    for name, values in inputs.items():
        if _takes_nan(spaces.leaves.get(name), of_records):
            values = tf.where(tf.math.is_nan(values), tf.zeros_like(values), values)
        _require_finite(values, f"{name} must be finite")
    # Without this order, a layer that joins two inputs could fail first, and name neither.
    with tf.control_dependencies(same_rows):
        return {name: tf.identity(values) for name, values in inputs.items()}


def checked_outputs(outputs: Tensors) -> Tensors:
    """In dtypes that a server can write. Finite inputs can still overflow inside the networks."""
    for name, values in outputs.items():
        # A state is checked when the client sends it back as an input.
        if name != "state":
            _require_finite(values, f"the {name} output is not finite for these inputs")
    return {name: tf.cast(v, _WRITTEN_AS.get(v.dtype, v.dtype)) for name, v in outputs.items()}


def _takes_nan(leaf: Space | None, of_records: bool) -> bool:
    return has_gaps(leaf) or (of_records and isinstance(leaf, Readings))


def _rows(values: tf.Tensor) -> tf.Tensor:
    width = values.shape[1:].num_elements()
    return tf.size(values) if width == 1 else tf.size(values) // width


def _require_finite(values: tf.Tensor, message: str) -> None:
    if not values.dtype.is_floating:
        return
    if (values.shape[1:].num_elements() or 0) > _WIDEST_CHECKED_ONE_BY_ONE:
        # A sum is several times faster. Scaled down, no sum of finite values overflows.
        values = tf.reduce_sum(
            tf.cast(values, _WRITTEN_AS.get(values.dtype, values.dtype)) * 2.0**-40
        )
    tf.debugging.check_numerics(values, message)


def require(condition: tf.Tensor, message: str) -> tf.Operation:
    # `tf.debugging.Assert` would add a branch.
    return tf.raw_ops.Assert(condition=condition, data=[message])
