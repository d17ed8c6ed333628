"""How SAC's critics value a policy over amounts, choices, or both.

A critic has an output for each choice, so the mean over a choice is exact and passes a gradient to
its probabilities. The combinations of several choices are too many for that. Then each row averages
over one of them, picked at random, and the critic takes samples of the others as inputs.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.ops import noise
from tfrl.ops.distributions import Categorical, Gaussian, Joint, SquashedGaussian, one_hot
from tfrl.spaces.actions import ActionCodec


class Draw(NamedTuple):
    """What stands for a policy's action. Gradients flow through it to the policy.

    Attributes:
        entropies: [B, kinds], of the choices and then of the amounts, where there are any.
        z: The amounts before their tanh, drawn from `gaussian`.
    """

    critic_input: tf.Tensor
    entropies: tf.Tensor
    gaussian: Gaussian | None
    z: tf.Tensor | None


def kinds_of(policy: Any) -> tuple[Categorical | None, Gaussian | None]:
    if isinstance(policy, Joint):
        return policy.choices, policy.amounts
    return (policy, None) if isinstance(policy, Categorical) else (None, policy)


def squashed(policy: Any) -> Any:
    """An actor's distribution, with a tanh on any amounts."""
    choices, gaussian = kinds_of(policy)
    if gaussian is None:
        return choices
    return (
        SquashedGaussian(gaussian)
        if choices is None
        else Joint(choices, SquashedGaussian(gaussian))
    )


def draw(actions: ActionCodec, policy: Any, seeds: tf.Tensor) -> Draw:
    (choices, gaussian), z = kinds_of(policy), None
    encoded, entropies, chances, part_seed = [], [], None, None
    if choices is not None:
        seeds, choice_seeds, part_seeds = noise.fork(seeds, 3)
        encoded.append(one_hot(choices.sample(choice_seeds), actions.choices))
        entropies.append(choices.entropy())
        # Each of n choices gets a gradient in one row out of n, so that gradient counts n times.
        chances, part_seed = choices.parameters(), part_seeds[0]
        chances += (len(actions.choices) - 1) * (chances - tf.stop_gradient(chances))
    if gaussian is not None:
        z = gaussian.sample(seeds)
        encoded.append(tf.tanh(z))
        entropies.append(-SquashedGaussian(gaussian).log_probability_of_z(z))
    inputs = critic_input(actions, tf.concat(encoded, axis=-1), part_seed, chances)
    return Draw(inputs, tf.stack(entropies, axis=-1), gaussian, z)


def critic_input(
    actions: ActionCodec,
    encoded: tf.Tensor,
    seed: tf.Tensor | None = None,
    chances: tf.Tensor | None = None,
) -> tf.Tensor:
    """Weights on the critic's outputs, followed by the rest of the `encoded` actions.

    The weights are `chances`, or else the one-hot choices. Of several choices, `seed` picks the
    one that each row weighs. Without a seed that is the first.
    """
    parts = len(actions.choices)
    if not parts:
        return encoded
    chosen, amounts = tf.split(encoded, [sum(actions.choices), actions.amounts], axis=-1)
    weights = chosen if chances is None else chances
    if parts == 1:
        return tf.concat([weights, amounts], axis=-1)
    picked = 0 if seed is None else noise.integers(seed, encoded.shape[0], parts)[:, None]
    is_picked = tf.equal(np.repeat(np.arange(parts), actions.choices), picked)
    others = tf.where(is_picked, 0.0, chosen)
    return tf.concat([tf.where(is_picked, weights, 0.0), others, amounts], axis=-1)
