"""Control flow that runs the same eagerly, in a graph and under XLA."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import tensorflow as tf

from tfrl.ops import noise
from tfrl.runtime.buffer import widened

# A tensor, or tuples and dicts of tensors.
Nest = TypeVar("Nest")

_FUSING = contextvars.ContextVar("fusing", default=False)


@contextlib.contextmanager
def fusing() -> Iterator[None]:
    """In a graph traced inside this block, each `fused` step is an XLA program of its own."""
    token = _FUSING.set(True)
    try:
        yield
    finally:
        _FUSING.reset(token)


def is_fusing() -> bool:
    """Whether this graph runs outside XLA but for its `fused` steps, as a CNN's does on a CPU."""
    return _FUSING.get()


def fused(step: Callable[[], Nest]) -> Nest:
    """Call `step`, as an XLA program of its own if the graph is traced under `fusing`.

    A step of many small ops gains from XLA even where the networks around it do not.
    """
    if not is_fusing():
        return step()
    token = _FUSING.set(False)
    try:
        return tf.function(step, jit_compile=True, autograph=False)()
    finally:
        _FUSING.reset(token)


def repeat(count: tf.Tensor | int, step: Callable[[tf.Tensor], Any]) -> None:
    """Call `step(index)` `count` times, for its effects on variables."""

    def body(index: tf.Tensor) -> list[tf.Tensor]:
        step(index)
        return [index + 1]

    tf.while_loop(lambda index: index < count, body, [tf.constant(0)], parallel_iterations=1)


def mean_over(count: int, step: Callable[[tf.Tensor], tf.Tensor], size: int = 0) -> tf.Tensor:
    """The mean of `step(index)`, a scalar or a vector of `size`, over `count` calls in order."""
    if count == 1:
        return step(tf.constant(0))
    _, total = tf.while_loop(
        lambda index, _: index < count,
        lambda index, total: (index + 1, total + step(index)),
        (tf.constant(0), tf.zeros([size] if size else [])),
        parallel_iterations=1,
    )
    return total / count


def when(condition: tf.Tensor, step: Callable[[], object]) -> None:
    """Call `step`, for its effects on variables, if `condition` holds."""

    def taken() -> tf.Tensor:
        step()
        return tf.constant(True)

    tf.cond(condition, taken, lambda: tf.constant(False))


def every(
    interval: int, counter: tf.Tensor, step: Callable[[], tf.Tensor | None], size: int = 0
) -> tf.Tensor:
    """Call `step` when `counter` is a multiple of `interval`.

    Returns its scalar, or vector of `size`, times the interval. Otherwise it returns zero, so that
    a mean over calls is right.
    """

    def taken() -> tf.Tensor:
        result = step()
        return tf.constant(0.0) if result is None else interval * result

    if interval == 1:
        return taken()
    is_due = tf.equal(counter % interval, 0)
    return tf.cond(is_due, taken, lambda: tf.zeros([size] if size else []))


class Minibatches(Generic[Nest]):
    """`epochs` shuffled passes over the rows of `data`, in `count` batches.

    Each pass leaves out the few rows that do not fill a batch. With `groups`, every tensor is cut
    into that many equal runs of rows, which stay whole, and `batch_size` counts those.
    """

    def __init__(
        self, data: Nest, seed: tf.Tensor, batch_size: int, epochs: int, groups: int | None = None
    ) -> None:
        rows = groups or tf.nest.flatten(data)[0].shape[0]
        self.count = epochs * self.per_epoch(rows, batch_size)
        self._data, self._rows, self._groups = data, None, groups
        if batch_size < rows:
            orders = noise.permutation(noise.split(seed, epochs), rows)
            self._rows = tf.reshape(orders[:, : rows - rows % batch_size], [-1, batch_size])

    @staticmethod
    def per_epoch(rows: int, batch_size: int) -> int:
        return max(rows // batch_size, 1)

    def __getitem__(self, index: tf.Tensor | int) -> Nest:
        if self._rows is None:
            return self._data
        if self._groups is None:
            return take(self._data, self._rows[index])
        grouped = tf.nest.map_structure(
            lambda x: tf.reshape(x, [self._groups, -1, *x.shape[1:]]), self._data
        )
        return merge_leading_axes(take(grouped, self._rows[index]))


def take(structure: Nest, rows: tf.Tensor) -> Nest:
    """The given rows of every tensor in `structure`."""

    def gather(tensor: tf.Tensor) -> tf.Tensor:
        dtype = tf.as_dtype(tensor.dtype)
        return tf.cast(tf.gather(tf.cast(tensor, widened(dtype)), rows), dtype)

    return tf.nest.map_structure(gather, structure)


def merge_leading_axes(structure: Nest) -> Nest:
    """[A, B, ...] -> [A B, ...] for every tensor in `structure`."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), structure)


def repeat_rows(structure: Nest, count: int) -> Nest:
    """Each row `count` times in a row, [B, ...] -> [B count, ...], for every tensor."""

    def tile(tensor: tf.Tensor) -> tf.Tensor:
        wide = tf.cast(tensor[:, None], widened(tensor.dtype))
        return tf.cast(tf.tile(wide, [1, count] + [1] * (tensor.shape.rank - 1)), tensor.dtype)

    return merge_leading_axes(tf.nest.map_structure(tile, structure))


def select_rows(chosen: tf.Tensor, these: Nest, others: Nest) -> Nest:
    """Rows of `these` where `chosen` [B], and of `others` elsewhere, for every tensor."""

    def select(this: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.reshape(chosen, [-1] + [1] * (this.shape.rank - 1)), this, other)

    return tf.nest.map_structure(select, these, others)
