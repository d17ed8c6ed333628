"""Every registered agent, on how it learns."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.contract.test_own_networks import action_space_of, flat, stepwise, update
from tests.toys import OFFLINE, Q_LEARNING, Match, Strict, all_but, small, source
from tfrl.agent.registry import AGENTS

RAW = {"normalize_observations": False, "normalize_rewards": False}
STEPS = {"reinforce": 16_000, "a2c": 25_600, **dict.fromkeys(["ppo", "trpo", "cvae"], 12_800)}


def learner(algo):
    options = AGENTS[algo].config_class.options()
    wishes = {"num_envs": 16, "batch_size": 64, "warmup_steps": 256, "exploration_noise": 0.3}
    settings = {name: value for name, value in wishes.items() if name in options}
    extra = {
        # Clipping pushes a wide Gaussian's best mean outwards, and 200 updates cannot narrow it.
        "a2c": {"num_envs": 32, "decay_steps": 25_600, "initial_log_std": -1.0},
        "reinforce": {"episodes_per_update": 64, "num_envs": 64, "longest_episode": 1},
        "bcq": {"max_perturbation": 1.0},
        "iql": {"beta": 10.0},
    }
    return small(algo, hidden_units=(32, 32), learning_rate=3e-3, **settings | extra.get(algo, {}))


@pytest.mark.parametrize("algo", all_but("bc", "rdpg", *Q_LEARNING))
def test_it_learns_an_easy_task_at_a_scale_far_from_one(algo):
    agent, env = learner(algo), Match(scale=1e4)
    agent.fit(
        source(algo, env, 1000), steps=STEPS.get(algo, 1000 if algo in OFFLINE else 4800), verbose=0
    )
    states = np.linspace(-0.9, 0.9, 19)[:, None]
    actions = agent.predict(1e4 * states)
    assert np.abs((actions[0] if agent.state_size else actions) - states / 2).mean() < 0.1


@pytest.mark.quick
@pytest.mark.parametrize("algo", ["ppo", "cvae", "pqn", "cql", "iql"])
def test_it_learns_a_choice(algo):
    agent = learner(algo)
    agent.fit(
        source(algo, Match(discrete=True), 400), steps=400 if algo in OFFLINE else 6400, verbose=0
    )
    assert agent.predict([[-0.9], [-0.4], [0.4], [0.9]]).tolist() == [0, 0, 1, 1]


def test_five_updates_take_five_rollouts_each_with_the_newest_weights():
    env, agent = Strict(), small("a2c", "graph", rollout_steps=32, initial_log_std=-12.0)
    learn = agent.train_step

    def learn_then_shift(rollout):
        top = agent.actor.tower.top
        bias = top.bias + 0.125
        logs = learn(rollout)
        top.kernel.assign(0 * top.kernel)
        top.bias.assign(bias)
        return logs

    agent.train_step = learn_then_shift
    assert agent.fit(env, steps=160, verbose=0).history["updates"] == [5]
    expected = np.repeat([0.125, 0.25, 0.375, 0.5], 32)
    assert len(env.taken) == 160
    np.testing.assert_allclose(np.ravel(env.taken)[32:], expected, atol=1e-3)


def weights_after(algo, how, seed):
    agent = small(algo, how, seed=seed, optimizer="sgd")
    agent.fit(
        source(algo, Match(algo in Q_LEARNING), 30), steps=3 if algo in OFFLINE else 16, verbose=0
    )
    return np.concatenate([network.flat_weights() for network in agent.networks.values()])


@pytest.mark.quick
@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac", "bcq"])
def test_a_seed_gives_the_same_weights_eagerly_and_under_xla(algo):
    eager = weights_after(algo, "eager", 0)
    np.testing.assert_allclose(weights_after(algo, "xla", 0), eager, atol=2e-3)
    assert np.abs(weights_after(algo, "eager", 1) - eager).max() > 0.1


@pytest.mark.parametrize("algo", ["a2c", "cvae", "sac", "td3"])
def test_compiled_steps_draw_new_noise(algo):
    env, agent = Strict(), small(algo, learning_rate=1e-12)
    env.observe = lambda: np.zeros(3, "f")
    agent.train_step = lambda batch: {}
    agent.fit(env, steps=40, verbose=0)
    inside = [action.item() for action in env.taken if abs(action) < 1]
    assert len(set(inside)) == len(inside) > 15


@pytest.mark.parametrize(
    "algo", [algo for algo, kind in AGENTS.items() if "tau" in kind.config_class.options()]
)
def test_an_update_moves_every_target_a_share_tau_towards_its_source(algo):
    agent, env = stepwise(algo, tau=0.25), Strict(action_space=action_space_of(algo))
    agent.build(env)
    names = [name for name in agent.networks if hasattr(agent, f"target_{name}")]
    before = {name: flat(getattr(agent, f"target_{name}")) for name in names}
    update(agent, algo, env)
    assert "critic" in names
    for name, start in before.items():
        moved = flat(agent.networks[name]) - start
        assert np.abs(moved).max() > 1e-5
        found = flat(getattr(agent, f"target_{name}"))
        np.testing.assert_allclose(found, start + 0.25 * moved, atol=2e-7, err_msg=name)


@pytest.mark.parametrize("algo", ["dqn", "cql", "sac", "td3", "bcq", "iql"])
def test_a_target_reads_the_next_observation_unless_the_episode_terminated(algo):
    def critic_loss(reached, discount):
        agent, space = stepwise(algo, **RAW), action_space_of(algo)
        agent.build(Strict(action_space=space))
        seen, after = ({"observation": tf.fill([2, 3], value)} for value in (0.5, reached))
        actions = tf.zeros([2, 1], tf.float32 if space.shape else tf.int64)
        ones = tf.ones([2])
        batch = tfrl.Transitions(seen, actions, ones, discount * ones, after, ones, tf.range(2))
        return float(agent.train_step(batch)["critic_loss"])

    assert critic_loss(0.5, 0.0) == critic_loss(-0.5, 0.0)
    assert critic_loss(0.5, 0.9) != critic_loss(-0.5, 0.9)
