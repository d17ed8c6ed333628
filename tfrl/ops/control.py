"""Control flow that runs the same eagerly, in a graph and under XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfrl.ops import noise


def repeat(count: tf.Tensor | int, step: Callable[[tf.Tensor], Any]) -> None:
    """Call `step(index)` `count` times, for its effects on variables."""

    def body(index: tf.Tensor) -> list[tf.Tensor]:
        step(index)
        return [index + 1]

    tf.while_loop(lambda index: index < count, body, [tf.constant(0)], parallel_iterations=1)


def mean_over(
    count: int, step: Callable[[tf.Tensor], tf.Tensor], shape: Sequence[int] = ()
) -> tf.Tensor:
    """The mean of `step(index)`, which has the given shape, over `count` calls made in order."""
    if count == 1:
        return step(tf.constant(0))
    _, total = tf.while_loop(
        lambda index, _: index < count,
        lambda index, total: (index + 1, total + step(index)),
        (tf.constant(0), tf.zeros(shape)),
        parallel_iterations=1,
    )
    return total / count


def every(interval: int, counter: tf.Tensor, step: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Call `step` when `counter` is a multiple of `interval`.

    Returns its scalar times the interval, and zero otherwise, so that a mean over calls is right.
    """
    if interval == 1:
        return step()
    due = tf.equal(tf.convert_to_tensor(counter) % interval, 0)
    return tf.cond(due, lambda: interval * step(), lambda: tf.constant(0.0))


class Minibatches:
    """`epochs` shuffled passes over the rows of `data`, in `count` batches.

    Each pass leaves out the few rows that do not fill a batch.
    """

    def __init__(self, data: Any, seed: tf.Tensor, batch_size: int, epochs: int) -> None:
        rows = tf.nest.flatten(data)[0].shape[0]
        self.count = epochs * self.per_epoch(rows, batch_size)
        self._data, self._rows = data, None
        if batch_size < rows:
            orders = noise.permutation(noise.split(seed, epochs), rows)
            self._rows = tf.reshape(orders[:, : rows - rows % batch_size], [-1, batch_size])

    @staticmethod
    def per_epoch(rows: int, batch_size: int) -> int:
        return max(rows // batch_size, 1)

    def __getitem__(self, index: tf.Tensor | int) -> Any:
        return self._data if self._rows is None else take(self._data, self._rows[index])


def take(structure: Any, rows: tf.Tensor) -> Any:
    """The given rows of every tensor in `structure`."""
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), structure)


def merge_leading_axes(structure: Any) -> Any:
    """[A, B, ...] -> [A B, ...] for every tensor in `structure`."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), structure)


def repeat_rows(structure: Any, count: int) -> Any:
    """Each row `count` times in a row, [B, ...] -> [B count, ...], for every tensor."""

    def tile(tensor: tf.Tensor) -> tf.Tensor:
        return tf.tile(tensor[:, None], [1, count] + [1] * (tensor.shape.rank - 1))

    return merge_leading_axes(tf.nest.map_structure(tile, structure))


def select_rows(chosen: tf.Tensor, these: Any, others: Any) -> Any:
    """Rows of `these` where `chosen` [B], and of `others` elsewhere, for every tensor."""

    def select(this: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.reshape(chosen, [-1] + [1] * (this.shape.rank - 1)), this, other)

    return tf.nest.map_structure(select, these, others)
