import contextlib
import itertools
import os
import signal
import threading

import gymnasium
import numpy as np
import psutil
import pytest

import tfrl
from tests.envs.simulators import Troubled, Walk
from tests.toys import Counter, small
from tests.training.test_info_in_batches import ROLLOUTS, accountant, assert_costs_arrive
from tfrl.envs.info import parse_log_info
from tfrl.envs.making import open_for_training
from tfrl.envs.python import subprocesses

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.mark.parametrize("vectorization", ["async", "envpool"])
def test_other_vectorizations_give_whole_episodes(vectorization):
    env = tfrl.EnvConfig("Pendulum-v1", max_episode_steps=5, vectorization=vectorization)
    agent = small("a2c", "graph")
    logs = agent.fit(env, steps=48, verbose=0).history
    agent.trainer.close()
    assert logs["length"] == [5]
    assert logs["episodes"][0] >= 8


def test_an_agent_trained_in_envpool_acts_in_gymnasiums_own_space():
    agent = small("a2c", "eager")
    agent.fit(tfrl.EnvConfig("Hopper-v5", vectorization="envpool"), steps=8, verbose=0)
    assert agent.spaces.action == gymnasium.make("Hopper-v5").action_space


def test_a_pool_is_scored_on_the_episodes_that_the_seed_names():
    import envpool

    agent, pool = small("a2c", "eager"), envpool.make_gymnasium("CartPole-v1", num_envs=3)
    agent.build(pool)
    first, again, other = (agent.evaluate(pool, episodes=8, seed=seed) for seed in (0, 0, 50))
    assert first == again != other


def test_a_natively_vectorised_environment_counts_no_reset_as_a_step():
    envs = gymnasium.make_vec("CartPole-v1", 4, "vector_entry_point")
    logs = small("a2c", "graph").fit(envs, steps=600, verbose=0).history
    assert logs["return"] == logs["length"]
    assert logs["episodes"][0] > 10


def test_a_factory_that_hands_out_one_object_is_refused():
    env = Counter()
    with pytest.raises(tfrl.InputError, match="a new environment each time"):
        small("a2c").fit(lambda: env, steps=8)


class Chatty(Counter):
    """Its info changes shape from one copy to the next, which Gymnasium cannot batch."""

    lengths = itertools.count(1)

    def step(self, action):
        return *super().step(action)[:4], {"contacts": np.zeros(next(self.lengths))}


def test_info_of_any_shape_is_ignored():
    assert small("a2c", "eager").fit(Chatty, steps=24, verbose=0).history["length"] == [3]


@contextlib.contextmanager
def opened(kind, vectorization, count=5, workers=2, **kwargs):
    workers = None if vectorization == "sync" else workers
    env = tfrl.EnvConfig(kind, kwargs, vectorization=vectorization, env_workers=workers)
    with contextlib.closing(open_for_training(env, count, 0)) as bridge:
        bridge.track_info(parse_log_info("cost,pid"))
        bridge.reset(7)
        yield bridge


def step(bridge):
    return bridge.step(np.zeros(bridge.num_envs, int))


def pids(bridge):
    return sorted(set(step(bridge).info[:, 0, 2].astype(int).tolist()))


@pytest.fixture(scope="module")
def on_ray():
    """Keeps one local Ray going for all the tests that use it."""
    with opened(Walk, "ray") as bridge:
        yield bridge


@pytest.mark.parametrize("vectorization", ["split", "async", "ray"])
def test_the_steps_are_the_same_wherever_the_copies_run(vectorization, request):
    with contextlib.ExitStack() as stack:
        here = stack.enter_context(opened(Walk, "sync"))
        if vectorization == "ray":
            there = request.getfixturevalue("on_ray")
        else:
            there = stack.enter_context(opened(Walk, vectorization))
        for _ in range(9):
            np.testing.assert_equal(tuple(step(there)), tuple(step(here)))


@pytest.mark.parametrize("vectorization", ["split", "async"])
def test_workers_outlast_signals_and_end_with_the_bridge(vectorization, tmp_path):
    with opened(Troubled, vectorization, switch=tmp_path / "switch") as bridge:
        before = pids(bridge)
        workers = set(before) - {os.getpid()}
        assert len(workers) == (1 if vectorization == "split" else 2)
        for pid, number in itertools.product(workers, [signal.SIGINT, signal.SIGTERM]):
            assert os.getpgid(pid) != os.getpgrp()
            os.kill(pid, number)
        assert pids(bridge) == before
    assert not any(map(psutil.pid_exists, workers))


@pytest.mark.parametrize(
    ("trouble", "error", "message"),
    [
        ("raise", ZeroDivisionError, "the simulator's own"),
        (
            "die",
            tfrl.TfrlError,
            r"worker of environments \d to \d .* killed by SIGKILL in its step",
        ),
    ],
)
def test_a_workers_fault_is_named(trouble, error, message, tmp_path):
    with opened(Troubled, "async", switch=tmp_path / "switch") as bridge:
        (tmp_path / "switch").write_text(trouble)
        with pytest.raises(error, match=message):
            step(bridge)


def test_a_hung_worker_is_named_and_does_not_hold_up_closing(tmp_path, monkeypatch):
    monkeypatch.setattr(subprocesses, "PATIENCE_SECONDS", 0.25)
    with opened(Troubled, "async", 1, switch=tmp_path / "switch") as bridge:
        [worker] = pids(bridge)
        (tmp_path / "switch").write_text("hang")
        threading.Timer(1.5, signal.raise_signal, [signal.SIGINT]).start()
        with (
            pytest.warns(
                UserWarning, match=f"environment 0 .process {worker}. has been in its step"
            ),
            pytest.raises(KeyboardInterrupt, match=r"environment 0 .* had not finished its step"),
        ):
            step(bridge)
    assert not psutil.pid_exists(worker)


def test_the_local_ray_stays_on_loopback(on_ray):
    family = psutil.Process().children(recursive=True)
    hosts, commands = set(), []
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            commands.append(" ".join(process.cmdline()))
            hosts |= {
                end.ip
                for link in process.net_connections()
                for end in (link.laddr, link.raddr)
                if end
            }
    assert any("EnvironmentWorker" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
    assert hosts
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_the_info_that_a_batch_spec_names_arrives_from_ray(on_ray):
    agent = accountant(ROLLOUTS)
    assert_costs_arrive(agent, tfrl.EnvConfig(Walk, vectorization="ray", env_workers=1))
    agent.trainer.close()


def test_a_lost_ray_worker_is_replaced_and_its_episodes_are_cut(on_ray, tmp_path):
    switch, rollouts = tmp_path / "switch", []

    class Doomed(Troubled):
        """The first worker dies on its third step."""

        def step(self, action):
            if self.age == 2 and not self.switch.with_suffix(".taken").exists():
                self.switch.write_text("die")
            return super().step(action)

    env = tfrl.EnvConfig(Doomed, {"switch": switch, "length": 9}, vectorization="ray")
    agent = small("a2c", "eager", num_envs=1, rollout_steps=8)
    agent.set_env_attr("fixed", 4)  # The second worker must be told too.
    agent.train_step = lambda rollout: rollouts.append(rollout) or {}
    with pytest.warns(UserWarning, match="Ray worker of environment 0 was lost"):
        logs = agent.fit(env, steps=7, verbose=0).history
    agent.trainer.close()
    [rollout] = rollouts
    valid = rollout.valid[:, 0].numpy()
    assert (rollout.observation["observation"][valid].numpy().ravel() % 10).tolist() == [
        0,
        1,
        0,
        1,
        2,
        3,
        0,
    ]
    assert np.flatnonzero(rollout.truncated[valid]).tolist() == [1]
    assert np.flatnonzero(rollout.terminated[valid]).tolist() == [5]
    assert (logs["episodes"], logs["length"], logs["success_rate"]) == ([1], [4], [1])
