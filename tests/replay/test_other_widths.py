"""A replay keeps its steps when the number of environments changes."""

import itertools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv

from tests.toys import actions_for, random_log, small

pytestmark = pytest.mark.filterwarnings("ignore:No episode ended")


def numbered(algo, shape=(1,), dtype=np.float32):
    """Episodes of five steps. Each shows a number that no other has, and pays it."""
    starts = itertools.count(0, 6)

    class Numbered(gymnasium.Env):
        observation_space, action_space = Box(0, 255, shape, dtype), actions_for(algo)

        def reset(self, *, seed=None, options=None):
            self.number = next(starts) % 252
            return np.full(shape, self.number, dtype), {}

        def step(self, action):
            self.number += 1
            return np.full(shape, self.number, dtype), self.number, self.number % 6 == 5, False, {}

    return Numbered


def rewards_held(agent):
    storage = agent.trainer.replays.replay.storage
    steps = storage.read(tf.constant(storage.held_rows()))
    seen = np.reshape(steps.observation["observation"], [len(steps.reward), -1])
    np.testing.assert_array_equal(seen[:, -1] + 1, steps.reward)
    # No sum of rewards and no sequence may run on into a step that did not follow.
    assert np.all((np.diff(steps.reward) == 1) | steps.ended[:-1])
    return steps.reward.numpy().tolist()


@pytest.mark.parametrize(
    ("algo", "settings"), [("dqn", {"priority_exponent": 0.5, "n_step": 3}), ("rdpg", {})]
)
def test_a_log_and_later_steps_outlast_each_change_of_width(algo, settings):
    env, agent = numbered(algo), small(algo, "eager", num_envs=4, warmup_steps=400, **settings)
    log = random_log(env, 11)
    agent.fill_replay(log)
    before = log.rewards.tolist()
    for source in (env(), SyncVectorEnv([env] * 3), env):
        agent.fit(source, steps=1, verbose=0)
        agent.trainer.loop.restart()
        held = rewards_held(agent)
        assert set(before) < set(held)
        before = held
    batch = agent.trainer.replays.sample(None)
    assert set(np.ravel(getattr(batch, "steps", batch).observation["observation"] + 1)) & set(held)


def test_images_stored_frame_by_frame_outlast_it_too(monkeypatch):
    monkeypatch.setattr("tfrl.training.replays._SMALL_COLUMN", 0)
    monkeypatch.setattr("tfrl.replay.replay._BLOCK_BYTES", 2000)
    env = numbered("dqn", (8, 8), np.uint8)
    agent = small("dqn", "eager", warmup_steps=400, rollout_steps=1)
    agent.fill_replay(log := random_log(env, 60))
    agent.fit(env(), steps=1, verbose=0)
    assert agent.trainer.replays.replay.storage.pools
    assert rewards_held(agent)[:60] == log.rewards.tolist()
