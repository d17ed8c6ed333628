"""Seeded sequences of calls, after each of which every view of an agent must agree."""

import dataclasses
import json
import random

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl
from tests.toys import Negate, Strict, random_log, small

ID = "Ramp-v0"


class Ramp(gymnasium.Env):
    """Shows a tenth of the step's number. It pays `pay`, plus a tenth of the action."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, pay=1):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0.1]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0.1 * (self.time + 1)]), self.pay + action[0] / 10, False, False, {}


gymnasium.register(ID, Ramp, max_episode_steps=4)


class Crash(Exception):
    pass


class User:
    """Makes calls, and keeps their own account of the task that the agent should be in."""

    def __init__(self, algo, seed, folder):
        self.random, self.folder, self.files = random.Random(seed), folder, 0
        self.agent, self.rate = small(algo, "eager", learning_rate=0.01), 0.01
        self.another_source()

    # What must hold.

    def observations(self):
        return (-0.1 if self.negated else 0.1) * np.arange(1, self.limit + 1, dtype="f")[:, None]

    def expected_return(self):
        return self.limit * self.pay + self.agent.predict(self.observations()).sum() / 10

    def check(self):
        assert self.agent.evaluate(ID, episodes=1) == pytest.approx(
            self.expected_return(), abs=1e-4
        )
        rates = [self.agent.config.learning_rate, float(self.agent.optimizer.learning_rate)]
        assert rates == pytest.approx([self.rate] * 2)

    def train(self, source, **arguments):
        arguments |= {"validation_data": ID, "validation_episodes": 1, "verbose": 0}
        logs = self.agent.fit(source, steps=16, **arguments).history
        assert logs["return"][-1] == pytest.approx(
            self.limit * self.pay, abs=self.limit / 10 + 1e-4
        )
        assert logs["val_return"][-1] == pytest.approx(self.expected_return(), abs=1e-4)

    def unchanged_by(self, call):
        before = self.agent.get_weights(), self.agent.get_config()
        with pytest.raises(tfrl.InputError):
            call()
        np.testing.assert_equal((self.agent.get_weights(), self.agent.get_config()), before)

    def path(self, suffix=""):
        self.files += 1
        return self.folder / f"{self.files}{suffix}"

    # The calls.

    def fit_again(self):
        self.train(self.random.choice([ID, self.source]))

    def another_source(self):
        self.pay, self.limit = self.random.randint(1, 9), self.random.choice([2, 4])
        self.negated, self.arguments = self.random.random() < 0.5, {"pay": self.pay}
        wrappers = [Negate] * self.negated
        self.source = tfrl.EnvConfig(ID, self.arguments, self.limit, wrappers=wrappers)
        self.train(self.source)

    def edit_the_arguments(self):
        self.arguments["pay"] = self.pay = self.pay + 1
        self.train(self.source)

    def edit_a_setting(self):
        self.rate = self.random.choice([0.005, 0.02])
        self.agent.configure(learning_rate=self.rate)
        self.unchanged_by(lambda: self.agent.configure(learning_rate=1.0, hidden_units=(3,)))

    def save_and_load(self):
        actions = self.agent.predict(self.observations())
        self.agent.save(path := self.path(".keras"))
        if self.negated:
            self.agent = keras.saving.load_model(path)
            self.unchanged_by(lambda: self.agent.fit(ID, steps=8))
        self.agent = tfrl.load_agent(path, trust=self.negated)
        np.testing.assert_equal(self.agent.predict(self.observations()), actions)

    def init_from(self):
        actions, earlier = self.agent.predict(self.observations()), self.agent
        self.agent = small(self.random.choice(["a2c", "td3"]), "eager", learning_rate=self.rate)
        self.agent.init_from(earlier)
        np.testing.assert_allclose(self.agent.predict(self.observations()), actions, atol=1e-6)

    def fill_replay(self):
        actions, log = self.agent.predict(self.observations()), random_log(self.source, 8)
        if isinstance(self.agent, tfrl.OnPolicyAgent):
            self.unchanged_by(lambda: self.agent.fill_replay(log))
        else:
            self.agent.fill_replay(log)
        np.testing.assert_equal(self.agent.predict(self.observations()), actions)

    def another_task(self):
        self.unchanged_by(lambda: self.agent.fit(Strict, steps=8))
        other = dataclasses.replace(self.source, kwargs={"pay": 99})
        self.unchanged_by(lambda: self.agent.fit(other, steps=8, validation_data=Strict))

    def crash_and_resume(self):
        def crash(epoch, _):
            if epoch == 1:
                raise Crash

        self.agent.save(start := self.path(".keras"))
        self.agent, folder = tfrl.load_agent(start, trust=True), self.path()
        steps, crashing = int(self.agent.clock.steps), keras.callbacks.LambdaCallback(crash)
        with pytest.raises(Crash):
            self.train(ID, epochs=2, callbacks=[crashing, tfrl.Resume(folder)])
        self.agent = tfrl.load_agent(start, trust=True)
        other = dataclasses.replace(self.source, kwargs={"pay": 99})
        self.unchanged_by(lambda: self.train(other, epochs=2, callbacks=[tfrl.Resume(folder)]))
        self.train(ID, epochs=2, callbacks=[tfrl.Resume(folder)])
        assert int(self.agent.clock.steps) == steps + 16

    def export(self):
        self.agent.export(path := self.path())
        served = tf.saved_model.load(path).signatures["serving_default"]
        actions = served(observation=self.observations())["action"]
        np.testing.assert_allclose(actions, self.agent.predict(self.observations()), atol=1e-6)
        described = json.loads((path / "assets.extra/tfrl.json").read_text())
        assert described["config"]["learning_rate"] == self.rate
        task = described["environment"]
        assert (task["env"], task["env_kwargs"]) == (ID, {"pay": self.pay})
        assert (task["max_episode_steps"], len(task["wrappers"])) == (self.limit, self.negated)


CALLS = [
    *(User.fit_again, User.another_source, User.edit_the_arguments, User.edit_a_setting),
    *(User.save_and_load, User.init_from, User.fill_replay, User.another_task),
    *(User.crash_and_resume, User.export),
]


@pytest.mark.parametrize(("algo", "seed"), [("a2c", 0), ("td3", 1), ("td3", 2)])
def test_training_validation_scores_and_the_export_agree_after_any_calls(algo, seed, tmp_path):
    user = User(algo, seed, tmp_path)
    for call in user.random.sample(CALLS * 2, 12):
        print(call.__name__)
        call(user)
        user.check()
    user.export()
