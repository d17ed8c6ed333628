"""The value network."""

import re
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.networks import bodies
from tfrl.networks.bodies import States
from tfrl.networks.heads import CategoricalValueHead, NeverPositiveHead, ValueHead
from tfrl.networks.network import Inputs, Logs, Network, split_inputs
from tfrl.networks.tower import Tower
from tfrl.ops import statistics

# Keras's losses for regression, by the names that it gives them.
_REGRESSION_LOSS = re.compile(r"mean_(squared|absolute)_.*|huber(_loss)?|log_cosh")


@keras.saving.register_keras_serializable("tfrl")
class Critic(Network):
    """Estimates V from `states`, or Q from `(states, actions)`, and regresses on targets.

    It outputs [B, members]. Every member learns from the same targets, [B] or [B, 1]. With a
    `CategoricalValueHead` it outputs probabilities, [B, members, atoms], and its targets may
    also be probabilities, [B, atoms].

    Args:
        body: A Keras model that the states pass through. Further members get copies, which start
            from the weights that it has, and draw their own for any that it has yet to make.
        torso: A Keras model in place of the hidden layers, which is copied as the body is. It
            sees the body's output with the action joined to it.
        observation_keys: Of a dict of states, the keys that it reads. By default it reads all.
        head: A `ValueHead`, which says what the last layer means. By default that is one number.
        layer_norm: Puts a LayerNormalization before each hidden layer's activation.
        unit_norm: Puts an RMSNormalization there, and keeps each unit's weights at length 1.
        members: The size of the ensemble.
        action_units: The width of a layer that embeds the action before it joins the state.
        action_scale: Multiplies the action before it joins the state.
        never_positive: Ends in a log-sigmoid, for tasks whose rewards are never positive.
        choices: For this many discrete actions, gives each member an output for every action.
            That many columns of `actions` then weigh the outputs, as a one-hot action picks one.
            Only further columns join the state.
        dueling: With `choices`, Q is a value plus an advantage whose mean is zero.
    """

    def __init__(
        self,
        *,
        body: keras.Model | None = None,
        torso: keras.Model | None = None,
        observation_keys: Sequence[str] | None = None,
        head: ValueHead | None = None,
        hidden_units: Sequence[int] = (64, 64),
        activation: str = "tanh",
        layer_norm: bool = False,
        unit_norm: bool = False,
        members: int = 1,
        action_units: int | None = None,
        action_scale: float = 1.0,
        never_positive: bool = False,
        choices: int = 0,
        dueling: bool = False,
        seed: int = 0,
        name: str = "critic",
    ) -> None:
        if head is not None and (never_positive or not isinstance(head, ValueHead)):
            raise InputError("A critic's `head` is a ValueHead, and replaces `never_positive`.")
        super().__init__(locals())
        self.choices, self.dueling, self.action_scale = choices, dueling, action_scale
        self.head: ValueHead = head or (NeverPositiveHead() if never_positive else ValueHead())
        given = [part for part in (body, torso) if part is not None]
        self._given_weights = frozenset(id(weight) for part in given for weight in part.weights)
        self.towers = [
            Tower(
                _copy(body, seed + 100 * member) if member else body,
                hidden_units,
                activation,
                self.head.units * (choices + dueling if choices else 1),
                torso=_copy(torso, seed + 100 * member + 1) if member else torso,
                observation_keys=self.observation_keys,
                layer_norm=layer_norm,
                unit_norm=unit_norm,
                embedding_units=action_units,
                seed=seed + 100 * member,
            )
            for member in range(members)
        ]

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        if isinstance(self.head, CategoricalValueHead):
            for each in map(keras.losses.get, keras.tree.flatten(loss)):
                function = getattr(each, "fn", each)
                if _REGRESSION_LOSS.fullmatch(name := getattr(function, "__name__", "")):
                    raise InputError(
                        f"The {self.name} predicts probabilities, by its CategoricalValueHead, and "
                        f"{name} is a loss for returns. Give it a loss for distributions, or none. "
                        "An agent's critics predict plain returns with `atoms=1`."
                    )
        super().compile(optimizer, loss, **kwargs)

    def build(self, input_shape: Any) -> None:
        def zeros(shape: Sequence[int | None]) -> tf.Tensor:
            return tf.zeros([size or 1 for size in shape])

        with tf.init_scope():
            self.call(keras.tree.map_shape_structure(zeros, input_shape))
            first, *others = self.towers
            for tower in others:
                for given, copy in ((first.body, tower.body), (first.torso, tower.torso)):
                    if given is not None:
                        bodies.start_from(given, copy, self._given_weights)

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        states, actions = split_inputs(inputs)
        outputs = [tower(states, self._joined(actions), training=training) for tower in self.towers]
        return self._predictions(outputs, actions)

    def predictions_of(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        """What a critic of one member outputs, from its body's output."""
        return self._predictions([self.towers[0].after_body(features, None, training)], None)

    def of_every_choice(self, states: States, training: bool = False) -> tf.Tensor:
        """With `choices`: the members' mean Q for each action, [B, choices]."""
        outputs = (self._by_choice(tower(states, training=training)) for tower in self.towers)
        values = [self.head.mean(self.head.predictions(each)) for each in outputs]
        return tf.add_n(values) / len(values)

    def first(self, inputs: Inputs) -> tf.Tensor:
        """The first member's estimate, [B], without running the others."""
        return self._values(self.towers[:1], inputs)[..., 0]

    def mean(self, inputs: Inputs) -> tf.Tensor:
        return tf.reduce_mean(self._values(self.towers, inputs), axis=-1)

    def lowest(self, inputs: Inputs) -> tf.Tensor:
        return statistics.lowest(self._values(self.towers, inputs))

    def lowest_prediction(self, inputs: Inputs) -> tf.Tensor:
        """The output of the member that expects the least: [B], or [B, atoms]."""
        predictions = self._frozen_predictions(self.towers, inputs)
        if self.head.units == 1:
            return statistics.lowest(predictions)
        lowest = tf.one_hot(tf.argmin(self.head.mean(predictions), axis=-1), len(self.towers))
        return tf.reduce_sum(lowest[..., None] * predictions, axis=-2)

    def _values(self, towers: Sequence[Tower], inputs: Inputs) -> tf.Tensor:
        return self.head.mean(self._frozen_predictions(towers, inputs))

    def _frozen_predictions(self, towers: Sequence[Tower], inputs: Inputs) -> tf.Tensor:
        """Predictions whose gradient reaches the actions, and never a body that an actor shares."""
        if not self.built:
            self(inputs)
        states, actions = split_inputs(inputs)
        joined = self._joined(actions)
        outputs = [
            tower.after_body(tf.stop_gradient(tower.features(states)), joined) for tower in towers
        ]
        return self._predictions(outputs, actions)

    def _joined(self, actions: tf.Tensor | None) -> tf.Tensor | None:
        if actions is None or actions.shape[-1] == self.choices:
            return None
        joined = actions[..., self.choices :] if self.choices else actions
        return joined if self.action_scale == 1 else self.action_scale * joined

    def _predictions(self, outputs: list[tf.Tensor], actions: tf.Tensor | None) -> tf.Tensor:
        if actions is None or not self.choices:
            return self.head.predictions(tf.stack(outputs, axis=-2))
        by_choice = self.head.predictions(tf.stack(list(map(self._by_choice, outputs)), axis=-3))
        weights = tf.cast(actions[..., None, : self.choices], tf.float32)
        if self.head.units == 1:
            return tf.reduce_sum(weights * by_choice, axis=-1)
        return tf.reduce_sum(weights[..., None] * by_choice, axis=-2)

    def _by_choice(self, outputs: tf.Tensor) -> tf.Tensor:
        """One member's last layer as [B, choices, the head's units]."""
        shape = [-1, *outputs.shape[1:-1], self.choices + self.dueling, self.head.units]
        outputs = tf.reshape(outputs, shape)
        if not self.dueling:
            return outputs
        advantages, value = tf.split(outputs, [self.choices, 1], axis=-2)
        return value + advantages - tf.reduce_mean(advantages, axis=-2, keepdims=True)

    def batch_loss(
        self, inputs: Inputs, targets: tf.Tensor, weights: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, Logs]:
        return self.loss_of(self(inputs, training=training), targets, weights)

    def loss_of(
        self, predictions: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor | None
    ) -> tuple[tf.Tensor, Logs]:
        """`batch_loss`, for predictions that have been computed already."""
        if weights is not None and self.head.units > 1:
            # Keras leaves a loss for each member where the predictions have a further axis.
            weights = tf.reshape(weights, [-1, *predictions.shape[1:-2], 1])
        wanted = self._for_each_member(targets, predictions)
        return predictions, {"loss": self.compute_loss(None, wanted, predictions, weights)}

    def regress(self, inputs: Inputs, targets: tf.Tensor, weights: tf.Tensor) -> Logs:
        """One step. Returns its "loss", and each row's "errors": the members' mean absolute one."""
        predictions, logs = self.learn((inputs, targets, weights))
        wanted = self._for_each_member(targets, predictions)
        errors = tf.abs(self.head.mean(predictions) - self.head.mean(wanted))
        return {"loss": logs["loss"], "errors": tf.reduce_mean(errors, axis=-1)}

    def compute_metrics(
        self, x: Inputs, y: tf.Tensor, y_pred: tf.Tensor, sample_weight: tf.Tensor | None = None
    ) -> Logs:
        """Metrics compare expected returns, whatever the head."""
        wanted = self.head.mean(self._for_each_member(y, y_pred))
        return super().compute_metrics(x, wanted, self.head.mean(y_pred), sample_weight)

    def _for_each_member(self, targets: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
        """`targets`, which are returns or distributions, in the shape of `predictions`."""
        axis = predictions.shape.rank - (2 if self.head.units > 1 else 1)
        targets = tf.stop_gradient(tf.cast(targets, tf.float32))
        if targets.shape[axis:].as_list() == [1]:
            targets = tf.squeeze(targets, axis)
        if targets.shape.rank == axis:
            targets = self.head.targets(targets)
        expected = predictions.shape[:axis].concatenate(predictions.shape[axis + 1 :])
        targets.shape.assert_is_compatible_with(expected)
        return tf.broadcast_to(tf.expand_dims(targets, axis), tf.shape(predictions))


def _copy(part: keras.Model | None, seed: int) -> keras.Model | None:
    if part is None:
        return None
    copy = bodies.clone(part)
    bodies.reseed(copy, seed, keep_own_seeds=False)
    return copy
