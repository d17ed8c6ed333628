"""What an environment returns is held to its spaces, and a fault is named."""

import contextlib
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.vector import DictInfoToList

import tfrl
from tests.envs.simulators import Device, Walk
from tests.toys import Masked, Strict, small
from tfrl.envs.making import open_bridge, spaces_of
from tfrl.runs.collecting import RandomPolicy
from tfrl.training import evaluation

pytestmark = pytest.mark.quick


class Returns(gymnasium.Env):
    action_space = Discrete(2)

    def __init__(self, space, first, later=None, reward=0.0):
        self.observation_space, self.first, self.reward = space, first, reward
        self.later = first if later is None else later

    def reset(self, *, seed=None, options=None):
        return self.first, {}

    def step(self, action):
        return self.later, self.reward, False, False, {}


def take_steps(env, count=2):
    with contextlib.closing(open_bridge(env, 2)) as bridge:
        bridge.reset(0)
        return [bridge.step(np.zeros(bridge.num_envs, int)) for _ in range(count)]


BOX, PIXELS = Box(-1, 1, (3,)), Box(0, 255, (2,), np.uint8)
ARM = Dict(arm=Dict(angle=BOX), gear=Discrete(4))


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Returns(BOX, np.zeros(4)), r"shape \(4,\), where its space declares \(3,\)"),
        (Returns(BOX, np.zeros(3), 0.5), r"0.5 of shape \(\)"),
        (Returns(BOX, "high"), "'high', where its space declares float32"),
        (Returns(BOX, [[0], [0, 1]]), r"\[\[0\], \[0, 1\]\]"),
        (Returns(PIXELS, np.array([0.0, 0.5])), "0.5, which its space's uint8 cannot hold"),
        (Returns(PIXELS, np.array([0, 300])), "300, which its space's uint8 cannot hold"),
        (Returns(Discrete(4), 0, 9), r"returned 9 as its observation.*outside its space"),
        (Returns(MultiDiscrete([2, 2], start=[1, 1]), [1, 0]), r"0 as its observation\[.*1\]"),
        (Returns(ARM, {"arm": {}, "gear": 0}), r"no observation\['arm'\]\['angle'\]"),
        (Returns(ARM, {"arm": {"angle": [0]}, "gear": 0}), r"\['angle'\], \[0\] of shape \(1,\)"),
        (Returns(BOX, np.zeros(3), reward=None), "None as its reward"),
        (Returns(BOX, np.zeros(3), reward=np.ones(2)), "as its reward, which must be one number"),
        (Returns(Dict(goal=Text(9), at=BOX), {}), r"observation\['goal'\] out with `wrappers="),
    ],
)
def test_a_fault_is_named(env, message, stack):
    def make():
        return Returns(env.observation_space, env.first, env.later, env.reward)

    with pytest.raises(tfrl.InputError, match=message):
        take_steps(tfrl.EnvConfig(make, frame_stack=stack))


def test_a_choice_outside_its_space_is_refused_in_a_vector_environment():
    with pytest.raises(tfrl.InputError, match="returned 7 as its observation"):
        take_steps(SyncVectorEnv([lambda: Returns(Discrete(4), 0, 7)]))


def test_values_that_fit_are_taken_in_any_type():
    env = Returns(ARM, {"arm": {"angle": [0, 1, 0.5]}, "gear": 3.0}, reward=np.array([2]))
    outcome = take_steps(env)[0]
    assert outcome.observation["observation_arm_angle"].tolist() == [[0, 1, 0.5]]
    assert (outcome.observation["observation_gear"], outcome.reward) == (3, 2)


def test_leaving_a_boxs_bounds_gets_one_warning():
    with pytest.warns(UserWarning, match=r"7.0 as its observation\[1\]") as caught:
        take_steps(Returns(BOX, np.float32([0, 7, 0])))
    assert len(caught) == 1


class OldStep(Walk):
    def step(self, action):
        return self.seen, 0.0, False, {}


class OldReset(Walk):
    def reset(self):
        return self.seen


class BareReset(Walk):
    def reset(self, *, seed=None, options=None):
        return np.zeros(2)


@pytest.mark.parametrize("limit", [None, 5])
@pytest.mark.parametrize("kind", [OldStep, OldReset, BareReset])
def test_the_old_gym_api_is_named(kind, limit):
    with pytest.raises(tfrl.InputError, match="old Gym API"):
        take_steps(tfrl.EnvConfig(kind, max_episode_steps=limit))


def test_a_resets_info_may_hold_anything():
    infos = itertools.cycle([np.zeros(1), None, np.zeros(3), "text"])

    class Chatty(Walk):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"contacts": next(infos)}

    assert any(outcome.terminated.any() for outcome in take_steps(Chatty, 5))


class MaskedByMethod(Masked):
    def mask(self):
        super().mask()
        return {}

    def action_masks(self):
        return self.allowed


def vector(kind, mode):
    return SyncVectorEnv([kind] * 2, autoreset_mode=mode)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Masked,
        lambda: MaskedByMethod,
        *(lambda mode=mode: vector(MaskedByMethod, mode) for mode in AutoresetMode),
        *(lambda mode=mode: DictInfoToList(vector(Masked, mode)) for mode in AutoresetMode),
    ],
)
def test_masks_are_obeyed_however_they_come_by_an_agent_built_without_them(make):
    agent, example = small("a2c", "eager", rollout_steps=12), Masked()
    agent.build((example.observation_space, example.action_space))
    agent.act(np.zeros(3))
    agent.fit(make(), steps=20, verbose=0)  # `Masked` asserts that each action is allowed.
    assert [agent.act(np.zeros(3), action_mask=row) for row in np.eye(5)] == [0, 1, 2, 3, 4]


class Cornered(Walk):
    """Its mask allows nothing after `steps` steps."""

    def __init__(self, steps):
        super().__init__(length=2)
        self.steps = steps

    def action_masks(self):
        return [self.age < self.steps] * 3


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_mask_may_allow_nothing_only_at_an_episodes_end(mode):
    def env(steps):
        return vector(lambda: Cornered(steps), mode) if mode else Cornered(steps)

    for outcome in take_steps(env(2), 4):
        assert outcome.observation["action_mask"].all()
        assert outcome.next_observation["action_mask"].all()
    with pytest.raises(tfrl.InputError, match="allows no action"):
        take_steps(env(1))


def endless():
    return Returns(BOX, np.zeros(3, "f"), reward=1.0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tfrl.EnvConfig(endless, max_episode_steps=30),
        lambda: lambda: TimeLimit(endless(), 30),
        lambda: TimeLimit(TimeLimit(endless(), 30), 50),
        lambda: SyncVectorEnv([lambda: TimeLimit(endless(), 30)]),
    ],
)
def test_a_score_runs_to_the_environments_own_limit(make, monkeypatch):
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 20)
    assert evaluation.score(RandomPolicy(spaces_of(endless), 0), make(), 1)["return"] == 30


def test_an_environment_with_no_limit_is_explained(monkeypatch):
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 5)
    agent = small("a2c", "eager")
    with pytest.warns(UserWarning, match="return is NaN.*max_episode_steps"):
        agent.fit(endless, steps=8, verbose=0)
    with pytest.warns(UserWarning, match="cut at 5 steps"):
        assert agent.evaluate(endless, episodes=1) == 5


def test_an_image_that_gets_no_cnn_is_pointed_out():
    with pytest.warns(UserWarning, match="float32 of shape .8, 8, 3., is flattened"):
        small("a2c", "eager").fit(Strict(Box(0, 1, (8, 8, 3))), steps=5, verbose=0)


def test_a_device_is_never_opened_twice():
    agent = small("a2c", "eager", num_envs=1)
    with pytest.warns(UserWarning, match="the device is busy"):
        logs = agent.fit(Device, steps=8, validation_data=Device, validation_episodes=2, verbose=0)
    assert 2 <= logs.history["val_return"][0] <= 4
    agent.compile(run_eagerly=True)
    agent.fit(Device, steps=4, verbose=0)
    agent.trainer.close()
    assert 2 <= agent.evaluate(Device, episodes=3) <= 4
    assert Device.open == 0
