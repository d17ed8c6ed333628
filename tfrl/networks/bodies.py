"""Calling, copying and seeding a body. Torsos and heads are copied and seeded in the same way."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.networks.layers import named_layers

# What a body sees: float32 [B, ...], or for a Dict or Tuple space a dict of these by input name.
States: TypeAlias = tf.Tensor | dict[str, tf.Tensor]


def select(states: States, keys: Sequence[str] | None) -> States:
    """The part of `states` that a network reads. A lone tensor has the key "observation"."""
    if keys is None:
        return states
    named = states if isinstance(states, dict) else {"observation": states}
    if not keys or not set(keys) <= named.keys():
        raise InputError(f"A network reads one or more of {sorted(named)}, not {list(keys)}.")
    return {key: named[key] for key in keys} if isinstance(states, dict) else states


def encode(body: keras.Layer | None, states: States, training: bool = False) -> tf.Tensor:
    """`body`'s features for `states`, in float32. With no body, a dict's parts are joined."""
    if body is None and isinstance(states, dict):
        return tf.concat([encode(None, states[key]) for key in sorted(states)], axis=-1)
    features = states if body is None else body(states, training=training)
    if not hasattr(features, "shape"):
        raise InputError(f"A body must return one tensor, not a {type(features).__name__}.")
    return tf.cast(features, tf.float32)


def clone(body: keras.Model) -> keras.Model:
    """The same layers, with weights of their own."""

    def clone_layer(layer: keras.Layer) -> keras.Layer:
        # Keras will not rebuild a Lambda from its config, and it holds no state.
        if isinstance(layer, keras.layers.Lambda):
            return layer
        try:
            return type(layer).from_config(layer.get_config())
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                f"Ensembles and targets need copies of a network, but its {type(layer).__name__} "
                f"cannot be rebuilt from its get_config: {str(error).strip().splitlines()[0]}"
            ) from error

    if hasattr(body, "clone"):
        return body.clone()
    if isinstance(body, keras.Sequential | keras.Function):
        return keras.models.clone_model(body, clone_function=clone_layer, recursive=True)
    return clone_layer(body)


def reseed(body: keras.Layer, seed: int, *, keep_own_seeds: bool) -> None:
    """Draw from `seed` the weights that `body` has yet to make, and noise such as Dropout's."""
    seeds = random.Random(seed)
    for layer in named_layers(body).values():
        for _, part in sorted(vars(layer).items()):
            is_random = isinstance(part, keras.Initializer) and hasattr(part, "seed")
            if is_random and not (keep_own_seeds and part.get_config().get("seed") is not None):
                part.seed = seeds.getrandbits(30)
            elif isinstance(part, keras.random.SeedGenerator):
                part.state.assign([seeds.getrandbits(30), 0])


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Initializers that are made inside this block with no seed take theirs from `seed`."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def start_from(body: keras.Layer, copy: keras.Layer, given: frozenset[int]) -> None:
    """Give `copy` those of `body`'s weights whose `id` is in `given`, and freeze the same ones."""
    for theirs, mine in zip(body.weights, copy.weights, strict=True):
        mine.trainable = theirs.trainable
        if id(theirs) in given:
            mine.assign(theirs)


def statistics_of(body: keras.Layer) -> list[keras.Variable]:
    """The weights that a call in training mode moves, such as BatchNormalization's mean."""
    leaves = (layer for layer in named_layers(body).values() if len(named_layers(layer)) == 1)
    return [weight for layer in leaves if layer.trainable for weight in layer.non_trainable_weights]
