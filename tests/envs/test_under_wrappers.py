"""What wrappers and preprocessing hide: statistics, bounds, true rewards and whole games."""

import contextlib
import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorRewardWrapper
from gymnasium.wrappers import ClipAction, NormalizeObservation, NormalizeReward

import tfrl
from tests.envs.simulators import Scale, Walk
from tests.toys import Negate, Strict, small
from tfrl.envs.making import open_for_training, spaces_of
from tfrl.training import evaluation

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:No episode ended")


class Centre(gymnasium.ObservationWrapper):
    mean = 0

    def observation(self, observation):
        self.mean += 0.01 * (observation - self.mean)
        return observation - self.mean


class ByLargest(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.largest = 1.0

    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        self.largest = max(self.largest, abs(reward))
        return seen, reward / self.largest, *rest


class LessTheMean(VectorRewardWrapper):
    total = count = 0

    def rewards(self, rewards):
        self.total, self.count = self.total + rewards.mean(), self.count + 1
        return rewards - self.total / self.count


def centred_by_a_closure(env):
    seen = []
    return wrappers.TransformObservation(env, lambda x: seen.append(x) or x - np.mean(seen), None)


def deep():
    return wrappers.RecordEpisodeStatistics(NormalizeObservation(Strict()))


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (lambda: tfrl.EnvConfig("CartPole-v1", wrappers="NormalizeObservation"), "observations"),
        (lambda: tfrl.EnvConfig(deep, vectorization="async"), "observations"),
        (deep, "observations"),
        (lambda: SyncVectorEnv([deep]), "observations"),
        (lambda: AsyncVectorEnv([deep]), "observations"),
        (lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Strict])), "observations"),
        (lambda: tfrl.EnvConfig(Strict, training_wrappers=[Centre]), "observations"),
        (lambda: centred_by_a_closure(Strict()), "observations"),
        (lambda: tfrl.EnvConfig(Strict, wrappers=[NormalizeReward, Scale]), "rewards"),
        (lambda: ByLargest(Strict()), "rewards"),
        (lambda: LessTheMean(SyncVectorEnv([Strict] * 2)), "rewards"),
    ],
)
def test_running_statistics_are_refused_before_training(make, part):
    agent, env = small("a2c", "eager"), make()
    with pytest.raises(tfrl.InputError, match=f"changes {part} by.*`normalize_{part}`"):
        agent.fit(env, steps=8, verbose=0)
    assert not agent.built
    getattr(env, "close", lambda: None)()


def test_statistics_of_rewards_may_shape_training_alone():
    env = tfrl.EnvConfig(Walk, {"length": 2}, training_wrappers=[NormalizeReward, ByLargest])
    agent = small("a2c", "eager")
    logs = agent.fit(env, steps=8, validation_data=env, verbose=0).history
    assert logs["return"] != logs["val_return"] == [2]
    with pytest.raises(tfrl.InputError, match="training_wrappers"):
        agent.evaluate(NormalizeReward(Walk()))


class Noisy(gymnasium.ObservationWrapper):
    """Has a bias for each episode from outside, or noise of its own whose draws vary in number."""

    def __init__(self, env, own):
        super().__init__(env)
        self.own, self.random = own, np.random.default_rng(0)

    def reset(self, **arguments):
        self.bias = 0 if self.own else np.random.default_rng().integers(2)
        return super().reset(**arguments)

    def observation(self, seen):
        return seen + self.bias + self.own * self.random.poisson(50 * np.abs(seen))


class Difference(gymnasium.ObservationWrapper):
    before = 0

    def observation(self, seen):
        change, self.before = seen - self.before, seen
        return change


def frozen(env):
    env = NormalizeObservation(env)
    env.update_running_mean = False
    return env


@pytest.mark.filterwarnings("ignore:.*outside its space")
@pytest.mark.parametrize(
    "wrapper",
    [
        *(functools.partial(Noisy, own=own) for own in (True, False)),
        *(Difference, Scale, frozen, wrappers.RecordEpisodeStatistics),
    ],
)
def test_noise_and_short_memories_are_no_statistics(wrapper):
    taken = []
    for _ in range(10):
        assert spaces_of(wrapper(Strict(taken=taken))).observation.shape == (3,)
    assert not taken


BOUNDS = Box(2, 5, (2,))
bounded = functools.partial(Strict, action_space=BOUNDS)


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.TimeLimit(ClipAction(bounded()), 3),
        lambda: tfrl.EnvConfig(bounded, wrappers="ClipAction,ClipAction", frame_stack=2),
        lambda: tfrl.EnvConfig(bounded, training_wrappers="ClipAction"),
        lambda: wrappers.vector.ClipAction(SyncVectorEnv([bounded])),
        lambda: AsyncVectorEnv([lambda: ClipAction(bounded())]),
    ],
)
def test_clip_action_keeps_the_bounds_beneath_it(make):
    agent, env = small("a2c", "eager"), make()
    agent.fit(env, steps=8, validation_data=env, validation_episodes=1, verbose=0)
    assert agent.spaces.action == BOUNDS
    getattr(env, "close", lambda: None)()


def test_bounds_are_not_read_through_a_wrapper_that_changes_their_units():
    with pytest.raises(tfrl.InputError, match="finite bounds"):
        small("a2c").fit(wrappers.TransformAction(ClipAction(bounded()), np.exp, None), steps=8)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_wrapper_inside_a_vector_is_needed_as_any_other(kind):
    agent = small("a2c", "eager")
    with (
        contextlib.closing(kind([lambda: Negate(Strict())])) as wrapped,
        contextlib.closing(kind([Strict])) as plain,
    ):
        agent.fit(wrapped, steps=8, validation_data=wrapped, validation_episodes=1, verbose=0)
        for lacking in (Strict(), plain):
            with pytest.raises(tfrl.InputError, match="the wrapper Negate, which this env"):
                agent.evaluate(lacking)


def test_subprocesses_with_only_the_usual_wrappers_get_no_copy_beside_them():
    made = []
    envs = AsyncVectorEnv([lambda: made.append(1) or gymnasium.make("CartPole-v1")])
    with contextlib.closing(envs):
        made.clear()
        spaces_of(envs)
    assert not made


class Always:
    def __init__(self, env, action):
        self.inputs, self.action = spaces_of(env).specs(), action

    def __call__(self, inputs):
        return {"action": np.full(len(inputs["observation"]), self.action)}


def ale(game, **settings):
    gymnasium.register_envs(__import__("ale_py"))
    return gymnasium.make_vec(f"ALE/{game}-v5", 2, **settings)


def pool(game, **settings):
    return __import__("envpool").make_gymnasium(f"{game}-v5", num_envs=2, **settings)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ale("SpaceInvaders", max_num_frames_per_episode=800),
        lambda: pool("SpaceInvaders", max_episode_steps=200, reward_clip=True),
    ],
    ids=["ale-py", "envpool"],
)
def test_a_wrapped_vector_of_games_is_scored_on_true_rewards_and_by_its_seed(make):
    env = wrappers.vector.TransformReward(make(), lambda rewards: -rewards)
    policy = Always(env, 1)
    with contextlib.closing(open_for_training(env, 2, 0)) as bridge:
        assert 200 <= bridge.time_limit <= 800
        clipped = evaluation.play(policy, bridge, 2, 0)["return"].mean()
    first, again = (evaluation.score(policy, env, 2) for _ in range(2))
    assert first == again
    # The cheapest invader is worth 5.
    assert first["return"] <= -20 < clipped < 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: ale("Breakout", episodic_life=True, max_num_frames_per_episode=4000),
        lambda: pool("Breakout", episodic_life=True, max_episode_steps=1000),
        lambda: wrappers.vector.RecordEpisodeStatistics(
            pool("Breakout", episodic_life=True, max_episode_steps=1000)
        ),
    ],
    ids=["ale-py", "envpool", "wrapped"],
)
def test_a_policy_that_never_had_to_serve_is_scored_on_five_balls(make):
    env = make()
    # One ball takes about 25 steps to fall, and waiting for one would take all 1,000.
    assert 90 < evaluation.score(Always(env, 0), env, 2)["length"] < 400


def test_a_live_game_that_ends_at_each_life_is_scored_whole_and_left_as_it_was():
    game = tfrl.EnvConfig("ALE/Breakout-v5", {"frameskip": 1}).make()
    lives = wrappers.AtariPreprocessing(game, terminal_on_life_loss=True)
    env = wrappers.FrameStackObservation(lives, 2)
    assert evaluation.score(Always(env, 1), env, 1)["length"] > 110
    assert lives.terminal_on_life_loss


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_vector_of_games_that_end_at_each_life_is_scored_whole_and_left_as_it_was(kind):
    def make():
        game = tfrl.EnvConfig("ALE/Breakout-v5", {"frameskip": 1}).make()
        return wrappers.AtariPreprocessing(game, terminal_on_life_loss=True)

    with contextlib.closing(wrappers.vector.RecordEpisodeStatistics(kind([make]))) as env:
        assert evaluation.score(Always(env, 1), env, 1)["length"] > 110
        assert env.unwrapped.get_attr("terminal_on_life_loss") == (True,)


def test_games_whose_settings_cannot_be_read_are_not_scored():
    from ale_py.vector_env import AtariVectorEnv

    env = AtariVectorEnv("pong", 1)
    with pytest.raises(tfrl.InputError, match="make_vec"):
        evaluation.score(Always(env, 0), env, 1)
