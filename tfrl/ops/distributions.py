"""Distributions over actions. Each draws a row's sample from that row's own seed."""

import math
from collections.abc import Sequence
from typing import Any, Protocol, Self

import tensorflow as tf

from tfrl.ops import noise

# Finite, so that p log p stays zero and never NaN.
_IMPOSSIBLE = -1e9
# Not far past this many deviations, a normal tail is too small for float32.
_FAR_TAIL = 8.0


class Distribution(Protocol):
    """A policy's actions for a batch of B states."""

    def parameters(self) -> tf.Tensor:
        """What a network with this distribution outputs, and its Keras loss sees."""

    def mode(self) -> tf.Tensor:
        """The greedy action."""

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        """An action for each row, from that row's seed."""

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        """[B]: a log-density, for continuous actions."""


class ClosedForm(Distribution, Protocol):
    """A distribution whose entropy and KL divergence are known exactly. Both are [B]."""

    def entropy(self) -> tf.Tensor: ...

    def kl(self, other: Any) -> tf.Tensor: ...


def _group(flat: tf.Tensor, sizes: Sequence[int]) -> tf.Tensor:
    """[B, sum(sizes)] -> [B, len(sizes), max(sizes)], padded with impossible choices."""
    if len(set(sizes)) == 1:
        return tf.reshape(flat, [-1, len(sizes), sizes[0]])
    parts = [
        tf.pad(part, [[0, 0], [0, max(sizes) - size]], constant_values=_IMPOSSIBLE)
        for part, size in zip(tf.split(flat, sizes, axis=-1), sizes, strict=True)
    ]
    return tf.stack(parts, axis=1)


def _ungroup(grouped: tf.Tensor, sizes: Sequence[int]) -> tf.Tensor:
    if len(set(sizes)) == 1:
        return tf.reshape(grouped, [-1, sum(sizes)])
    return tf.concat([grouped[:, part, :size] for part, size in enumerate(sizes)], axis=-1)


def one_hot(choices: tf.Tensor, sizes: Sequence[int]) -> tf.Tensor:
    """[B, len(sizes)] -> the parts' one-hot vectors side by side, [B, sum(sizes)]."""
    return _ungroup(tf.one_hot(choices, max(sizes)), sizes)


class Categorical:
    """Independent choices among `sizes`. Logits are [B, sum(sizes)], actions [B, len(sizes)]."""

    def __init__(
        self, logits: tf.Tensor, sizes: Sequence[int], mask: tf.Tensor | None = None
    ) -> None:
        if mask is not None:
            logits = tf.where(tf.cast(mask, tf.bool), logits, _IMPOSSIBLE)
        self.sizes = sizes
        self._logits = _group(logits, sizes)

    @property
    def _log_probabilities(self) -> tf.Tensor:
        return tf.nn.log_softmax(self._logits)

    def parameters(self) -> tf.Tensor:
        """The probabilities, [B, sum(sizes)]."""
        return _ungroup(tf.exp(self._log_probabilities), self.sizes)

    def mode(self) -> tf.Tensor:
        return tf.argmax(self._logits, axis=-1)

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        parts, width = self._logits.shape[1:]
        gumbel = -tf.math.log(-tf.math.log(noise.uniform(seeds, parts * width)))
        return tf.argmax(self._logits + tf.reshape(gumbel, [-1, parts, width]), axis=-1)

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(actions, max(self.sizes))
        return tf.reduce_sum(chosen * self._log_probabilities, axis=[1, 2])

    def entropy(self) -> tf.Tensor:
        logs = self._log_probabilities
        return -tf.reduce_sum(tf.exp(logs) * logs, axis=[1, 2])

    def kl(self, other: Self) -> tf.Tensor:
        logs = self._log_probabilities
        return tf.reduce_sum(tf.exp(logs) * (logs - other._log_probabilities), axis=[1, 2])


class Gaussian:
    """A diagonal normal distribution. `mean` and `log_std` are [B, D]."""

    def __init__(self, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self.mean = mean
        self.log_std = log_std

    def parameters(self) -> tf.Tensor:
        """The mean beside the log standard deviation, [B, 2 D]."""
        return tf.concat([self.mean, self.log_std], axis=-1)

    def mode(self) -> tf.Tensor:
        return self.mean

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        """Reparameterised: gradients flow to the mean and the standard deviation."""
        return self.mean + tf.exp(self.log_std) * noise.normal(seeds, self.mean.shape[-1])

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        distance = (actions - self.mean) * tf.exp(-self.log_std)
        terms = 0.5 * tf.square(distance) + self.log_std + 0.5 * math.log(2 * math.pi)
        return -tf.reduce_sum(terms, axis=-1)

    def clipped_log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        """For samples clipped to [-1, 1]: a density inside, and the whole tail on a bound."""
        distance = (actions - self.mean) * tf.exp(-self.log_std)
        inside = -0.5 * tf.square(distance) - self.log_std - 0.5 * math.log(2 * math.pi)
        tail = log_normal_tail(tf.sign(actions) * distance)
        return tf.reduce_sum(tf.where(on_bound(actions), tail, inside), axis=-1)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self.log_std + 0.5 * math.log(2 * math.pi * math.e), axis=-1)

    def kl(self, other: "Gaussian") -> tf.Tensor:
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * tf.exp(-other.log_std)
        terms = 0.5 * (tf.exp(2 * log_ratio) + tf.square(distance) - 1) - log_ratio
        return tf.reduce_sum(terms, axis=-1)


class SquashedGaussian:
    """tanh(z), with z drawn from `gaussian`, so that every action lies between -1 and 1."""

    def __init__(self, gaussian: Gaussian) -> None:
        self.gaussian = gaussian

    def parameters(self) -> tf.Tensor:
        return self.gaussian.parameters()

    def mode(self) -> tf.Tensor:
        return tf.tanh(self.gaussian.mean)

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.gaussian.sample(seeds))

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        # tanh rounds to a bound in float32, and atanh of that is infinite.
        return self.log_probability_of_z(tf.atanh(tf.clip_by_value(actions, -1 + 1e-7, 1 - 1e-7)))

    def log_probability_of_z(self, z: tf.Tensor) -> tf.Tensor:
        """The log-density of the action tanh(z)."""
        return self.gaussian.log_probability(z) - tf.reduce_sum(tanh_log_jacobian(z), axis=-1)


def split_action(actions: tf.Tensor, parts: int) -> tuple[tf.Tensor, tf.Tensor]:
    """[B, parts + D] -> the choices as int64, [B, parts], and the amounts, [B, D]."""
    return tf.cast(actions[:, :parts], tf.int64), actions[:, parts:]


class Joint:
    """Choices and amounts that are drawn independently, and lie side by side in an action."""

    def __init__(self, choices: Categorical, amounts: Any) -> None:
        self.choices, self.amounts = choices, amounts

    def parameters(self) -> tf.Tensor:
        return tf.concat([self.choices.parameters(), self.amounts.parameters()], axis=-1)

    def mode(self) -> tf.Tensor:
        return tf.concat([tf.cast(self.choices.mode(), tf.float32), self.amounts.mode()], axis=-1)

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        first, second = noise.fork(seeds)
        choices = tf.cast(self.choices.sample(first), tf.float32)
        return tf.concat([choices, self.amounts.sample(second)], axis=-1)

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        choices, amounts = split_action(actions, len(self.choices.sizes))
        return self.choices.log_probability(choices) + self.amounts.log_probability(amounts)

    def entropy(self) -> tf.Tensor:
        return self.choices.entropy() + self.amounts.entropy()

    def kl(self, other: Self) -> tf.Tensor:
        return self.choices.kl(other.choices) + self.amounts.kl(other.amounts)


class Deterministic:
    """A single action for each row, [..., D]."""

    def __init__(self, action: tf.Tensor) -> None:
        self.action = action

    def parameters(self) -> tf.Tensor:
        return self.action

    def mode(self) -> tf.Tensor:
        return self.action

    def sample(self, seeds: tf.Tensor) -> tf.Tensor:
        return self.action

    def log_probability(self, actions: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError("A single action has no density.")


def on_bound(actions: tf.Tensor) -> tf.Tensor:
    return tf.abs(actions) >= 1 - 1e-6


def log_normal_tail(x: tf.Tensor) -> tf.Tensor:
    """log P(Z > x) for a standard normal Z. It stays finite, as does its gradient."""
    near, far = tf.minimum(x, _FAR_TAIL), tf.maximum(x, _FAR_TAIL)
    exact = tf.math.log(tf.math.erfc(near / math.sqrt(2)) / 2)
    series = (1 - far**-2 + 3 * far**-4) / (far * math.sqrt(2 * math.pi))
    return tf.where(x < _FAR_TAIL, exact, tf.math.log(series) - 0.5 * tf.square(far))


def tanh_log_jacobian(z: tf.Tensor) -> tf.Tensor:
    """log(1 - tanh(z)^2) = 2 (log 2 - z - softplus(-2 z)), which stays finite for large |z|."""
    return 2.0 * (math.log(2.0) - z - tf.nn.softplus(-2.0 * z))
