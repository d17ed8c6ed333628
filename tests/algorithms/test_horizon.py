"""IQL's discount follows its first log."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfrl
from tests.toys import small

pytestmark = pytest.mark.quick


def episodes(length, terminating):
    """Eight episodes, of which the first `terminating` end by themselves."""
    rows = np.arange(8 * length)
    draws, ends = np.random.default_rng(0).random((2, len(rows))), rows % length == length - 1
    frame = pd.DataFrame({"obs": draws[0], "action": 1 * (draws[1] > 0.5), "reward": 1.0})
    terminated = ends & (rows < terminating * length)
    return frame.assign(terminated=terminated, truncated=ends & ~terminated)


def gamma_after(frame, agent):
    agent.fit(tfrl.load_dataset(frame), steps=1, verbose=0)
    return float(agent.clock.current("gamma"))


@pytest.mark.parametrize(
    ("length", "terminating", "settings", "gamma"),
    [(150, 2, {}, 0.997), (150, 1, {}, 0.99), (90, 8, {}, 0.99), (150, 8, {"gamma": 0.99}, 0.99)],
)
def test_long_episodes_that_terminate_get_a_longer_horizon(length, terminating, settings, gamma):
    agent = small("iql", "eager", **settings)
    assert gamma_after(episodes(length, terminating), agent) == pytest.approx(gamma)


@pytest.mark.parametrize(("first", "second", "gamma"), [(150, 20, 0.997), (20, 150, 0.99)])
def test_a_later_log_leaves_it_as_it_is(first, second, gamma, tmp_path):
    agent = small("iql", "eager")
    gamma_after(episodes(first, 8), agent)
    agent.save(tmp_path / "agent.keras")
    for each in (agent, tfrl.load_agent(tmp_path / "agent.keras")):
        assert gamma_after(episodes(second, 8), each) == pytest.approx(gamma)


def test_an_agent_that_starts_from_another_gets_it_too():
    agent, started = small("iql", "eager"), small("iql", "eager")
    gamma_after(episodes(150, 8), agent)
    started.init_from(agent)
    assert gamma_after(episodes(150, 8), started) == pytest.approx(0.997)


@pytest.mark.parametrize("start", [(), ("--init_from=cloned/final.keras",)])
def test_a_run_records_it_and_resumes_with_it(start, command):
    episodes(150, 8).to_csv("log.csv")
    flags = ("--dataset=log.csv", "--hidden_units=8", "--estimate_updates=0")
    flags += ("--steps=4", "--eval_interval=4")
    if start:
        command("train", "--algo=bc", *flags, "--run_dir=cloned")
    command("train", "--algo=iql", *flags, *start, "--run_dir=run")
    command("train", "--resume=run", "--steps=8")
    assert '"gamma": 0.997' in Path("run/config.json").read_text()
    assert tfrl.load_agent("run/final.keras").config.gamma == 0.997
