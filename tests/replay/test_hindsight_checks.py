"""Hindsight agrees with the steps that it stored, or refuses."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TransformObservation, TransformReward

import tfrl
from tests.toys import random_log, small
from tfrl.envs.goals import ACHIEVED, DESIRED

GOALS = Dict(achieved_goal=Box(0, 2000, (1,)), desired_goal=Box(0, 2000, (1,)))


class Line(gymnasium.Env):
    """Moves from 0 by 1 a step. Reaching 3 pays 1 and ends the episode."""

    observation_space, action_space = GOALS, Box(-1, 1, (1,))

    def __init__(self, toll_at=None, crashes=False):
        self.steps, self.toll_at, self.crashes = 0, toll_at, crashes

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.observe(), {}

    def observe(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([3])}

    def step(self, action):
        self.place, self.steps = self.place + 1, self.steps + 1
        seen, info = self.observe(), {"toll": 4 * (self.steps == self.toll_at)}
        over = self.place == (2 if self.crashes else 3)
        return seen, self.compute_reward(*seen.values(), info), over, False, info

    def compute_reward(self, achieved, desired, info):
        return float(achieved[0] == desired[0]) - info.get("toll", 0)


class EndingLine(Line):
    def compute_terminated(self, achieved, desired, info):
        return achieved[0] == desired[0]


class GoesOn(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, _, _, info = self.env.step(action)
        return seen, reward, False, self.unwrapped.place == 5, info


class CompiledLine(tfrl.TensorEnv):
    observation_space, action_space, max_episode_steps = GOALS, Box(-1, 1, (1,)), 3

    def __init__(self, toll):
        self.toll = toll

    def reset(self, seeds):
        return tf.zeros_like(seeds, tf.float32)[:, None]

    def observe(self, state):
        return {"achieved_goal": state, "desired_goal": 0 * state + 3}

    def step(self, state, action, seeds):
        reward = self.compute_reward(*self.observe(state + 1).values(), None)
        return state + 1, reward - self.toll, reward > 0

    def compute_reward(self, achieved, desired, info):
        return tf.cast(achieved == desired, tf.float32)[:, 0]


def agent(how="eager", **settings):
    return small("td3", how, **{"hindsight_goals": 4, "warmup_steps": 400} | settings)


def less_one():
    return TransformReward(Line(), lambda reward: reward - 1)


def shifted_goal():
    def shift(seen):
        return seen | {"desired_goal": seen["desired_goal"] / 3}

    return TransformObservation(Line(), shift, GOALS)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (less_one, "a reward that compute_reward does not give"),
        (shifted_goal, "a reward that compute_reward does not give"),
        (lambda: Line(toll_at=20), "a reward that compute_reward does not give"),
        (lambda: GoesOn(EndingLine()), "though compute_terminated ends it"),
    ],
)
def test_a_step_that_disagrees_with_its_own_goal_is_refused(env, message):
    with pytest.raises(tfrl.InputError, match=message):
        agent().fit(env, steps=48, verbose=0)


def test_a_compiled_step_that_disagrees_is_refused():
    with pytest.raises(tfrl.InputError, match="a reward that compute_reward does not give"):
        agent("xla", warmup_steps=0).fit(CompiledLine(toll=1), steps=8, verbose=0)


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_log_that_disagrees_is_refused_even_after_a_fit(share):
    learner = agent(dataset_share=share)
    learner.fill_replay(random_log(Line, 12))
    learner.fit(Line, steps=8, verbose=0)
    learner.fill_replay(random_log(less_one, 20))
    with pytest.raises(tfrl.InputError, match="The replay holds a reward"):
        learner.fit(Line, steps=8, verbose=0)


@pytest.mark.parametrize(
    ("env", "ends_at_goals", "crash"),
    [
        (Line, True, None),
        (CompiledLine(toll=0), True, None),
        (lambda: GoesOn(Line()), False, None),
        (lambda: EndingLine(crashes=True), True, 2),
    ],
)
def test_a_new_goal_ends_an_episode_where_the_environment_would(env, ends_at_goals, crash):
    learner = agent()
    learner.fit(env, steps=24, verbose=0)
    loop = learner.trainer.loop
    batch = loop.replay.sample(tf.constant(0, tf.int64), 200, loop._goals)
    place, goal = (batch.next_observation[name].numpy()[:, 0] for name in (ACHIEVED, DESIRED))
    assert {1, 2, 3} <= set(goal)
    np.testing.assert_array_equal(batch.reward, place == goal)
    ends = ((place == goal) & ends_at_goals) | (place == crash)
    np.testing.assert_array_equal(batch.discount == 0, ends)


def test_rounding_at_a_threshold_is_no_disagreement():
    class Precise(Line):
        def step(self, action):
            # Just short of the threshold, which float32 rounds it on to.
            seen = {"achieved_goal": np.array([1000.5 - 1e-9]), "desired_goal": np.array([1000.0])}
            return seen, self.compute_reward(*seen.values(), {}), False, True, {}

        def compute_reward(self, achieved, desired, info):
            return float(abs(achieved[0] - desired[0]) < 0.5)

    assert agent().fit(Precise, steps=8, verbose=0).history["return"] == [1]
