"""A mask that is the `action_mask` key of a Dict observation is obeyed."""

import dataclasses

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests.envs.simulators import Walk
from tests.toys import Strict, random_log, small
from tfrl.runs.collecting import collect
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.spaces.spaces import Spaces

SEEN = Dict(action_mask=MultiBinary(5), time=Box(0, 3, (1,)))
EACH_ALONE = {"action_mask": np.eye(5, dtype=np.int8), "time": np.zeros((5, 1), "f")}


class Turns(gymnasium.Env):
    """Allows only action t at step t, which pays 1, and nothing once its three steps are over."""

    observation_space, action_space = SEEN, Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def observe(self):
        mask = np.int8((np.arange(5) == self.time) & (self.time < 3))
        return {"action_mask": mask, "time": np.float32([self.time])}

    def step(self, action):
        reward, self.time = float(action == self.time), self.time + 1
        return self.observe(), reward, self.time == 3, False, {}


class CompiledTurns(tfrl.TensorEnv):
    observation_space, action_space = SEEN, Discrete(5)

    def reset(self, seeds):
        return tf.zeros_like(seeds)

    def observe(self, state):
        mask = tf.pad(tf.one_hot(state, 3), [[0, 0], [0, 2]])
        return {"action_mask": mask, "time": tf.cast(state, tf.float32)[:, None]}

    def step(self, state, action, seeds):
        return state + 1, tf.cast(action == state, tf.float32), state == 2


@pytest.mark.parametrize(
    ("algo", "make"),
    [
        ("dqn", lambda: Turns),
        ("dqn", lambda: tfrl.EnvConfig(CompiledTurns(), frame_stack=2)),
        ("a2c", lambda: tfrl.EnvConfig(Turns, frame_stack=2)),
        *(("a2c", lambda m=m: SyncVectorEnv([Turns] * 2, autoreset_mode=m)) for m in AutoresetMode),
    ],
)
def test_training_and_scores_take_only_what_it_allows(algo, make):
    agent, env = small(algo, "eager"), make()
    logs = agent.fit(env, steps=16, validation_data=env, validation_episodes=2, verbose=0).history
    assert logs["return"] == logs["val_return"] == [3]


def test_acting_and_the_export_need_only_the_observation(tmp_path):
    agent = small("a2c", "eager")
    agent.build((SEEN, Discrete(5)))
    agent.save(tmp_path / "agent.keras")
    agent = keras.saving.load_model(tmp_path / "agent.keras")
    assert agent.predict(EACH_ALONE).tolist() == [0, 1, 2, 3, 4]
    assert agent.log_probability(EACH_ALONE, [0, 1, 2, 3, 0]).tolist() == [0, 0, 0, 0, -np.inf]
    last = {name: rows[4] for name, rows in EACH_ALONE.items()}
    assert agent.act(last, sample=True) == agent.act(last, last["action_mask"]) == 4
    with pytest.raises(tfrl.InputError, match="put the mask there"):
        agent.act(last, np.ones(5))
    agent.export(tmp_path / "export")
    inputs = {f"observation_{name}": rows for name, rows in EACH_ALONE.items()}
    assert SavedPolicy(tmp_path / "export")(inputs)["action"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("written", [True, False])
def test_an_agent_from_a_log_obeys_it(written):
    log = random_log(Turns, 12)
    assert log.rewards.all()
    if not written:
        log = dataclasses.replace(log, action_masks=None, next_action_masks=None)
    agent = small("cql", "eager")
    agent.fit(log, steps=2, verbose=0)
    assert agent.predict(EACH_ALONE).tolist() == [0, 1, 2, 3, 4]
    again = collect(agent.policy(), Turns, 6, noise=0.5, random_share=0, seed=0)
    assert again.action_masks.argmax(axis=1).tolist() == again.actions.tolist()


def test_an_agent_built_without_it_acts_as_before_until_it_trains_there():
    agent = small("dqn", "eager")
    agent.build(Spaces(SEEN, Discrete(5)))
    assert np.isfinite(agent.q_values(EACH_ALONE)).all()
    with pytest.warns(UserWarning, match="has learned without them"):
        log = collect(agent.policy(), Turns, 6, noise=0, random_share=0, seed=0)
    agent.fill_replay(log)
    assert agent.fit(Turns, steps=16, verbose=0).history["return"] == [3]
    assert agent.predict(EACH_ALONE).tolist() == [0, 1, 2, 3, 4]


def test_a_key_of_another_size_is_refused():
    with pytest.raises(tfrl.InputError, match=r"has 5 values, but a mask for Discrete\(4\) has 4"):
        small("a2c").fit(Strict(SEEN, Discrete(4)), steps=8)


@pytest.mark.parametrize("in_vector", [False, True])
def test_a_mask_in_steps_alone_is_refused(in_vector):
    class Late(Walk):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": np.ones(3)}

    with pytest.raises(tfrl.InputError, match="in step but not in reset"):
        small("a2c", "eager").fit(SyncVectorEnv([Late]) if in_vector else Late, steps=8, verbose=0)
