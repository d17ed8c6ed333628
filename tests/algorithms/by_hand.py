"""Agents whose outputs are set by hand, and batches for them, so that losses can be worked out."""

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl
from tests.toys import small
from tfrl.spaces.spaces import MASK, Spaces


def one_batch(action, reward, discount=0.0, masks=None):
    """Every row has the observation 0. `masks` holds the observations' and the next ones'."""
    rows = len(reward)
    seen, reached = ({"observation": tf.zeros([rows, 1])} for _ in range(2))
    if masks:
        seen[MASK], reached[MASK] = (tf.constant([mask] * rows, tf.bool) for mask in masks)
    numbers = (tf.constant(reward, tf.float32), tf.fill([rows], discount))
    return tfrl.Transitions(
        seen, tf.constant(action), *numbers, reached, tf.ones([rows]), tf.range(rows)
    )


def frozen(algo, space, masked=False, **settings):
    agent = small(algo, "eager", learning_rate=1e-12, normalize_rewards=False, **settings)
    agent.build(Spaces(Box(-1, 1, (1,)), space, masked))
    return agent


def always(outputs, *towers):
    for tower in towers:
        tower.top.set_weights([0 * tower.top.kernel, np.array(outputs)])
