"""The benchmarks' tasks and verdicts, among them those that need a GPU to be seen."""

import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from benchmarks import tasks
from benchmarks.gpu.agreement import CheckError, largest_gap
from benchmarks.runners.frames import StackedFrames
from benchmarks.runners.protocol import mean_return
from tests.toys import python

ACTIONS = np.linspace(-2, 2, 256, dtype=np.float32)[:, None]


def changed(rows: int, by: float) -> np.ndarray:
    others = ACTIONS.copy()
    others[:rows] += by
    return others


def test_without_a_gpu_the_command_says_so_in_one_line():
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu"],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    (line,) = (done.stdout + done.stderr).splitlines()
    assert "no GPU" in line
    assert done.returncode == 1


@pytest.mark.parametrize("rows, by", [(256, 1e-4), (1, 1.0)], ids=["rounding", "a near tie"])
def test_actions_agree_in_spite_of(rows, by):
    assert largest_gap(ACTIONS, changed(rows, by), "here") == pytest.approx(by, rel=0.01)


@pytest.mark.parametrize(
    "actions, others, message",
    [
        (ACTIONS, changed(8, 0.014), "8 of 256 actions differ here"),
        (ACTIONS, changed(1, np.nan), "not finite"),
        (ACTIONS, ACTIONS[:, 0], "shapes differ"),
        (np.array([0, 1, 1]), np.array([0, 1, 0]), "1 of 3 actions differ"),
    ],
)
def test_the_comparison_fails_when_actions_differ(actions, others, message):
    with pytest.raises(CheckError, match=message):
        largest_gap(actions, others, "here")


def test_a_rehearsal_trains_exports_and_compares():
    finished = python("-m", "benchmarks.gpu", "--rehearse", "--parts=checks", "--agents=bc")
    assert finished.returncode == 0, finished.stderr
    assert re.search(r"^\| bc \|.*\| passed \|$", finished.stdout, re.M)


@pytest.mark.parametrize("solve, success_rate", [(True, 1.0), (False, 0.0)])
def test_a_goal_task_is_scored_by_its_success_rate(solve, success_rate):
    def policy(goals):
        return np.argmax(goals["achieved_goal"] != goals["desired_goal"], axis=1) * solve

    def make():
        return tasks.RewardSuccess(gymnasium.make("benchmarks.tasks:BitFlip15-v0"))

    assert mean_return(make, policy, episodes=20) == success_rate


def test_bit_flipping_recomputes_a_batch_of_its_own_steps():
    env, random, steps = tasks.BitFlip(bits=2), np.random.default_rng(0), []
    for seed in range(20):
        env.reset(seed=seed)
        goals, reward, terminated, _, _ = env.step(random.integers(2))
        steps.append((goals["achieved_goal"], goals["desired_goal"], reward, terminated))
    achieved, desired, rewards, ends = map(np.array, zip(*steps, strict=True))
    assert set(rewards) == {-1, 0}
    np.testing.assert_array_equal(env.compute_reward(achieved, desired, None), rewards)
    np.testing.assert_array_equal(env.compute_terminated(achieved, desired, None), ends)


def test_stacked_frames_move_on_by_one_frame_in_both_layouts():
    ours, theirs = StackedFrames(), StackedFrames(channels_first=True)
    before, _ = ours.reset()
    theirs.reset()
    for _ in range(5):
        after = ours.step(0)[0]
        np.testing.assert_array_equal(after[..., :3], before[..., 1:])
        np.testing.assert_array_equal(after.transpose(2, 0, 1), theirs.step(0)[0])
        assert (after[..., 3] != before[..., 3]).any()
        before = after
