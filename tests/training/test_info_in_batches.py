"""The keys of `info` that a batch spec names reach `train_step`."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import tfrl
from tests.envs.simulators import Walk
from tests.toys import random_log

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


class CompiledWalk(tfrl.TensorEnv):
    observation_space, action_space = Box(0, 2000, (1,)), Discrete(3)

    def reset(self, seeds):
        return tf.zeros_like(seeds, tf.float32)[:, None]

    def step(self, state, action, seeds):
        return state + 1, tf.ones_like(state[:, 0]), state[:, 0] == 2

    def info(self, state):
        return {"cost": state[:, 0], "is_success": state[:, 0] == 3}


def accountant(spec, how="eager"):
    """Logs the mean cost that it is given, and how far that is from what `Walk` charges."""

    class Accountant(tfrl.OffPolicyAgent):
        def batch_spec(self):
            return spec

        def build_networks(self):
            self.critic = tfrl.Critic(choices=3, **self.factory.arguments("critic"))
            self.critic.make_target(self.example())
            return [self.critic]

        def decide(self, observation, state, seeds):
            return tfrl.Decision(tf.zeros_like(observation["observation"], tf.int64))

        def train_step(self, batch):
            steps = getattr(batch, "steps", batch)
            seen = steps.observation, steps.next_observation
            first, last = (each["observation"][..., 0] % 10 for each in seen)
            due = sum(tf.where(first + k < last, 0.5**k * (first + k + 1), 0.0) for k in range(3))
            real = steps.valid if hasattr(steps, "valid") else steps.weight > 0
            cost = steps.info["cost"][real]
            return {"cost": tf.reduce_mean(cost), "error": tf.norm(cost - due[real], 1)}

    sizes = {"hidden_units": (2,), "num_envs": 2, "rollout_steps": 4, "replay_capacity": 100}
    agent = Accountant(gamma=0.5, warmup_steps=8, updates_per_step=0.25, **sizes)
    agent.compile(jit_compile=False, run_eagerly=how == "eager")
    return agent


ROLLOUTS = tfrl.RolloutSpec(4, info=("is_success", "cost"))
TRANSITIONS = tfrl.TransitionSpec(16, n_step=3, info=("cost",))
SEQUENCES = tfrl.SequenceSpec(8, 3, info="cost")


def assert_costs_arrive(agent, env, **arguments):
    logs = agent.fit(env, steps=16, verbose=0, **arguments).history
    assert logs["error"] == [0]
    assert logs["cost"][0] > 1
    return logs


@pytest.mark.parametrize("env", [lambda: Walk(3), CompiledWalk()])
@pytest.mark.parametrize("spec", [ROLLOUTS, TRANSITIONS, SEQUENCES])
def test_each_kind_of_batch_holds_them_beside_those_that_are_logged(spec, env):
    agent = accountant(spec, "graph" if spec is TRANSITIONS else "eager")
    assert_costs_arrive(agent, env)
    logs = assert_costs_arrive(agent, env, log_info="cost:max")
    assert logs["info_cost"] == [3]


@pytest.mark.parametrize("where", ["async", *AutoresetMode])
def test_they_arrive_wherever_the_copies_run(where):
    agent = accountant(ROLLOUTS)
    if where == "async":
        assert_costs_arrive(agent, tfrl.EnvConfig(Walk, vectorization=where))
    else:
        copies = [lambda: TransformObservation(Walk(), np.copy, None)] * 2
        assert_costs_arrive(agent, SyncVectorEnv(copies, autoreset_mode=where))
    agent.trainer.close()


def test_a_checkpoint_keeps_them(tmp_path):
    for agent in (first := accountant(TRANSITIONS), second := accountant(TRANSITIONS)):
        agent.fit(Walk, steps=16, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
    costs = [a.trainer.replays.replay.storage.columns.info["cost"].read() for a in (first, second)]
    assert np.count_nonzero(costs[1]) == 16
    np.testing.assert_array_equal(*costs)


@pytest.mark.parametrize("env", [Walk, lambda: Walk(500), CompiledWalk()])
def test_a_key_that_the_environment_never_gives_is_refused(env):
    with pytest.raises(tfrl.InputError, match=r"Accountant learns from .*'cots'"):
        accountant(tfrl.RolloutSpec(4, info=("cost", "cots"))).fit(env, steps=8, verbose=0)


def test_a_dataset_is_refused():
    log, spec = random_log(Walk, 20), tfrl.TransitionSpec(4, info=("cost",))
    fields = ("observations", "actions", "rewards", "next_observations", "terminated")
    stream = tf.data.Dataset.from_tensor_slices({name: getattr(log, name) for name in fields})
    for source in (log, stream):
        with pytest.raises(tfrl.InputError, match=r"info\['cost'\], which a dataset"):
            accountant(spec).fit(source, steps=1)
    with pytest.raises(tfrl.InputError, match=r"info\['cost'\], which a dataset"):
        accountant(spec).fill_replay(log)
