"""A setting follows its schedule, or `configure`, wherever it is read."""

from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf
from keras.optimizers.schedules import PiecewiseConstantDecay, PolynomialDecay

import tfrl
from tests.toys import Counter, Match, Pays, actions_for, small, source
from tfrl.agent.registry import AGENTS


def level(value):
    return PolynomialDecay(value, 1, value)


def weights_after(algo, settings):
    fixed = {"dqn": {"n_step": 2, "priority_exponent": 1.0, "target_interval": 1}}.get(algo, {})
    agent = small(algo, "eager", learning_rate=0.05, **fixed, **settings)
    env = source(algo, tfrl.EnvConfig(Pays, {"algo": algo}, max_episode_steps=3), 12)
    agent.fit(env, steps=2 if algo in ("bcq", "iql") else 16, verbose=0)
    return np.concatenate([np.ravel(each) for each in agent.get_weights()])


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {"gamma": 0.5, "target_kl": 1e-9, "batch_size": 4}),
        ("reinforce", {"gamma": 0.5}),
        ("pqn", {"gamma": 0.5}),
        ("cvae", {"beta": 0.25}),
        ("dqn", {"gamma": 0.5, "tau": 0.25, "importance_exponent": 0.75}),
        ("sac", {"tau": 0.25, "target_entropy": 4.0}),
        ("td3", {"tau": 0.25}),
        ("cql", {"tau": 0.25, "target_interval": 1}),
        ("iql", {"gamma": 0.5, "tau": 0.25}),
        ("bcq", {"tau": 0.25, "beta": 0.25}),
    ],
)
def test_a_level_schedule_trains_as_its_number_does(algo, settings):
    scheduled = {k: level(v) if isinstance(v, float) else v for k, v in settings.items()}
    np.testing.assert_allclose(weights_after(algo, scheduled), weights_after(algo, settings))


def test_a_traced_replay_discounts_by_the_gamma_of_the_moment():
    class Discounts(tfrl.TD3):
        def train_step(self, batch):
            return {"discount": tf.reduce_max(batch.discount)}

    gamma = PiecewiseConstantDecay([16], [0.5, 0.25])
    agent = Discounts(gamma=gamma, n_step=2, warmup_steps=8, hidden_units=(2,), batch_size=64)
    agent.compile(jit_compile=False)
    env = tfrl.EnvConfig(Counter, {"terminates": False})
    assert agent.fit(env, steps=32, epochs=2, verbose=0).history["discount"] == [0.5, 0.25]
    for gamma in (0.75, 0.125):
        agent.configure(gamma=gamma)
        assert agent.fit(env, steps=4, verbose=0).history["discount"] == [gamma]


class Pushed(tfrl.A2C):
    class config_class(AGENTS["a2c"].config_class):
        push: Annotated[tfrl.Adjustable, tfrl.Option("The action.")] = 0.0

    def decide(self, observation, state, seeds):
        action = super().decide(observation, state, seeds).action
        return tfrl.Decision(0 * action + self.config.push)


def test_acting_follows_a_setting_that_decide_reads():
    agent = Pushed(hidden_units=(2,))
    agent.build((Pays.observation_space, actions_for(None)))
    policy = agent.policy()
    for push in (0.0, 0.5, 0.25):
        agent.configure(push=push)
        assert agent.act([0.0]) == agent.predict([[0.0]]) == push
        assert policy({"observation": np.zeros((1, 1))})["action"] == push


def test_an_algorithm_that_takes_a_schedule_for_a_number_is_told_how_to_read_it():
    class Misreads(tfrl.A2C):
        def train_step(self, rollout):
            return {"return_": tfrl.returns.monte_carlo(*rollout[2:4], self.config.gamma)[0, 0]}

    with pytest.raises(TypeError, match=r'read it as self.current\("gamma"\)'):
        Misreads(gamma=level(0.5), hidden_units=(2,)).fit(Match(), steps=1, verbose=0)


def test_a_flags_bad_schedule_is_refused_before_anything_is_written(command, tmp_path):
    flags = ("--algo=a2c", "--env=tests.toys:Match", "--steps=8", "--nojit_compile")
    for wrong, why in [
        ("Decay(1)", "'Decay' is no schedule"),
        ("PolynomialDecay(len('a'),1)", "Expected a number, or a Keras schedule"),
        ("PolynomialDecay('a',1)", "schedule of `gamma` gives no number"),
        ("PolynomialDecay(2,8)", "must stay from 0 to 1"),
    ]:
        refused = command("train", *flags, f"--gamma={wrong}")
        assert refused.status and why in refused.err.replace("--gamma ", "`gamma` ")
    assert not (tmp_path / "runs").exists()
