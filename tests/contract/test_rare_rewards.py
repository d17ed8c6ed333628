"""By default an agent maximises the expected return, however rare and large a reward is."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tfrl
from tfrl.agent.registry import AGENTS
from tfrl.networks.normalizers import AdvantageScaler


class Gamble(tfrl.TensorEnv):
    """One step. Action 0 pays 0.5. Action 1 pays `usual`, but `rare` once in 500 times."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)

    def __init__(self, usual, rare):
        self.usual, self.rare = tf.Variable(usual), tf.Variable(rare)

    def reset(self, seeds):
        return tf.zeros([seeds.shape[0], 1])

    def step(self, state, action, seeds):
        is_rare = tfrl.noise.uniform(seeds, 1)[:, 0] < 0.002
        reward = tf.where(action == 0, 0.5, tf.where(is_rare, self.rare, self.usual))
        return state, reward, tf.ones_like(is_rare)

    def observe(self, state):
        return state


@pytest.mark.parametrize(
    ("algo", "steps"),
    [("ppo", 60_000), ("a2c", 60_000), ("trpo", 60_000), ("pqn", 60_000), ("dqn", 20_000)],
)
@pytest.mark.parametrize(("usual", "rare", "best"), [(1.0, -1500.0, 0), (0.0, 1500.0, 1)])
def test_the_action_with_the_higher_mean_wins(algo, steps, usual, rare, best):
    # PQN makes few updates, in which a narrower network does not always forget its first values.
    agent = AGENTS[algo](hidden_units=(32 if algo == "pqn" else 8,))
    agent.fit(Gamble(usual, rare), steps=steps, verbose=0)
    assert agent.act([0.0]) == best


@pytest.mark.quick
@pytest.mark.parametrize("algo", AGENTS)
def test_no_default_shrinks_a_large_reward(algo):
    config = AGENTS[algo]().config
    assert (config.reward_clip, config.max_gradient_norm) == (None, None)
    assert getattr(config, "huber_delta", None) is None


@pytest.mark.quick
def test_an_outlier_scales_the_batches_after_it_too():
    scaler, weights = AdvantageScaler(memory=5000), tf.ones(100)
    usual = tf.constant([3.0, -1.0] * 50)
    np.testing.assert_allclose(scaler.standardize(usual, weights, 1.0), (usual - 1) / 2, rtol=1e-6)
    assert scaler.kl_weight() == 0

    # The mean is 0 and the mean absolute deviation 20, so all beyond 200 counts as an outlier's.
    scaler.standardize(tf.constant([1000.0, -1000.0] + [0.0] * 98), weights, 1.0)
    excess = 2 * (1000**2 - 200**2) / 100
    # The critic's unit has doubled since, so the same advantages are half as large.
    found = scaler.standardize(usual / 2, weights, 2.0)
    np.testing.assert_allclose(found, (usual - 1) / np.sqrt(4 + excess / 3), rtol=1e-5)
    assert float(scaler.kl_weight()) == pytest.approx(0.3, rel=1e-3)
