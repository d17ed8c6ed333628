"""Heads say what a network's last layer means: a policy's actions, or a critic's estimate."""

from typing import Any, Self

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.ops import distributions, losses, returns
from tfrl.spaces.actions import ActionCodec
from tfrl.spaces.codec import space_from_config, space_to_config


class Head(keras.Layer):
    """`units` is the width of the linear layer that it reads."""

    units = 1

    def __init__(self) -> None:
        super().__init__(dtype="float32")
        self.built = True

    def default_loss(self) -> keras.losses.Loss:
        return keras.losses.MeanSquaredError()

    def get_config(self) -> dict[str, Any]:
        return {}


class ActionHead(Head):
    """Turns an actor's last layer into a distribution over actions."""

    # Multiplies the last layer's first weights. A small one makes the first policy nearly uniform.
    initial_scale = 1.0

    def __init__(self, action_space: gymnasium.Space) -> None:
        super().__init__()
        self.actions = ActionCodec(action_space)
        self.units = self.actions.width

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Any:
        raise NotImplementedError

    def targets(self, actions: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """The loss's y_true for a policy's `actions`, weighted by `advantages` [B]."""
        return tf.concat([self.actions.encode(actions), advantages[:, None]], axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {"action_space": space_to_config(self.actions.space)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"action_space": space_from_config(config["action_space"])})


class CategoricalHead(ActionHead):
    initial_scale = 0.01

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Any:
        return distributions.Categorical(outputs, self.actions.choices, mask)

    def default_loss(self) -> keras.losses.Loss:
        return losses.MaskedLogProbability()

    def targets(self, actions: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        return self.actions.encode(actions) * advantages[:, None]


class BoxHead(ActionHead):
    """The greedy action is the first outputs: through a "tanh", or "linear" and clipped.

    Each kind has both activations, so that a policy can move from one algorithm to another.
    """

    usual_activation = "tanh"

    def __init__(self, action_space: gymnasium.Space, activation: str | None) -> None:
        super().__init__(action_space)
        self.activation = activation or self.usual_activation

    def default_loss(self) -> keras.losses.Loss:
        return losses.GaussianLogDensity()


class GaussianHead(BoxHead):
    """The standard deviation is a weight, the same in every state."""

    usual_activation, initial_scale = "linear", 0.01

    def __init__(self, space: gymnasium.Space, activation: str | None, log_std: float) -> None:
        super().__init__(space, activation)
        start = keras.initializers.Constant(log_std)
        self.log_std = self.add_weight(
            shape=[self.actions.amounts], initializer=start, name="log_std"
        )

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Any:
        mean = tf.tanh(outputs) if self.activation == "tanh" else outputs
        return distributions.Gaussian(mean, self.log_std + tf.zeros_like(outputs))


class JointHead(GaussianHead):
    """For an action with choices and amounts: the logits, and then the means."""

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Any:
        logits, means = tf.split(outputs, [sum(self.actions.choices), self.actions.amounts], -1)
        choices = distributions.Categorical(logits, self.actions.choices, mask)
        return distributions.Joint(choices, super().distribution(means))

    def default_loss(self) -> keras.losses.Loss:
        return losses.JointLogProbability(sum(self.actions.choices))


class StateDependentHead(BoxHead):
    """A Gaussian whose standard deviation depends on the state. SAC squashes it by a tanh.

    Any choices have their logits in front.
    """

    def __init__(self, action_space: gymnasium.Space, activation: str | None) -> None:
        super().__init__(action_space, activation)
        self.units = self.actions.width + self.actions.amounts

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Any:
        choices, amounts = self.actions.choices, self.actions.amounts
        logits, mean, log_std = tf.split(outputs, [sum(choices), amounts, amounts], axis=-1)
        if self.activation == "linear":
            mean = _with_gradient_of(mean, tf.atanh(tf.clip_by_value(mean, -0.9999, 0.9999)))
        gaussian = distributions.Gaussian(mean, tf.clip_by_value(log_std, -20.0, 2.0))
        if not choices:
            return gaussian
        return distributions.Joint(distributions.Categorical(logits, choices, mask), gaussian)

    def default_loss(self) -> keras.losses.Loss:
        width = sum(self.actions.choices)
        return losses.JointLogProbability(width) if width else super().default_loss()


class DeterministicHead(BoxHead):
    """One action, within the bounds."""

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None = None) -> Any:
        if self.activation == "tanh":
            return distributions.Deterministic(tf.tanh(outputs))
        clipped = tf.clip_by_value(outputs, -1.0, 1.0)
        # With a constant slope, a critic that prefers the bound would push outputs without end.
        return distributions.Deterministic(_with_gradient_of(tf.tanh(outputs), clipped))

    def default_loss(self) -> keras.losses.Loss:
        return keras.losses.MeanSquaredError()


def _with_gradient_of(outputs: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`values`, with the gradient of `outputs`, so that a clipped output can still come back."""
    return tf.stop_gradient(values) + (outputs - tf.stop_gradient(outputs))


def make_head(
    head: str | ActionHead,
    space: gymnasium.Space,
    initial_log_std: float = 0.0,
    activation: str | None = None,
) -> ActionHead:
    if isinstance(head, ActionHead):
        if head.actions.space != space:
            raise InputError(f"The head acts in {head.actions.space}, not in {space}.")
        return head
    codec = ActionCodec(space)
    if head == "stochastic" and codec.discrete:
        return CategoricalHead(space)
    if head == "stochastic":
        return (JointHead if codec.mixed else GaussianHead)(space, activation, initial_log_std)
    if head == "state_dependent" and codec.amounts:
        return StateDependentHead(space, activation)
    if head == "deterministic" and not codec.choices:
        return DeterministicHead(space, activation)
    raise InputError(
        'Expected as the head an ActionHead or "stochastic", or with Box actions '
        f'"state_dependent" or "deterministic"; got {head!r}.'
    )


class ValueHead(Head):
    """Turns a critic's last layer into its prediction of the return. This one gives a number."""

    def predictions(self, outputs: tf.Tensor) -> tf.Tensor:
        """What the critic outputs and its loss sees, from [..., units]."""
        return tf.squeeze(outputs, -1)

    def mean(self, predictions: tf.Tensor) -> tf.Tensor:
        """The expected return, [...]."""
        return predictions

    def targets(self, values: tf.Tensor) -> tf.Tensor:
        """The loss's y_true, for returns [...] that are known for certain."""
        return values


class NeverPositiveHead(ValueHead):
    def predictions(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.math.log_sigmoid(super().predictions(outputs))


@keras.saving.register_keras_serializable("tfrl")
class CategoricalValueHead(ValueHead):
    """Predicts the probabilities of `atoms` returns, evenly spaced from `low` to `high`.

    Bellemare et al. 2017, "A Distributional Perspective on Reinforcement Learning".
    """

    def __init__(self, low: float, high: float, atoms: int = 101) -> None:
        if not (atoms >= 2 and -np.inf < low < high < np.inf):
            raise InputError(
                "Expected at least 2 atoms, from a finite `low` to a greater `high`; "
                f"got {atoms} from {low} to {high}."
            )
        super().__init__()
        self.units, self._evenly_spaced = atoms, np.linspace(low, high, atoms, dtype=np.float32)

    @property
    def atoms(self) -> np.ndarray | tf.Tensor:
        return self._evenly_spaced

    def predictions(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(outputs)

    def mean(self, predictions: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(predictions * self.atoms, axis=-1)

    def targets(self, values: tf.Tensor) -> tf.Tensor:
        return returns.project(values[..., None], tf.ones_like(values[..., None]), self.atoms)

    def default_loss(self) -> keras.losses.Loss:
        return losses.CrossEntropy()

    def get_config(self) -> dict[str, Any]:
        return {"low": float(self.atoms[0]), "high": float(self.atoms[-1]), "atoms": self.units}


@keras.saving.register_keras_serializable("tfrl")
class BoundedValueHead(CategoricalValueHead):
    """Its atoms run from `-bound` to `bound`, a weight that grows with the returns seen."""

    def __init__(self, atoms: int) -> None:
        super().__init__(-1.0, 1.0, atoms)
        self.bound = self.add_weight(shape=[], initializer="ones", trainable=False, name="bound")

    @property
    def atoms(self) -> tf.Tensor:
        return self.bound.value * self._evenly_spaced

    def get_config(self) -> dict[str, Any]:
        return {"atoms": self.units}
