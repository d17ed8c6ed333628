"""The default body, which turns any observation into one vector."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfrl.migrations.networks import FORMER_ENCODER
from tfrl.networks.bodies import States
from tfrl.networks.sets import SetEncoder
from tfrl.networks.tower import dense
from tfrl.runtime.control import merge_leading_axes
from tfrl.spaces.labels import LabelledDiscrete

# The DQN paper's (filters, kernel, stride) need this many pixels a side.
_LARGE_IMAGE = 36
_LARGE_LAYERS = ((16, 8, 4), (32, 4, 2), (32, 3, 1))
_SMALL_LAYERS = ((16, 3, 1), (32, 3, 2))
_MOST_FRAMES = 8

# A gain multiplies the size of an optimizer's steps too, so it is bounded.
_LARGEST_GAIN = 25.0
# A label is in few of the batches, so its row must take larger steps than other weights do.
_EMBEDDING_SIZE, _EMBEDDING_GAIN = 16, 10.0


def height_axis(shape: Sequence[int], rule: str) -> int | None:
    """Where an image's height is, with its width next. All other axes hold channels and frames.

    It is None for a stack of a few long vectors, such as Atari's RAM, in which neighbouring
    numbers have nothing in common. `rule` is the setting `image_axes`.
    """
    if rule == "positional":
        return int(len(shape) == 4 or (len(shape) == 3 and shape[0] < shape[2]))
    if len(shape) == 2 and shape[0] <= _MOST_FRAMES and 4 * shape[0] <= shape[1]:
        return None
    # Of four axes the first counts frames, unless the last two are far the shorter ones.
    stacked = len(shape) == 4 and min(shape[:2]) < 2 * max(shape[2:])

    def size_then_squareness(axis: int) -> tuple[int, int]:
        return min(shape[axis : axis + 2]), -max(shape[axis : axis + 2])

    return max(range(int(stacked), len(shape) - 1), key=size_then_squareness)


def _channels_last(images: tf.Tensor, axis: int) -> tf.Tensor:
    """[B, height, width, channels], from images whose height is at `axis` after the batch's."""
    plane = [axis + 1, axis + 2]
    others = [each for each in range(1, images.shape.rank) if each not in plane]
    if axis:
        images = tf.transpose(images, [0, *plane, *others])
    if len(others) == 1:
        return images
    return tf.reshape(images, [-1, *images.shape[1:3], math.prod(images.shape[3:])])


class ImageEncoder(keras.Layer):
    """A small CNN. What has no height and width is only flattened."""

    def __init__(self, seed: int, image_axes: str) -> None:
        super().__init__()
        self.seed, self.image_axes = seed, image_axes

    def build(self, shape: Sequence[int]) -> None:
        self.axis = height_axis(shape[1:], self.image_axes)
        if self.axis is None:
            return
        large = min(shape[self.axis + 1 : self.axis + 3]) >= _LARGE_IMAGE
        self.convolutions = [
            keras.layers.Conv2D(
                *sizes,
                padding="valid" if large else "same",
                data_format="channels_last",
                activation="relu",
                kernel_initializer=keras.initializers.HeUniform(self.seed + 1 + depth),
            )
            for depth, sizes in enumerate(_LARGE_LAYERS if large else _SMALL_LAYERS)
        ]
        self.summary = dense(256 if large else 64, "relu", self.seed)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        if self.axis is None:
            return _flatten(images)
        features = _channels_last(images, self.axis)
        for convolution in self.convolutions:
            features = convolution(features)
        return self.summary(_flatten(features))


def embedded_labels(leaves: Mapping[str, Any]) -> dict[str, int]:
    """An `Encoder`'s `labels`, from spaces by their names."""
    labelled = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, LabelledDiscrete)}
    return {name: leaf.input_count for name, leaf in labelled.items() if leaf.embedded}


def _flatten(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1, math.prod(tensor.shape[1:])])


@keras.saving.register_keras_serializable("tfrl")
class Encoder(keras.Model):
    """Flattens the leaves, or passes those named in `images` through a CNN, and joins them.

    `sets` gives the names of each set's items by the name of its mask. A set is pooled.

    `choices` gives the sizes of the one-hot vectors in a leaf, and each is multiplied by the root
    of its size. Otherwise a choice among many would hardly show in the first layer.

    `labels` gives the rows of an embedding for each leaf that holds a row's number, or -1.

    Attributes:
        widths: Of each part that it joins, in their order, once it has been called.
    """

    def __init__(
        self,
        images: Sequence[str] = (),
        hidden_units: Sequence[int] = (),
        activation: str = "relu",
        seed: int = 0,
        layer_norm: bool = False,
        image_axes: str = "longest",
        sets: Mapping[str, Sequence[str]] | None = None,
        choices: Mapping[str, Sequence[int]] | None = None,
        labels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.images, self.hidden_units = list(images), list(hidden_units)
        self.activation, self.seed, self.layer_norm = activation, seed, layer_norm
        self.image_axes = image_axes
        self.cnns = [
            ImageEncoder(seed + 100 * (1 + index), image_axes) for index in range(len(images))
        ]
        self.sets = {mask: list(items) for mask, items in sorted((sets or {}).items())}
        self.pools = [SetEncoder(seed + 50 + 100 * index) for index in range(len(self.sets))]
        self.choices = {name: list(sizes) for name, sizes in (choices or {}).items()}
        self.hidden = [
            dense(units, activation, seed + depth, layer_norm)
            for depth, units in enumerate(hidden_units)
        ]
        self.labels = dict(sorted((labels or {}).items()))
        self.embeddings = [
            keras.layers.Embedding(
                rows, _EMBEDDING_SIZE, keras.initializers.RandomNormal(0, 0.02, seed + 70 + index)
            )
            for index, rows in enumerate(self.labels.values())
        ]

    def build(self, _: object) -> None:
        """The layers build themselves on the first call."""

    def call(self, states: States) -> tf.Tensor:
        leaves = states if isinstance(states, dict) else {"observation": states}
        for name, sizes in self.choices.items():
            gains = np.minimum(np.sqrt(np.repeat(sizes, sizes)), _LARGEST_GAIN)
            leaves = leaves | {name: leaves[name] * tf.cast(gains, leaves[name].dtype)}
        for name, table in zip(self.labels, self.embeddings, strict=True):
            vectors = table(tf.maximum(leaves[name][:, 0], 0))
            gains = _EMBEDDING_GAIN * tf.cast(leaves[name] >= 0, vectors.dtype)
            leaves = leaves | {name: gains * vectors}
        cnns = dict(zip(self.images, self.cnns, strict=True))
        in_sets = {name for mask, items in self.sets.items() for name in (mask, *items)}
        parts = [cnns.get(name, _flatten)(leaves[name]) for name in sorted(leaves.keys() - in_sets)]
        context = tf.concat(parts, -1) if parts and in_sets else None
        for (mask, names), pool in zip(self.sets.items(), self.pools, strict=True):
            items = [cnns.get(name, _flatten)(merge_leading_axes(leaves[name])) for name in names]
            parts.append(pool(tf.concat(items, -1), leaves[mask], context=context))
        self.widths = tuple(part.shape[-1] for part in parts)
        encoded = tf.concat(parts, -1)
        for layer in self.hidden:
            encoded = layer(encoded)
        return encoded

    def get_config(self) -> dict[str, Any]:
        return {
            "images": list(self.images),
            "hidden_units": list(self.hidden_units),
            "activation": self.activation,
            "seed": self.seed,
            "layer_norm": self.layer_norm,
            "image_axes": self.image_axes,
            "sets": {mask: list(items) for mask, items in self.sets.items()},
            "choices": {name: list(sizes) for name, sizes in self.choices.items()},
            "labels": dict(self.labels),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**FORMER_ENCODER | config)
