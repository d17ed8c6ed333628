"""SAC with Discrete, MultiDiscrete and mixed actions."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from scipy import stats

import tfrl
from tests.algorithms.test_off_policy import RAW, make_constant
from tests.toys import Masked, small
from tfrl.serving.saved_policy import SavedPolicy

ROWS = 4000
LEARNS = {"hidden_units": (32, 32), "learning_rate": 3e-3, "batch_size": 32, "warmup_steps": 200}


def test_the_target_is_the_mean_over_allowed_choices_plus_the_entropy():
    agent = small("sac", "eager", atoms=1, temperature=2.0, **RAW)
    agent.build(Masked())
    make_constant(agent.actor, np.log([1, 3, 50, 1, 1]))
    make_constant(agent.target_critic, [8, 4, 99, 99, 99], [0, 8, 0, 0, 0])
    seen = {"observation": tf.zeros([1, 3]), "action_mask": tf.constant([[1, 1, 0, 0, 0]]) > 0}
    given, learn = [], agent.critic.learn
    agent.critic.learn = lambda data: given.append(data[1]) or learn(data)
    one = tf.ones(1)
    agent.train_step(tfrl.Transitions(seen, tf.constant([[0]]), one, one / 2, seen, one, None))
    assert float(given[0][0]) == pytest.approx(1 + (5 + 2 * stats.entropy([1, 3])) / 2)


def test_each_of_several_choices_gets_its_whole_gradient_on_average():
    agent = small("sac", "eager", atoms=1, critics=1, temperature=1e-9, **RAW)
    agent.build((Box(-1, 1, (1,)), MultiDiscrete([2, 3])))
    make_constant(agent.actor, np.zeros(5))
    make_constant(agent.critic, [4, 0, 0, 0, 9])
    with tf.GradientTape() as tape:
        loss = agent.actor_objective(tf.zeros([ROWS, 1]), tf.ones(ROWS))["loss"]
    # For a softmax, the slope of the mean by a logit is its chance times its advantage.
    expected = [0.5 * 2, 0.5 * -2, -1, -1, 2]
    np.testing.assert_allclose(
        -tape.gradient(loss, agent.actor.tower.top.bias), expected, rtol=0.06
    )


@pytest.mark.parametrize(("share", "sign"), [(0.99, -1), (1.0, 0)])
def test_the_entropy_to_keep_is_a_share_of_what_the_mask_allows(share, sign):
    agent = small("sac", "eager", temperature=1.0, choice_entropy=share, optimizer="sgd", **RAW)
    agent.build(Masked())
    make_constant(agent.actor, np.zeros(5))
    seen = {"observation": tf.zeros([1, 3]), "action_mask": tf.constant([[1, 1, 0, 0, 0]]) > 0}
    one = tf.ones(1)
    agent.train_step(tfrl.Transitions(seen, tf.constant([[0]]), one, one, seen, one, None))
    assert np.sign(np.round(agent.temperature.log_value, 9)) == sign


def test_a_masked_action_is_never_taken_or_served(tmp_path):
    agent = small("sac")
    agent.fit(Masked, steps=64, verbose=0)
    agent.export(tmp_path)
    masks = np.eye(5, dtype=bool)
    served = SavedPolicy(tmp_path)({"observation": np.zeros((5, 3), "f"), "action_mask": masks})
    assert served["action"].tolist() == [0, 1, 2, 3, 4]


class OneStep(gymnasium.Env):
    observation_space = Box(-1, 1, (1,))

    def __init__(self, action_space, reward):
        self.action_space, self.reward = action_space, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([2 * self.side - 1]), {}

    def step(self, action):
        return np.zeros(1, "f"), self.reward(self.side, action), True, False, {}


def test_it_learns_choices_that_pay_only_together():
    def reward(side, action):
        return float(sum(action) == 2 + side and action[0] == side)

    agent = small("sac", **LEARNS, updates_per_step=1.0, atoms=11)
    agent.fit(lambda: OneStep(MultiDiscrete([2, 3]), reward), steps=900, verbose=0)
    assert agent.predict([[-1], [1]]).tolist() == [[0, 2], [1, 2]]
    found = agent.q_values([[-1], [-1], [-1]], [[0, 2], [0, 1], [1, 2]])
    np.testing.assert_allclose(found, [1, 0, 0], atol=0.15)


def test_it_learns_a_choice_and_its_amount():
    def reward(side, action):
        return float(action["tool"] == side) - abs(float(action["force"][0]) - (3 + 4 * side)) / 5

    space = Dict(tool=Discrete(2), force=Box(0, 10, (1,)))
    agent = small("sac", **LEARNS, updates_per_step=1.0, atoms=21)
    agent.fit(lambda: OneStep(space, reward), steps=1200, verbose=0)
    actions = agent.predict([[-1], [1]])
    assert actions["tool"].tolist() == [0, 1]
    np.testing.assert_allclose(actions["force"], [[3], [7]], atol=0.7)
