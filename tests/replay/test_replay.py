import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict

from tfrl import InputError
from tfrl.batches.experience import Experience
from tfrl.batches.specs import SequenceSpec, TransitionSpec
from tfrl.envs.goals import ACHIEVED, DESIRED, Goals
from tfrl.replay.frames import Stack, find_stack
from tfrl.replay.priorities import SumTree
from tfrl.replay.replay import Replay, SamplingSettings
from tfrl.replay.storage import Storage
from tfrl.spaces.spaces import Spaces

pytestmark = pytest.mark.quick

NUMBER = Box(-1e6, 1e6, (1,))
SPACES = Spaces(NUMBER, Box(-1, 1, (1,)))
IMAGES = Spaces(Box(0, 255, (84, 84, 4), np.uint8), Box(-1, 1, (1,)))
SEED = tf.constant(0, tf.int64)


def halving():
    return SamplingSettings(gamma=0.5)


def filled(capacity, steps, episode_length, lanes=1, spec=None, terminates=False):
    """Step t of lane k sees 1000 k + t + 1, acts and earns the same, and leads to a half more."""
    replay = Replay(Storage(SPACES, capacity, lanes), spec or TransitionSpec(1), halving)
    for time in range(steps):
        name = tf.constant((1000 * np.arange(lanes) + time + 1).reshape(1, lanes, 1), tf.float32)
        no = tf.zeros([1, lanes], tf.bool)
        ended = no | ((time + 1) % episode_length == 0)
        flags = (ended, no) if terminates else (no, ended)
        seen, reached = {"observation": name}, {"observation": name + 0.5}
        replay.add(Experience(seen, name, name[..., 0], *flags, reached, ~no))
        replay.add(Experience(seen, -name, -name[..., 0], no, no, reached, no))
    return replay


@pytest.mark.parametrize(("steps", "held"), [(2, range(1, 3)), (23, range(17, 24))])
def test_samples_are_the_newest_valid_rows_with_their_own_successors(steps, held):
    batch = filled(7, steps, 3).sample(SEED, 500)
    assert set(batch.reward.numpy()) == set(held)
    np.testing.assert_array_equal(batch.next_observation["observation"], batch.action + 0.5)
    np.testing.assert_array_equal(batch.discount, 0.5)


@pytest.mark.parametrize("terminates", [False, True])
def test_n_steps_stop_at_an_episodes_end_and_at_the_newest_step(terminates):
    batch = filled(6, 7, 5, spec=TransitionSpec(1, n_step=3), terminates=terminates).sample(
        SEED, 99
    )
    columns = (
        batch.action[:, 0],
        batch.reward,
        batch.discount,
        batch.next_observation["observation"][:, 0],
    )
    end = 0 if terminates else 1
    assert set(zip(*(column.numpy() for column in columns), strict=True)) == {
        (2, 2 + 3 / 2 + 4 / 4, 1 / 8, 4.5),
        (3, 3 + 4 / 2 + 5 / 4, end / 8, 5.5),
        (4, 4 + 5 / 2, end / 4, 5.5),
        (5, 5, end / 2, 5.5),
        (6, 6 + 7 / 2, 1 / 4, 7.5),
        (7, 7, 1 / 2, 7.5),
    }


def test_sequences_stay_in_one_episode_and_know_the_action_before():
    steps, previous = filled(60, 47, 10, lanes=2, spec=SequenceSpec(1, 3, 2)).sample(SEED, 400)
    learned = set()
    for names, valid, before in zip(
        *map(np.array, (steps.reward, steps.weight > 0, previous)), strict=True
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
    storage = filled(20, 4, 10).storage
    storage.end_episodes()
    assert storage.ended(tf.range(4)).numpy().tolist() == [False, False, False, True]


# Priorities.


def test_rows_are_drawn_by_their_errors_and_weighed_back():
    replay = filled(4, 3, 9, spec=TransitionSpec(1, priority_exponent=0.5, importance_exponent=0.5))
    batch = replay.sample(SEED, 60)
    replay.report(batch, -(batch.reward**2))
    no, name = tf.zeros([1, 1], tf.bool), tf.fill([1, 1, 1], 4.0)
    seen = {"observation": name}
    replay.add(Experience(seen, name, name[..., 0], no, no, seen, ~no))

    batch, priorities = replay.sample(SEED, 20_000), np.array([1, 2, 3, 3])
    names = batch.reward.numpy().astype(int) - 1
    np.testing.assert_allclose(np.bincount(names) / 20_000, priorities / 9, atol=0.01)
    np.testing.assert_allclose(batch.weight, priorities[names] ** -0.5, rtol=1e-4)


def test_a_deep_sum_tree_draws_only_what_was_set():
    tree, places = SumTree(40_000), tf.constant([0, 1023, 1024, 39_999], tf.int64)
    tree.set(places, tf.constant([1.0, 5.0, 3.0, 4.0]))
    tree.set(places[1:2], tf.constant([0.0]))
    indices, values = tree.draw(SEED, 8000)
    found, counts = np.unique(indices, return_counts=True)
    assert found.tolist() == [0, 1024, 39_999]
    np.testing.assert_allclose(counts / 8000, [1 / 8, 3 / 8, 4 / 8], atol=0.02)
    assert set(values.numpy()) == {1, 3, 4}


# Hindsight.


@pytest.mark.parametrize("rollout_steps", [1, 6])
def test_goals_come_from_later_in_the_same_episode_and_are_judged_anew(rollout_steps):
    spaces = Spaces(Dict(achieved_goal=NUMBER, desired_goal=NUMBER), SPACES.action)
    replay = Replay(Storage(spaces, 16), TransitionSpec(1, hindsight_goals=3), halving)
    for times in np.arange(18, dtype="f").reshape(-1, rollout_steps, 1, 1):
        seen, reached = ({ACHIEVED: times + step, DESIRED: 0 * times - 1} for step in (0, 1))
        ended = times[..., 0] % 4 == 3
        steps = Experience(
            seen, times, 0 * times[..., 0], ended & False, ended, reached, ended | True
        )
        replay.add(tf.nest.map_structure(tf.constant, steps))
    methods = {
        "compute_reward": lambda achieved, desired, _: float(achieved[0] == desired[0]),
        "compute_terminated": lambda achieved, desired, _: bool(achieved[0] == desired[0]),
    }
    batch = replay.sample(SEED, 4000, Goals(methods.get, spaces, in_graph=False))

    times, goals = batch.action.numpy()[:, 0], batch.observation[DESIRED].numpy()[:, 0]
    np.testing.assert_array_equal(batch.next_observation[DESIRED][:, 0], goals)
    assert np.mean(goals[times >= 4] > 0) == pytest.approx(0.75, abs=0.03)
    # The first episode has lost its start to the ring, and keeps its own goals.
    later = {(t, g) for t in range(4, 18) for g in range(t + 1, min(t // 4 * 4 + 4, 18) + 1)}
    assert set(zip(times[goals > 0], goals[goals > 0], strict=True)) == later
    np.testing.assert_array_equal(batch.reward, goals == times + 1)
    np.testing.assert_array_equal(batch.discount, 0.5 * (goals != times + 1))


# Frames.


def stacked_episodes(random, layout, lengths):
    """Pairs of stacks of three frames, which start with an episode's first frame repeated."""
    for length in lengths:
        frames = random.integers(256, size=(length + 1, 2, 2), dtype=np.uint8)
        frames = np.concatenate([frames[:1], frames[:1], frames])
        stacks = [np.moveaxis(frames[t : t + 3], 0, layout) for t in range(length + 1)]
        yield from ((stacks[t], stacks[t + 1], t == length - 1) for t in range(length))


@pytest.mark.parametrize("layout", [0, -1])
@pytest.mark.parametrize("longest", [3, 200])
def test_frames_read_back_exactly_over_many_wraps(layout, longest):
    random = np.random.default_rng(0)
    lanes = [
        list(stacked_episodes(random, layout, random.integers(1, longest + 1, 400)))[:400]
        for _ in range(2)
    ]
    seen, reached, ended = (
        np.stack([[step[part] for step in lane] for lane in lanes], 1) for part in range(3)
    )
    stack = find_stack(seen[:, 0], reached[:, 0])
    assert (stack.depth, stack.frame_size) == (3, 4)
    spaces = Spaces(Box(0, 255, seen.shape[2:], np.uint8), SPACES.action)
    storage = Storage(spaces, 200, 2, stacks={"observation": stack}, most_steps=4)
    replay, names = (
        Replay(storage, TransitionSpec(1), halving),
        np.arange(800, dtype="f").reshape(400, 2),
    )
    steps = Experience(
        {"observation": seen},
        names[..., None],
        names,
        ended & False,
        ended,
        {"observation": reached},
        ended | True,
    )
    add = tf.function(replay.add, autograph=False)
    for first in range(0, 400, 4):
        add(tf.nest.map_structure(lambda x, first=first: x[first : first + 4], steps))

    batch = replay.sample(SEED, 5000)
    times, lanes = np.divmod(batch.reward.numpy().astype(int), 2)
    np.testing.assert_array_equal(batch.observation["observation"], seen[times, lanes])
    np.testing.assert_array_equal(batch.next_observation["observation"], reached[times, lanes])
    # Short episodes share few frames, so fewer of their steps fit.
    held = len(set(zip(times, lanes, strict=True)))
    assert held == 200 if longest == 200 else 80 < held < 200


def test_a_million_atari_steps_take_under_eight_gigabytes(monkeypatch):
    asked = []
    monkeypatch.setattr(
        "tfrl.replay.storage.require_memory", lambda _, size, __: asked.append(size) or 1 / 0
    )
    stacks = {"observation": Stack(84 * 84, 4, 1)}
    with pytest.raises(ZeroDivisionError):
        Storage(IMAGES, 10**6, stacks=stacks, most_steps=4)
    assert asked[0] < 8e9

    monkeypatch.setattr(
        "tfrl.replay.storage.require_memory", lambda _, size, __: asked.append(size)
    )
    state = Storage(IMAGES, 1000, stacks=stacks, most_steps=4).state
    assert sum(part.variable.numpy().nbytes for part in state.values()) < 1.01 * asked[1]


def test_a_replay_too_large_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"needs 56,458\.0 GB.*replay_capacity"):
        Storage(IMAGES, 10**9)
