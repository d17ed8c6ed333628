"""Wrappers, frame stacks and a user's own metrics."""

import contextlib
import functools

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import tfrl
from tests.envs.simulators import Scale, Walk
from tests.toys import Strict, small
from tfrl.envs import wrappers
from tfrl.envs.info import parse_log_info
from tfrl.envs.making import open_bridge, open_for_training, spaces_of
from tfrl.runs.collecting import RandomPolicy
from tfrl.training import evaluation

WALK, SCALE = "tests.envs.simulators:Walk", "tests.envs.simulators.Scale"


class Zeros:
    def __init__(self, env):
        self.inputs = spaces_of(env).specs()

    def __call__(self, inputs):
        return {"action": np.zeros(len(inputs["observation"]), int)}


def score(env, episodes=1, log_info=None):
    return evaluation.score(Zeros(env), env, episodes, info_metrics=parse_log_info(log_info))


@pytest.mark.parametrize(
    ("given", "reward"),
    [
        ([Scale], 10),
        (f"{SCALE}(by=2), tests.envs.simulators:Scale(3)", 6),
        ([functools.partial(Scale, by=5), "ClipReward(0, 4)"], 4),
        (["ClipReward(0, 4)", lambda env: Scale(env, 5)], 5),
    ],
)
def test_wrappers_apply_innermost_first(given, reward):
    assert score(tfrl.EnvConfig(WALK, {"length": 1}, wrappers=given))["return"] == reward


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wrappers": "nowhere.Thing"}, "Cannot import the wrapper nowhere.Thing"),
        ({"wrappers": f"{SCALE}(by=print(1))"}, "plain Python values"),
        ({"wrappers": f"{SCALE}(times=2)"}, "Cannot wrap.*times"),
        ({"wrappers": [lambda env: None]}, "returned a NoneType"),
        ({"wrappers": [3]}, "takes names"),
        ({"frame_stack": 0}, "whole number from 1"),
        ({"training_wrappers": "FrameStackObservation(2)"}, "may not change the spaces"),
        ({"wrappers": SCALE, "vectorization": "envpool"}, "take no wrappers"),
        ({"address": "auto"}, "goes with"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(tfrl.InputError, match=message):
        open_for_training(tfrl.EnvConfig(WALK, **settings), 1, 0)


def test_a_wrapper_is_recorded_by_a_name_that_leads_back_to_it():
    assert wrappers.name_of(functools.partial(Scale, by=2)) == f"{SCALE}(by=2)"
    for nameless in (lambda env: env, functools.partial(Scale, by=object())):
        with pytest.raises(tfrl.InputError, match="no name to import it by"):
            wrappers.resolve(wrappers.name_of(nameless))


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_stack_holds_the_last_frames_of_one_episode(mode):
    def make():
        copied = TransformObservation(Walk(3), np.copy, None)
        return SyncVectorEnv([lambda: copied], autoreset_mode=mode) if mode else Walk(3)

    bridge = open_bridge(tfrl.EnvConfig(make, frame_stack=3), 1)
    seen, pairs = bridge.reset(0), []
    while len(pairs) < 6:
        outcome = bridge.step(np.zeros(1, int))
        if outcome.valid[0]:
            both = (seen, outcome.next_observation)
            pairs.append([(each["observation"].ravel() % 10).tolist() for each in both])
        seen = outcome.observation
    stacks = [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert pairs == 2 * [stacks[time : time + 2] for time in range(3)]


def test_stacked_choices_stay_choices_and_goals_stay_single():
    goal = Box(0, 1, (2,))
    space = Dict(gear=Discrete(3, start=1), achieved_goal=goal, desired_goal=goal)
    env = tfrl.EnvConfig(lambda: Strict(space), frame_stack=2).make()
    gears = MultiDiscrete([3, 3], start=[1, 1])
    assert env.observation_space == Dict(gear=gears, achieved_goal=goal, desired_goal=goal)
    assert env.reset(seed=0)[0] in env.observation_space


def test_an_agent_remembers_its_wrappers_and_scores_leave_out_those_for_training(tmp_path):
    env = tfrl.EnvConfig(
        WALK, {"length": 2}, wrappers=[Scale], frame_stack=2, training_wrappers=f"{SCALE}(3)"
    )
    agent = small("a2c", "eager")
    logs = agent.fit(env, steps=8, validation_data=env, log_info=["cost"], verbose=0).history
    assert (logs["return"], logs["val_return"]) == ([60], [20])
    assert logs["info_cost"] == logs["val_info_cost"] == [3]
    assert logs["success_rate"] == logs["val_success_rate"] == [1]
    agent.save(tmp_path / "agent.keras")
    scores = tfrl.load_agent(tmp_path / "agent.keras", trust=True).evaluate(WALK, return_dict=True)
    assert (scores["return"], scores["info_cost"]) == (20, 3)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize(
    ("reduction", "of_length"),
    [("sum", lambda n: n * (n + 1) / 2), ("mean", lambda n: (n + 1) / 2), ("last", lambda n: n)],
)
def test_info_is_reduced_over_each_episode(reduction, of_length, mode):
    env = SyncVectorEnv([Walk] * 4, autoreset_mode=mode) if mode else Walk
    lengths = np.array([np.random.default_rng(10_000 + i).integers(2, 5) for i in range(7)])
    scores = score(env, 7, {"cost": reduction})
    assert scores["info_cost"] == pytest.approx(of_length(lengths).mean())
    assert 0 < scores["success_rate"] == np.mean(lengths % 2 == 0) < 1


def test_an_episode_that_is_cut_is_no_success():
    scores = score(tfrl.EnvConfig(Walk, max_episode_steps=2), 7, "cost:max")
    lengths = np.array([np.random.default_rng(10_000 + i).integers(2, 5) for i in range(7)])
    assert (scores["success_rate"], scores["info_cost"]) == (np.mean(lengths == 2), 2)


def test_a_key_that_is_absent_or_no_number_is_named():
    with pytest.warns(UserWarning, match="'cots', which no step"):
        assert np.isnan(score(Walk, log_info="cots")["info_cots"])
    with pytest.raises(tfrl.InputError, match=r"'text' as its info\['note'\]"):
        score(Walk, log_info="note")
    with pytest.raises(tfrl.InputError, match="sum, mean, min, max, last"):
        parse_log_info("cost:total")


def test_a_success_rate_that_comes_late_lines_up_with_its_epoch():
    logs = small("a2c", "eager").fit(lambda: Walk(6), steps=16, epochs=2, verbose=0).history
    np.testing.assert_equal(logs["success_rate"], [np.nan, 1])


def test_minigrid_is_told_what_it_needs_and_then_works():
    with pytest.raises(tfrl.InputError, match=r"\['mission'\].*minigrid.wrappers.ImgObsWrapper"):
        spaces_of("MiniGrid-Empty-5x5-v0")
    env = tfrl.EnvConfig("MiniGrid-Empty-5x5-v0", wrappers="minigrid.wrappers.ImgObsWrapper")
    assert spaces_of(env).observation.shape == (7, 7, 3)


@pytest.mark.parametrize(
    "env",
    [
        tfrl.EnvConfig(
            "ALE/Breakout-v5",
            {"frameskip": 1},
            wrappers="AtariPreprocessing(terminal_on_life_loss=True)",
            frame_stack=4,
        ),
        tfrl.EnvConfig("Breakout-v5", {"episodic_life": True}, vectorization="envpool"),
    ],
    ids=["ale-py", "envpool"],
)
def test_atari_trains_on_lives_and_is_scored_on_whole_games(env):
    with contextlib.closing(open_for_training(env, 1, 0)) as bridge:
        assert bridge.spaces.observation.shape == (4, 84, 84)
        assert bridge.time_limit >= 27_000
        policy = RandomPolicy(bridge.spaces, 0)
        life = evaluation.play(policy, bridge, 1, 0)["length"].mean()
    # A game has five lives, and a ball takes over 20 steps to fall.
    assert evaluation.score(policy, env, 1)["length"] > 110 > life
