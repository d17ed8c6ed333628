"""An action is a nest of parts, through environments, the replay, datasets and the export."""

import math

import gymnasium
import jax.numpy as jnp
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import tfrl
from tests.toys import ON_POLICY, random_log, small
from tfrl.datasets.saving import save_dataset

MIXED = Dict([("speed", Box(0, 10, (2,))), ("gear", Discrete(3, start=1))])
AMOUNTS = Tuple([Box(-1, 1, (1,)), Dict(flow=Box(5, 6, (2,)))])
CHOICES = Dict(door=Discrete(2), lights=MultiDiscrete([2, 3]))


class Checks(gymnasium.Env):
    observation_space = Box(-1, 1, (1,))

    def __init__(self, action_space=MIXED):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype("f"), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.reset()[0], 1.0, self.np_random.random() < 0.4, False, {}


class Drive(tfrl.TensorEnv):
    """One step. The best gear is 3, and the best speeds are 2 and 7."""

    observation_space, action_space = Box(-1, 1, (1,)), MIXED

    def reset(self, seeds):
        return tfrl.noise.uniform(seeds, 1, -1.0, 1.0)

    def step(self, state, action, seeds):
        reward = tf.cast(action["gear"] == 3, tf.float32)
        reward -= tf.reduce_sum(tf.abs(action["speed"] - [2.0, 7.0]), axis=1) / 5
        return state, reward, tf.ones_like(reward, tf.bool)


@pytest.mark.parametrize(
    ("algo", "space"),
    [*((algo, MIXED) for algo in ON_POLICY), ("sac", AMOUNTS), ("ppo-memory", CHOICES)],
)
def test_an_environment_gets_actions_in_its_own_structure(algo, space):
    agent, env = small(algo, "eager"), tfrl.EnvConfig(Checks, {"action_space": space})
    agent.fit(env, steps=16, verbose=0)
    assert agent.evaluate(env, episodes=2) >= 1
    assert space.contains(agent.act([0.5]))


@pytest.mark.parametrize("algo", ["td3", "dqn", "cql", "bcq"])
def test_an_agent_that_cannot_mix_choices_and_amounts_says_so(algo):
    with pytest.raises(tfrl.InputError, match="cannot mix choices and amounts"):
        small(algo).build(Checks())


def test_each_part_is_learned_and_exported(tmp_path):
    agent = small("a2c", num_envs=32, learning_rate=0.01, initial_log_std=-1.0)
    history = agent.fit(Drive(), steps=25_600, validation_data=Drive(), verbose=0).history
    assert history["val_return"][0] > 0.8
    agent.save(tmp_path / "agent.keras")
    seen = np.float32([[-0.5], [0.5]])
    actions = keras.saving.load_model(tmp_path / "agent.keras").predict(seen)
    assert actions["gear"].tolist() == [3, 3]
    np.testing.assert_allclose(actions["speed"], [[2, 7]] * 2, atol=0.5)

    agent.export(tmp_path / "model")
    signatures = tf.saved_model.load(tmp_path / "model").signatures
    served = signatures["serving_default"](observation=seen)
    assert served.keys() == {"action_gear", "action_speed"}
    np.testing.assert_allclose(served["action_speed"], actions["speed"], rtol=1e-6)
    drawn = signatures["sample_logged"](observation=seen, seed=tf.constant([1, 2], tf.int64))
    sample = {"gear": drawn["action_gear"], "speed": drawn["action_speed"]}
    np.testing.assert_allclose(drawn["log_probability"], agent.log_probability(seen, sample), 1e-4)


def test_a_mixed_actions_density_is_the_product_of_its_parts():
    agent = small("ppo", initial_log_std=math.log(0.2))
    agent.build(Checks())
    agent.actor.tower.top.set_weights([np.zeros((8, 5)), np.r_[np.log([1, 1, 2]), 0, 0]])
    # A deviation of 0.2, with the bounds at -1 and 1, is 1 in a range of 10.
    expected = math.log(0.5) - math.log(2 * math.pi) - 0.5 * (1**2 + 2**2)
    found = agent.log_probability([[0.0]], {"gear": [3], "speed": [[6.0, 3.0]]})
    assert found == pytest.approx([expected], abs=1e-5)


def test_a_jax_env_gets_its_parts():
    def step(state, action, key):
        return state, action["gear"] + 0 * action["speed"][1], jnp.bool_(True)

    env, agent = tfrl.JaxEnv(lambda key: jnp.zeros(1), step, Box(-1, 1, (1,)), MIXED), small("a2c")
    agent.build(env)
    assert agent.evaluate(env, episodes=1) == agent.act([0.0])["gear"]


@pytest.mark.parametrize("name", ["log.npz", "log.h5", "log.csv", "log.parquet", "minari/log-v0"])
@pytest.mark.parametrize("space", [MIXED, AMOUNTS], ids=["mixed", "amounts"])
def test_a_log_keeps_the_parts(name, space, tmp_path):
    log = random_log(lambda: Checks(space), 20)
    save_dataset(log, tmp_path / name)
    read = tfrl.load_dataset(tmp_path / name)
    assert read.action_space == space
    np.testing.assert_equal(read.actions, log.actions)


def test_cloning_reads_a_tables_parts_by_name():
    columns = {"x": [0.0, 0.1] * 8, "gear": 2, "speed_0": 1.0, "speed_1": 8.0, "episode": 0}
    roles = "observations=x,actions=gear+speed_0+speed_1"
    log = tfrl.load_dataset(pd.DataFrame(columns), columns=roles, env=Checks())
    assert "continuous and discrete" in log.describe()
    agent = small("bc", "graph", learning_rate=0.02)
    agent.fit(log, steps=200, verbose=0)
    action = agent.act([0.0])
    assert (action["gear"], *action["speed"]) == pytest.approx((2, 1, 8), abs=0.3)
