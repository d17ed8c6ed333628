"""An agent resumes in a new process, and ends bit for bit where it would have."""

import numpy as np
import pytest

import tfrl
from tests.contract.test_mixed_masks import TensorShop
from tests.processes import in_new_process
from tests.toys import OFFLINE, Q_LEARNING, small, source

# Between them they have every kind of state. `benchmarks.kills` resumes the other agents too.
CASES = ["ppo-memory", "reinforce", "dqn", "sac", "sac-mixed", "rdpg", "bcq"]


def run(algo, folder):
    steps = 6 if algo in OFFLINE else 64
    env = tfrl.EnvConfig(
        "CartPole-v1" if algo in Q_LEARNING else "Pendulum-v1", max_episode_steps=7
    )
    env = TensorShop() if algo == "sac-mixed" else env
    # The replay wraps round before half-way.
    replay = {"replay_capacity": 24} if algo in ("dqn", "sac", "sac-mixed", "rdpg") else {}
    replay |= {"n_step": 3, "priority_exponent": 0.6} if algo == "dqn" else {}
    agent = small(algo, "xla" if algo == "dqn" else "eager", decay_steps=steps, **replay)
    history = agent.fit(
        source(algo, env), steps=steps, epochs=2, callbacks=[tfrl.Resume(folder)], verbose=0
    )
    return history.epoch


def resume_all(folder):
    for algo in CASES:
        assert run(algo, folder / algo) == [1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    for algo in CASES:
        run(algo, folder / algo)
        max((folder / algo).iterdir()).rename(folder / f"{algo}-unbroken.npz")
    assert in_new_process(resume_all, folder) == 0
    return folder


@pytest.mark.parametrize("algo", CASES)
def test_a_resumed_run_equals_an_unbroken_one(algo, folder):
    halfway, resumed = (dict(np.load(path)) for path in sorted((folder / algo).iterdir()))
    np.testing.assert_equal(resumed, dict(np.load(folder / f"{algo}-unbroken.npz")))
    assert sum(not np.array_equal(halfway[name], resumed[name]) for name in resumed) > 10
