import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

from tfrl import InputError
from tfrl.data.experience import Experience
from tfrl.data.replay import Replay
from tfrl.envs.spaces import Spaces

SPACES = Spaces(Box(-1e6, 1e6, (1,)), Box(-1, 1, (1,)))
IMAGES = Spaces(Box(0, 255, (84, 84, 4), np.uint8), Box(-1, 1, (1,)))
SEED = tf.constant(0, tf.int64)


def filled(capacity, steps, episode_length, lanes=1):
    """Step t of lane k sees 1000 k + t + 1, acts the same, and leads to a half more."""
    replay = Replay(SPACES, capacity, lanes)
    for time in range(steps):
        name = tf.constant((1000 * np.arange(lanes) + time + 1).reshape(1, lanes, 1), tf.float32)
        no = tf.zeros([1, lanes], tf.bool)
        ended = no | ((time + 1) % episode_length == 0)
        seen, reached = {"observation": name}, {"observation": name + 0.5}
        replay.add(Experience(seen, name, name[..., 0], no, ended, reached, ~no))
        replay.add(Experience(seen, -name, -name[..., 0], no, no, reached, no))
    return replay


@pytest.mark.parametrize(("steps", "held"), [(2, range(1, 3)), (23, range(17, 24))])
def test_samples_are_the_newest_valid_rows_with_their_own_successors(steps, held):
    batch = filled(7, steps, 3).sample(SEED, 500)
    assert set(batch.reward.numpy()) == set(held)
    np.testing.assert_array_equal(batch.next_observation["observation"], batch.action + 0.5)
    np.testing.assert_array_equal(batch.truncated, batch.reward % 3 == 0)


def test_sequences_stay_in_one_episode_and_know_the_action_before():
    steps, previous = filled(60, 47, 10, lanes=2).sample_sequences(SEED, 400, length=3, burn_in=2)
    learned = set()
    for names, valid, before in zip(
        *map(np.array, (steps.reward, steps.valid, previous)), strict=True
    ):
        first = names[0] % 1000
        opens = first % 10 == 1 or first == 18  # An episode's start, or the oldest row.
        assert before[0] == (0 if opens else names[0] - 1)
        times = first + np.arange(5)
        real = ((times - 1) // 10 == (first - 1) // 10) & (times <= 47)
        np.testing.assert_array_equal(valid, real & (opens | (np.arange(5) >= 2)))
        np.testing.assert_array_equal(names[real], names[0] + np.arange(5)[real])
        assert valid.any()
        learned |= set(names[valid])
    assert learned == {*range(18, 48), *range(1018, 1048)}


def test_a_restart_ends_the_episode_in_progress():
    replay = filled(20, 4, 10)
    replay.end_episodes()
    batch = replay.sample(SEED, 50)
    np.testing.assert_array_equal(batch.truncated, batch.reward == 4)


def test_images_stay_bytes_and_nothing_else_is_held():
    held = sum(variable.numpy().nbytes for variable in Replay(IMAGES, 100).variables)
    assert held < 1.02 * 100 * (2 * 84 * 84 * 4 + 4 + 4 + 2)


def test_a_replay_too_large_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"needs 56,458\.0 GB.*replay_capacity"):
        Replay(IMAGES, 10**9)
