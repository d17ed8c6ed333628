"""The trained agents in the repository. Loading them also guards the stored formats."""

import json
import sys
from pathlib import Path

import keras
import pytest

from tests.toys import ROOT, python
from tfrl.runs.policies import open_policy
from tfrl.training.evaluation import score

ZOO = ROOT / "saved_models/zoo"
BLIND = "tfrl/PendulumNoVelocity-v0"
AT_LEAST = {
    "a2c": ("CartPole-v1", 475),
    "trpo": ("CartPole-v1", 475),
    "cvae": ("Acrobot-v1", -110),
    "pqn": ("gymnax/Breakout-MinAtar", 28),
    "sac": ("Pendulum-v1", -250),
    "rdpg": (BLIND, -250),
    "bcq": ("Pendulum-v1", -250),
    "connect_four": ("pgx/connect_four", 0.8),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("algo", AT_LEAST)
def test_both_forms_load_and_play_well(algo):
    env, lowest = AT_LEAST[algo]
    agent = keras.saving.load_model(ZOO / f"{algo}.keras")
    assert agent.evaluate(env, episodes=10) >= lowest
    assert score(open_policy(str(ZOO / algo), sample=False), env, 10)["return"] >= lowest
    assert int(agent.networks["critic"].optimizer.iterations) > 100


@pytest.mark.parametrize("algo", AT_LEAST)
def test_the_table_gives_the_score_that_the_export_carries(algo):
    description = json.loads((ZOO / algo / "1/assets.extra/tfrl.json").read_text())
    [row] = [line for line in (ZOO / "README.md").read_text().splitlines() if f"| `{algo}`" in line]
    assert f"| {description['score']['mean_return']:.1f} |" in row


def test_the_zoo_is_small():
    assert sum(path.stat().st_size for path in ZOO.rglob("*")) < 15e6


def test_episodes_through_a_server_carry_the_recurrent_state(start_server):
    with start_server(ZOO / "rdpg") as server:
        served = score(open_policy(server.url, sample=False), BLIND, 2)
    assert served == pytest.approx(score(open_policy(str(ZOO / "rdpg"), sample=False), BLIND, 2))


def test_saved_model_cli():
    finished = python(
        Path(sys.executable).with_name("saved_model_cli"),
        "run",
        "--input_exprs=observation=[[0, 0, 0.2, 1], [0, 0, -0.2, -1]]",
        f"--dir={ZOO / 'a2c/1'}",
        "--tag_set=serve",
        "--signature_def=serving_default",
    )
    assert "[1 0]" in finished.stdout, finished.stderr
