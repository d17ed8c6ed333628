"""What the actor, the critic and the VAE share: how a network learns, and how it is saved."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeAlias

import gymnasium
import keras
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.migrations.networks import current_options
from tfrl.networks import backend, bodies
from tfrl.networks.bodies import States
from tfrl.networks.heads import Head
from tfrl.ops.losses import Scalar
from tfrl.runtime import control
from tfrl.spaces.codec import space_from_config, space_to_config

Logs = dict[str, tf.Tensor]
# States alone, or paired with an action mask or with actions.
Inputs: TypeAlias = States | tuple[States, tf.Tensor]
# The weight of a loss's term, or a function that gives one which changes.
LossWeight: TypeAlias = Scalar | Callable[[], Scalar]


def split_inputs(inputs: Inputs) -> tuple[States, tf.Tensor | None]:
    return (inputs[0], inputs[1]) if isinstance(inputs, tuple | list) else (inputs, None)


def weight_now(weight: LossWeight) -> Scalar:
    return weight() if callable(weight) else weight


class Network(keras.Model):
    """A Keras model that learns by its own `train_step`, alone or inside an agent.

    A subclass passes its constructor's arguments up, as `locals()`, to be saved and copied.
    Its inputs and outputs are float32, whatever precision its hidden layers compute in.
    """

    head: Head | None = None
    # Whether Dropout and BatchNormalization are in training mode while it learns.
    learns_in_training_mode = True
    # The `id` of each shared variable that only another network may change.
    borrowed: frozenset[int] = frozenset()
    # Whether the user of an agent gave this network a loss or metrics.
    compiled_by_user = False

    def __init__(self, arguments: dict[str, Any]) -> None:
        backend.require_supported()
        options = {name: arguments[name] for name in arguments if name not in ("self", "__class__")}
        super().__init__(dtype="float32", name=options.pop("name"))
        for name in ("hidden_units", "observation_keys"):
            if options.get(name) is not None:
                options[name] = list(options[name])
        # A closure, so that Keras does not track the body a second time.
        self._options = lambda: options
        self.has_body = "body" in options

    @property
    def observation_keys(self) -> tuple[str, ...] | None:
        """The keys of the states that it reads, or None if it reads whatever it is given."""
        keys = self._options().get("observation_keys")
        return keys if keys is None else tuple(keys)

    def default_loss(self) -> keras.losses.Loss | None:
        return None if self.head is None else self.head.default_loss()

    def batch_loss(
        self, inputs: Inputs, targets: tf.Tensor, weights: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, Logs]:
        """The predictions, and the logs of one batch, of which "loss" is minimised."""
        raise NotImplementedError

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        optimizer = keras.optimizers.get(optimizer)
        scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
        scaled = scaled or bool(getattr(optimizer, "loss_scale_factor", None))
        if optimizer and not scaled and backend.needs_loss_scaling(self):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        super().compile(optimizer=optimizer, loss=loss or self.default_loss(), **kwargs)

    def train_step(self, data: Any) -> Logs:
        """Learn from (inputs, targets) or (inputs, targets, weights); return this batch's logs."""
        return self.learn(data)[1]

    def learn(self, data: Any) -> tuple[tf.Tensor, Logs]:
        """`train_step`, with the predictions that it learned from."""
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
        if not self.built:
            self(inputs)
        with tf.GradientTape() as tape:
            training = self.learns_in_training_mode
            predictions, logs = self.batch_loss(inputs, targets, weights, training)
        descend([self], tape, logs["loss"])
        return predictions, self.update_metrics(data, predictions, logs)

    def test_step(self, data: Any) -> Logs:
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
        return self.update_metrics(data, *self.batch_loss(inputs, targets, weights, training=False))

    def minimize(self, objective: Callable[[], Logs]) -> Logs:
        """Step down `objective()["loss"]`. Other networks that it calls are left as they are."""
        with tf.GradientTape() as tape:
            logs = objective()
            logs = {**logs, "loss": self.regularized(logs["loss"])}
        descend([self], tape, logs["loss"])
        return logs

    def regularized(self, objective: tf.Tensor) -> tf.Tensor:
        """An algorithm's own objective for this network, plus its layers' penalties."""
        if self.compiled_by_user:
            raise InputError(
                f"This algorithm gives its {self.name} an objective of its own, with no targets, "
                "so `compile` takes no loss or metrics for it."
            )
        return objective + penalty(self)

    def update_metrics(self, data: Any, predictions: tf.Tensor, logs: Logs) -> Logs:
        """Update the Keras metrics with one batch."""
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
        if self.compiled_by_user and not tf.executing_eagerly():
            # Keras makes a metric's variables on its first use, which cannot be inside a loop.
            with tf.init_scope():
                blanks = (tf.zeros([1, *each.shape[1:]]) for each in (targets, predictions))
                self.compute_metrics(None, *blanks, tf.zeros([1]))
        for metric in self.metrics:
            if metric.name in logs:
                metric.update_state(logs[metric.name])
        return {**self.compute_metrics(inputs, targets, predictions, weights), **logs}

    @property
    def learned_variables(self) -> list[keras.Variable]:
        return [each for each in self.trainable_variables if id(each) not in self.borrowed]

    def precondition(self, variable: keras.Variable, gradient: tf.Tensor) -> tf.Tensor:
        """What the optimizer gets as a variable's gradient."""
        return gradient

    def flat_weights(self) -> tf.Tensor:
        """The weights that it learns, as one vector."""
        return tf.concat([tf.reshape(weight, [-1]) for weight in self.learned_variables], 0)

    def assign_flat(self, vector: tf.Tensor) -> None:
        for weight, value in self._unflatten(vector):
            weight.assign(value)

    @contextlib.contextmanager
    def with_weights(self, vector: tf.Tensor) -> Iterator[None]:
        """Inside this block the network computes with `vector`. Its variables do not change."""
        with keras.StatelessScope(state_mapping=self._unflatten(vector)):
            yield

    def _unflatten(self, vector: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
        weights = self.learned_variables
        parts = tf.split(vector, [tf.TensorShape(w.shape).num_elements() for w in weights])
        return [(w, tf.reshape(part, w.shape)) for w, part in zip(weights, parts, strict=True)]

    def make_target(self, inputs: Inputs) -> Self:
        """A frozen copy, built on the example `inputs`."""
        options: dict[str, Any] = {
            name: bodies.clone(value) if isinstance(value, keras.Layer) else value
            for name, value in self._options().items()
        }
        options["name"] = f"target_{self.name}"
        target = type(self)(**options)
        self(inputs)
        target(inputs)
        target.set_weights(self.get_weights())
        target.trainable = False
        return target

    def follow(self, source: Self, tau: Scalar) -> None:
        """Polyak averaging: move each weight a share `tau` of the way to `source`'s."""

        def move() -> None:
            for mine, theirs in zip(self.weights, source.weights, strict=True):
                if keras.backend.is_float_dtype(mine.dtype):
                    # At 1 the blend would be off by a rounding error.
                    blend = mine + tf.cast(tau, mine.dtype) * (theirs - mine)
                    mine.assign(tf.where(tau < 1, blend, theirs.value))
                else:
                    mine.assign(theirs)

        control.fused(move)

    def get_config(self) -> dict[str, Any]:
        options = {
            name: space_to_config(value) if isinstance(value, gymnasium.Space) else value
            for name, value in self._options().items()
        }
        return {**keras.saving.serialize_keras_object(options), "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options: dict[str, Any] = {
            name: space_from_config(value)
            if name == "action_space"
            else keras.saving.deserialize_keras_object(value)
            for name, value in current_options(config).items()
        }
        return cls(**options)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)


def penalty(layer: keras.Layer) -> tf.Tensor | float:
    """The sum of a layer's regularisers, and of the losses that its last call added."""
    return sum((tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in layer.losses), 0.0)


def descend(networks: Sequence[Network], tape: tf.GradientTape, loss: tf.Tensor) -> None:
    """One step of each network's optimizer. A shared variable is the first network's to move."""
    taken: set[int] = set()
    shares = []
    for network in networks:
        shares.append([each for each in network.learned_variables if id(each) not in taken])
        taken.update(map(id, shares[-1]))
    first, *others = (network.optimizer.scale_loss(tf.ones_like(loss)) for network in networks)
    gradients = tape.gradient(loss, shares, output_gradients=first)
    # Under float16, each optimizer expects gradients at its own loss scale.
    for index, scale in enumerate(others, 1):
        gradients[index] = [
            each if each is None else tf.convert_to_tensor(each) * (scale / first)
            for each in gradients[index]
        ]
    for network, mine, variables in zip(networks, gradients, shares, strict=True):
        directions = list(map(network.precondition, variables, mine))
        control.fused(functools.partial(network.optimizer.apply, directions, variables))
