"""Collected logs carry the masks and the probabilities that the actions were drawn under."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats

from tests.toys import ROOT
from tfrl.agent.loading import load_agent
from tfrl.runs.collecting import collect
from tfrl.runs.policies import open_logging_policy

ZOO = ROOT / "saved_models/zoo"


class Doors(gymnasium.Env):
    """Of four doors, the one that the observation names is shut."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(4, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._look(0)

    def step(self, action):
        observation, info = self._look(self.shut + 1)
        return observation, 0.0, False, observation == 3, info

    def _look(self, shut):
        self.shut = shut
        return shut, {"action_mask": np.arange(4) != shut}


class Fixed:
    def __init__(self, inputs, choose):
        self.inputs = {name: tf.TensorSpec([None, *shape]) for name, shape in inputs.items()}
        self.choose = choose

    def __call__(self, inputs):
        return {"action": self.choose(inputs)}


def test_a_greedy_choice_with_noise_and_a_mask():
    policy = Fixed({"observation": (), "action_mask": (4,)}, lambda _: np.array([4]))
    log = collect(policy, Doors, 60, noise=0.6, random_share=0.25, seed=0)
    assert (log.action_masks == (np.arange(4) != log.observations[:, None])).all()
    assert (log.next_action_masks == (np.arange(4) != log.next_observations[:, None])).all()
    wholly_random = np.arange(60) // 3 % 4 == 3
    expected = np.where(wholly_random, 1 / 3, np.where(log.actions == 4, 0.4 + 0.2, 0.2))
    assert log.action_probabilities == pytest.approx(expected)


def test_continuous_actions_have_a_density_or_a_note():
    policy = Fixed({"observation": (3,)}, lambda _: np.float32([[1.5]]))
    options = {"random_share": 0, "seed": 0}
    log = collect(policy, "Pendulum-v1", 30, noise=0.5, **options)
    actions, bell = log.actions[:, 0], stats.norm(1.5, 1)
    assert 0 < (actions == 2).sum() < 30
    expected = np.where(actions == 2, bell.sf(2), bell.pdf(actions))
    assert log.action_probabilities == pytest.approx(expected, rel=1e-5)
    random = collect(None, "Pendulum-v1", 3, noise=0, **options)
    assert random.action_probabilities.tolist() == [0.25] * 3
    fixed = collect(policy, "Pendulum-v1", 3, noise=0, **options)
    assert fixed.action_probabilities is None
    assert "no action probabilities" in fixed.describe()
    assert "use either" in fixed.describe()


def test_an_export_without_probabilities_points_to_its_agent():
    policy = open_logging_policy(str(ZOO / "sac"), sample=True)
    log = collect(policy, "Pendulum-v1", 3, noise=0, random_share=0, seed=0)
    assert log.action_probabilities is None
    assert "its .keras file" in log.describe()


@pytest.mark.parametrize(
    ("model", "env", "noise"), [("a2c", "CartPole-v1", 0.5), ("sac.keras", "Pendulum-v1", 0)]
)
def test_sampled_actions_have_their_agents_probabilities(model, env, noise):
    policy = open_logging_policy(str(ZOO / model), sample=True)
    log = collect(policy, env, 10, noise=noise, random_share=0, seed=0)
    agent = load_agent((ZOO / model).with_suffix(".keras"))
    own = np.exp(agent.log_probability(log.observations, log.actions))
    assert log.action_probabilities == pytest.approx((1 - noise) * own + noise / 2, rel=1e-2)
