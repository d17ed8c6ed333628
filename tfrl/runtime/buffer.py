"""Holding a tensor of any dtype in a variable that a GPU can reach."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import tensorflow as tf

_Part = TypeVar("_Part")

# TensorFlow keeps an int32 variable on the CPU, and cannot scatter into a bool one on a GPU.
_HELD_AS = {tf.int32: tf.int64, tf.bool: tf.uint8}


class Buffer:
    """A variable that is read and written in `dtype`, whatever dtype it is held in.

    `used_rows` gives the number of leading rows that have been written. A checkpoint saves those.
    """

    def __init__(self, initial: tf.Tensor, used_rows: Callable[[], int] | None = None) -> None:
        self.dtype, self.used_rows = tf.as_dtype(initial.dtype), used_rows
        self.variable = tf.Variable(self._held(initial), trainable=False)

    def read(self) -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(self.variable), self.dtype)

    def write(self, values: tf.Tensor) -> None:
        self.variable.assign(self._held(values))

    def gather(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self.variable, rows), self.dtype)

    def scatter(self, rows: tf.Tensor, values: tf.Tensor) -> None:
        """Write `values` [B, ...] to `rows` [B]."""
        self.variable.scatter_nd_update(rows[:, None], self._held(values))

    def _held(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(values, _HELD_AS.get(self.dtype, self.dtype))


def widened(dtype: tf.DType) -> tf.DType:
    """A dtype that holds `dtype`'s values, and that a GPU can gather, tile and stack in a loop."""
    if not dtype.is_integer or dtype == tf.int32:
        return dtype
    return tf.int32 if dtype.size < 4 else tf.int64


def within(folder: str, named: Mapping[str, _Part]) -> dict[str, _Part]:
    """Prefix each name with "folder/", as a checkpoint names the state of a nested object."""
    return {f"{folder}/{name}": part for name, part in named.items()}
