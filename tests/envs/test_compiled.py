"""Environments in TensorFlow and JAX: masks, info, frame stacks, and the suites' ids."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.toys import small
from tfrl.envs.compiled.jax_env import JaxEnv
from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.making import open_bridge, open_for_training
from tfrl.serving.saved_policy import SavedPolicy


class Corridor(tfrl.TensorEnv):
    """Counts to 3. At count t only action t is allowed, and it pays 1 where others pay -100."""

    observation_space, action_space = Discrete(4), Discrete(3)

    def __init__(self, length=3):
        self.length = length

    def reset(self, seeds):
        return tf.zeros_like(seeds)

    def step(self, state, action, seeds):
        return state + 1, tf.where(action == state, 1.0, -100.0), state + 1 == self.length

    def action_mask(self, state):
        return tf.one_hot(state, 3)

    def info(self, state):
        return {"count": state, "is_success": state == 3}


def test_a_tensor_env_by_name_has_masks_info_and_a_stack():
    env = tfrl.EnvConfig(f"{__name__}:Corridor", frame_stack=2)
    agent = small("a2c")
    logs = agent.fit(env, steps=24, validation_data=env, log_info="count", verbose=0).history
    assert isinstance(agent.trainer.loop.envs, Simulator)
    scores = agent.evaluate(env, episodes=2, return_dict=True)
    for name, expected in {"return": 3, "info_count": 6, "success_rate": 1}.items():
        assert logs[name] == logs[f"val_{name}"] == [scores[name]] == [expected]
    view = env.make()
    view.reset()
    assert [view.step(action)[0].tolist() for action in range(3)] == [[0, 1], [1, 2], [2, 3]]


def test_a_fault_inside_the_graph_is_named():
    with pytest.raises(tfrl.InputError, match="an action_mask that allows no action"):
        small("a2c", "eager").fit(Corridor(length=4), steps=8, verbose=0)
    with pytest.raises(tfrl.InputError, match="'cots', but the environment's info has 'count'"):
        small("a2c", "eager").fit(Corridor(), steps=8, log_info="cots", verbose=0)


def test_a_twin_stacks_its_frames_as_the_original_does():
    env = tfrl.EnvConfig("CartPole-v1", frame_stack=3)
    agent = small("a2c", "graph")
    logs = agent.fit(env, steps=8, validation_data=env, verbose=0).history
    assert isinstance(agent.trainer.loop.envs, Simulator)
    assert logs["val_return"] == [agent.evaluate("CartPole-v1", seed=1_000_000)]


def guessing_game():
    """Shows a random sign, and pays 1 for naming it. Its state has a key and a leaf that widens."""
    import jax

    def reset(key):
        return {"sign": jax.random.rademacher(key, (1,)), "paid": 0, "key": jax.random.key(0)}

    def step(state, action, key):
        reward = ((state["sign"][0] > 0) == (action == 1)) * 1.0
        return reset(key) | {"paid": state["paid"] + reward / 2}, reward, False

    return JaxEnv(
        reset,
        step,
        Box(-1, 1, (1,)),
        Discrete(2),
        max_episode_steps=4,
        observe=lambda state: state["sign"],
        info=lambda state: {"paid": state["paid"]},
    )


def test_an_agent_learns_in_a_jax_env_and_its_export_holds_no_jax(tmp_path):
    env, agent = guessing_game(), small("a2c", learning_rate=0.05, num_envs=8)
    agent.fit(env, steps=3200, verbose=0)
    scores = agent.evaluate(env, log_info="paid:last", return_dict=True)
    assert scores == {"return": 4, "return_std": 0, "length": 4, "info_paid": 2}
    agent.export(tmp_path)
    assert SavedPolicy(tmp_path)({"observation": [[-1.0], [1.0]]})["action"].tolist() == [0, 1]
    assert b"XlaCallModule" not in (tmp_path / "saved_model.pb").read_bytes()


def test_a_jax_step_that_changes_its_states_shape_is_refused():
    def step(state, action, key):
        return state[:1], 0.0, False

    with pytest.raises(tfrl.InputError, match=r"shaped \(2,\), and `step` \(1,\)"):
        JaxEnv(lambda key: key * 0.0, step, Box(0, 1, (2,)), Discrete(2))


def test_a_gymnax_time_limit_is_a_truncation_and_a_fall_a_termination():
    def ending(limit):
        bridge = open_bridge(tfrl.EnvConfig("gymnax/CartPole-v1", max_episode_steps=limit), 1)
        bridge.reset(0)
        for time in range(1, 30):
            outcome = bridge.step(np.ones(1, int))
            if outcome.terminated[0] or outcome.truncated[0]:
                return time, outcome.terminated[0], outcome.truncated[0]

    assert ending(3) == (3, False, True)
    assert ending(None)[1:] == (True, False)
    with pytest.raises(tfrl.InputError, match="Did you mean gymnax/Breakout-MinAtar"):
        open_for_training("gymnax/Breakout-Minatar", 1, 0)


@pytest.mark.parametrize("name", ["DiscountingChain-bsuite", "GaussianBandit-misc"])
def test_a_gymnax_task_that_shows_its_clock_terminates_by_it(name):
    env = tfrl.EnvConfig(f"gymnax/{name}", {"max_steps_in_episode": 2}).make()
    env.reset(seed=0)
    assert [env.step(0)[2] for _ in range(2)] == [False, True]


def test_a_pgx_game_has_masks_and_an_opponent_that_answers_each_move():
    simulator = open_for_training("pgx/tic_tac_toe", 64, 0)
    world, seen = simulator.reset(tf.constant(0, tf.int64))
    free = np.sum(seen["action_mask"], axis=1)
    assert set(free) == {8, 9}
    first_free = tf.argmax(seen["action_mask"], axis=1)
    outcome = simulator.step(world, first_free, tf.constant(1, tf.int64))[1]
    assert (np.sum(outcome.observation["action_mask"], axis=1) == free - 2).all()
    assert not np.any(outcome.reward)
