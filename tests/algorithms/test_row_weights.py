"""Every loss of every agent that learns from stored steps counts each row by its weight."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.toys import small
from tfrl.batches.experience import Lookahead

BOX, CHOICES = Box(-1, 1, (1,)), Discrete(3)
PENALTIES = {"mean_lambda": 0.1, "std_lambda": 0.1, "z_lambda": 0.1}
CASES = {
    "sac": ("sac", BOX, PENALTIES),
    "sac-value": ("sac", BOX, {"value_network": True}),
    "td3": ("td3", BOX, {"actor_interval": 1}),
    "td3-bc": ("td3", BOX, {"actor_interval": 1, "cloning_weight": 0.4}),
    "rdpg": ("rdpg", BOX, {"actor_interval": 1, "cloning_weight": 0.4, "form": "window"}),
    "dqn": ("dqn", CHOICES, {}),
    "cql": ("cql", CHOICES, {}),
    "iql": ("iql", BOX, {}),
    "bcq": ("bcq", BOX, {}),
    "bcq-discrete": ("bcq", CHOICES, {}),
    "bc": ("bc", BOX, {}),
}


def stepper(algo, space, settings):
    """A function that gives each network's move in one update, always from the same start."""
    agent = small(algo, "eager", optimizer="sgd", learning_rate=0.1, **settings)
    agent.build((Box(-9, 9, (2,)), space))
    start = agent.get_weights()
    before = {name: network.flat_weights() for name, network in agent.networks.items()}

    def step(second_row, weights):
        rows = tf.constant([[0.5], [second_row]])
        seen = {"observation": tf.concat([rows, -rows], 1)}
        actions = rows / 3 if space is BOX else tf.cast(rows, tf.int64)
        batch = (seen, actions, rows[:, 0], tf.fill([2], 0.5), seen, tf.constant(weights))
        lookaheads = (Lookahead(*batch[2:5]),) * len(getattr(agent.batch_spec(), "lookaheads", ()))
        agent.set_weights(start)
        agent.train_step(tfrl.Transitions(*batch, tf.range(2), lookaheads=lookaheads))
        return {name: agent.networks[name].flat_weights() - each for name, each in before.items()}

    return step


@pytest.mark.parametrize("case", CASES)
def test_a_row_without_weight_moves_no_network(case):
    step = stepper(*CASES[case])
    first, second, counted = step(1.0, [1.0, 0.0]), step(2.0, [1.0, 0.0]), step(2.0, [1.0, 1.0])
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=1e-7, err_msg=name)
        assert np.abs(first[name] - counted[name]).max() > 1e-6, name


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_small_weights_do_not_shift_the_balance_of_an_actors_terms(algo):
    settings = {"sac": PENALTIES, "td3": CASES["td3-bc"][2]}[algo]
    step = stepper(algo, BOX, settings | {"critic_learning_rate": 1e-20})
    np.testing.assert_allclose(
        step(2.0, [0.02, 0.01])["actor"], step(2.0, [1.0, 0.5])["actor"], atol=1e-6
    )
