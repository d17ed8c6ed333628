"""An algorithm from outside the package gets all that tfrl's own do, from public names alone."""

import ast
import importlib
import re

import gymnasium
import keras
import numpy as np
import pytest

import tfrl
from tests.processes import run_command
from tests.toys import ROOT, Match
from tfrl.agent.loading import load_agent
from tfrl.agent.registry import AGENTS
from tfrl.runs.folder import RunFolder
from tfrl.serving.saved_policy import SavedPolicy

pytestmark = pytest.mark.usefixtures("restored_registry")

FLAGS = [
    "--algo=tests.outside_algorithms:Weighted",
    "--env=CartPole-v1",
    "--hidden_units=8",
    "--batch_size=8",
    "--warmup_steps=16",
    "--replay_capacity=500",
    "--eval_interval=32",
    "--eval_episodes=1",
    "--final_episodes=1",
    "--nojit_compile",
]
OBSERVATIONS = np.random.default_rng(0).normal(0, 0.1, (16, 4)).astype(np.float32)


@pytest.fixture
def outside():
    return importlib.import_module("tests.outside_algorithms")


def test_the_docs_example_that_registers_runs(tmp_path, monkeypatch):
    """It is fenced as `py`, since test_docs would leave it in the registry."""
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/new-algorithms.md").read_text(), {"__name__": "__main__"}
    for code in re.findall(r"```py\n(.*?)```", page, re.S):
        exec(code, names)
    assert AGENTS["awr"] is names["AWR"]


def test_the_outside_algorithms_use_only_public_names():
    nodes = list(ast.walk(ast.parse((ROOT / "tests/outside_algorithms.py").read_text())))
    imports = {ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)}
    assert imports == {"from typing import Annotated", "import tensorflow as tf", "import tfrl"}

    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    of_tfrl = {node.attr for node in attributes if ast.unparse(node.value) == "tfrl"}
    assert of_tfrl <= set(tfrl.__all__)

    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    used = {
        node.attr for node in attributes if ast.unparse(node.value) not in ("tf", "self.config")
    }
    quoted = re.findall(r"`(.*?)`", (ROOT / "docs/reference.md").read_text())
    assert used - own - set(re.findall(r"\w+", " ".join(quoted))) == set()


def test_an_on_policy_algorithm_learns_and_loads(outside, tmp_path):
    agent = outside.Penalized(rollout_steps=16, learning_rate=0.01, kl_weight=0.5)
    agent.compile(jit_compile=False)
    agent.fit(Match(discrete=True), steps=2048, verbose=0)
    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    assert loaded.config.kl_weight == 0.5
    assert loaded.predict([[-0.5], [0.5]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "env", ["Pendulum-v1", lambda: gymnasium.make("Pendulum-v1")], ids=["compiled", "gymnasium"]
)
def test_extras_come_back_with_their_own_steps(outside, env):
    """The policy stands still, so each action is as likely now as when it was recorded."""
    agent = outside.Weighted(
        hidden_units=(8,),
        batch_size=8,
        num_envs=2,
        warmup_steps=8,
        replay_capacity=20,
        learning_rate=1e-12,
        normalize_observations=False,
    )
    agent.compile(jit_compile=False)
    logs = agent.fit(env, steps=48, verbose=0).history
    assert logs["updates"] == [40]
    assert logs["shift"] == pytest.approx([0], abs=1e-5)


def test_a_dataset_is_refused_for_want_of_extras(outside):
    with pytest.raises(tfrl.InputError, match="records log_probability"):
        outside.Weighted().fit(tfrl.load_dataset(ROOT / "tests/stored/1/log.npz"), steps=1)


def test_the_commands_train_resume_and_export_it_each_in_a_new_process(outside, tmp_path):
    run_command(tmp_path, "train", *FLAGS, "--ratio_cap=3", "--steps=32", "--run_dir=run")
    run_command(tmp_path, "train", "--resume=run", "--steps=64", "--trust")
    run_command(tmp_path, "export", "--model=run/final.keras", "--export_dir=exported", "--trust")

    rows = RunFolder(tmp_path / "run").read_metrics()
    # A second warm-up would show that the replay was lost.
    assert [(int(row["steps"]), float(row["updates"])) for row in rows] == [(32, 16), (64, 32)]
    # A recorded log-probability that was lost would read as zero, and shift by log 2.
    assert 0 < float(rows[-1]["shift"]) < 0.1

    agent = load_agent(tmp_path / "run/final.keras", trust=True)
    assert type(agent) is outside.Weighted
    assert agent.config.ratio_cap == 3
    served = SavedPolicy(tmp_path / "exported/1")({"observation": OBSERVATIONS})
    taken = np.exp(agent.log_probability(OBSERVATIONS, served["action"]))
    np.testing.assert_allclose(served["probabilities"].max(axis=1), taken, atol=1e-5)
