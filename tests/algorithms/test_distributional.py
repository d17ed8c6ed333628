"""Critics that predict a distribution of returns, and the networks that SAC gives them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from tests.toys import Endings, Match, Pays, random_log, small

RAW = {"normalize_observations": False, "normalize_rewards": False}
SEEN = {"observation": tf.zeros([2, 1])}


def predicting(tower, chances):
    tower.top.set_weights([np.zeros(tower.top.kernel.shape), np.log(np.add(chances, 1e-30))])


def test_the_target_is_the_lower_critics_distribution_moved_by_the_reward():
    agent = small("td3", "eager", atoms=5, **RAW)
    agent.build(Match())
    # With a quarter more room than this, the atoms are -4, -2, 0, 2 and 4.
    agent.largest_return.include(tf.constant([-3.2]))
    predicting(agent.target_critic.towers[0], [0, 0, 0, 0, 1])
    predicting(agent.target_critic.towers[1], [0.25, 0, 0, 0, 0.75])
    given, learn = [], agent.critic.learn
    agent.critic.learn = lambda data: given.append(data[1]) or learn(data)
    rewards, discounts = tf.constant([1.0, -0.5]), tf.constant([0.5, 0.0])
    agent.train_step(
        tfrl.Transitions(SEEN, tf.zeros([2, 1]), rewards, discounts, SEEN, tf.ones(2), None)
    )
    # The first row's returns are -1 and 3, and the second row's is -0.5.
    expected = [[0, 0.125, 0.125, 0.375, 0.375], [0, 0.25, 0.75, 0, 0]]
    np.testing.assert_allclose(given[0], expected, atol=1e-6)


@pytest.mark.parametrize("algo", ["dqn", "td3", "sac"])
def test_the_atoms_reach_a_value_that_no_episode_earns(algo):
    """An episode is cut after four steps, which earn 3,439 of the 10,000 that a state is worth."""
    fixed = {"temperature": 1e-6, "tune_temperature": False} if algo == "sac" else {}
    moving = {"target_interval": 1} if algo == "dqn" else {}
    settings = {"gamma": 0.9, "tau": 0.1, "learning_rate": 0.01, "updates_per_step": 1.0}
    agent = small(algo, atoms=21, unit_norm=True, **settings, **fixed, **moving)
    env = tfrl.EnvConfig("Pays-v0", kwargs={"pay": 1000, "algo": algo})
    agent.fit(env, steps=1500, verbose=0)
    np.testing.assert_allclose(agent.value([[-0.5], [0.5]]), 10_000, rtol=0.03)
    for layer in agent.critic.towers[0].hidden:
        np.testing.assert_allclose(np.linalg.norm(layer.dense.kernel, axis=0), 1, atol=1e-3)


@pytest.mark.parametrize(("settings", "online"), [({}, 3), ({"n_step": None}, 3 + 1.5 + 0.75)])
def test_a_log_sets_the_atoms_too_and_its_rewards_are_not_summed(settings, online):
    agent, shown = small("sac", "eager", gamma=0.5, **RAW, **settings), []
    step = agent.train_step
    agent.train_step = lambda batch: shown.append(batch) or step(batch)
    agent.fit(
        random_log(tfrl.EnvConfig(lambda: Pays(3), max_episode_steps=5), 50), steps=2, verbose=0
    )
    assert float(agent.largest_return.size) == pytest.approx(6)
    assert set(shown[0].reward.numpy()) == {3}

    agent.fit(lambda: Pays(3), steps=24, verbose=0)
    assert max(shown[-1].reward) == online


@pytest.mark.quick
@pytest.mark.parametrize(
    ("space", "loss", "atoms"),
    [(Box(-1, 1), None, 101), (Box(-1, 1), "huber", 1), (Discrete(17), None, 1)],
)
def test_sac_predicts_plain_returns_where_atoms_would_not_do(space, loss, atoms, tmp_path):
    agent = tfrl.SAC(hidden_units=(4,))
    agent.compile(loss=loss and {"critic": loss})
    agent.build((Endings.observation_space, space))
    agent.save(tmp_path / "agent.keras")
    assert keras.saving.load_model(tmp_path / "agent.keras").critic.head.units == atoms


@pytest.mark.quick
def test_sacs_sizes_follow_what_is_given():
    def sizes(agent):
        return agent.config.units_of("actor"), agent.config.units_of("critic")

    assert sizes(tfrl.SAC(hidden_units=(8,))) == ((8,), (8,))
    assert sizes(tfrl.SAC(full_size=True)) == ((256,) * 4, (512,) * 4)
    agent = tfrl.SAC(critic_units=(8,), updates_per_step=1.0)
    agent.configure(full_size=True)
    assert (*sizes(agent), agent.config.updates_per_step) == ((256,) * 4, (8,), 1.0)


@pytest.mark.parametrize(
    ("arguments", "scale"),
    [
        ({}, 6),
        ({"critic_action_scale": 5}, 5),
        ({"bodies": {"critic": keras.Sequential([keras.layers.Dense(72)])}}, 1),
    ],
)
def test_sacs_critics_weigh_two_amounts_as_they_do_72_readings(arguments, scale):
    agent = tfrl.SAC(hidden_units=(), atoms=1, **RAW, **arguments)
    agent.build((Box(-1, 1, (72,)), Box(-1, 1, (2,))))
    reads_last_amount = np.eye(74)[:, -1:]
    for tower in [*agent.critic.towers, *agent.target_critic.towers]:
        tower.top.set_weights([reads_last_amount, np.zeros(1)])
    seen, actions = np.ones((1, 72), "f"), np.float32([[1, 0.5]])
    assert agent.q_values(seen, actions) == pytest.approx([0.5 * scale])
    assert agent.target_critic.mean((seen, actions)).numpy() == pytest.approx([0.5 * scale])


@pytest.mark.parametrize(("readings", "scale"), [(32, 1), (49, 7)])
def test_a_few_readings_need_no_scale_and_images_and_choices_are_none(readings, scale):
    camera = Box(0, 255, (8, 8, 1), np.uint8)
    seen = Dict(camera=camera, gear=Discrete(50), speed=Box(-1, 1, (readings,)))
    agent = tfrl.SAC(hidden_units=())
    agent.build((seen, Box(-1, 1, (1,))))
    assert agent.critic.action_scale == scale
