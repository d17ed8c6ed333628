"""Agents and checkpoints that an earlier release wrote still load, act and resume."""

import shutil

import keras
import numpy as np
import pytest

import tfrl
from tests.stored import runs
from tests.toys import ROOT

FOLDERS = sorted(ROOT.glob("tests/stored/*/agents/*"))
# Their updates have been corrected since format 1, so the same start leads elsewhere.
CORRECTED = {"a2c-trunk", "td3-bodies", "sac-value"}


def label(folder):
    return f"{folder.parts[-3]}-{folder.name}"


@pytest.fixture(scope="module", params=FOLDERS, ids=label)
def folder(request):
    return request.param


@pytest.fixture(scope="module")
def expected(folder):
    with np.load(folder / "actions.npz") as actions:
        return dict(actions)


@pytest.fixture(scope="module")
def saved(folder):
    return keras.saving.load_model(folder / "agent.keras")


def test_every_run_has_its_files():
    expected = {(version, name) for version, names in runs.NAMES.items() for name in names}
    assert {(folder.parts[-3], folder.name) for folder in FOLDERS} == expected


@pytest.mark.quick
def test_a_stored_agent_gives_its_actions(saved, expected):
    np.testing.assert_allclose(runs.actions_of(saved), expected["halfway"], atol=1e-5)


def test_an_agent_with_todays_defaults_starts_from_a_stored_one(saved, expected):
    agent = type(saved)(seed=saved.config.seed)
    agent.init_from(saved)
    np.testing.assert_allclose(runs.actions_of(agent), expected["halfway"], atol=1e-5)


def test_a_stored_checkpoint_resumes(folder, saved, expected, tmp_path):
    name, restored = folder.name, []
    if name in runs.WITHOUT_CHECKPOINT[folder.parts[-3]]:
        pytest.skip("its checkpoint would be like another's")
    agent = runs.make_agent(name)
    # Four rollouts take less time to run than to trace.
    agent.compile(jit_compile=False, run_eagerly=isinstance(agent, tfrl.OnPolicyAgent))
    shutil.copy(next(folder.glob("step-*.npz")), tmp_path)

    def state(agent):
        slots = [network.optimizer.variables for network in agent.networks.values()]
        weights = [network.weights for network in agent.networks.values()]
        return keras.tree.map_structure(
            np.array, [list(map(list, weights)), list(map(list, slots))]
        )

    keep = keras.callbacks.LambdaCallback(on_train_begin=lambda _: restored.append(state(agent)))
    history = runs.fit(agent, name, tmp_path, keep)

    np.testing.assert_equal(restored, [state(saved)])
    assert history.epoch == [1]
    assert history.history["steps"][-1] == 64
    found = runs.actions_of(agent)
    assert np.any(np.abs(found - expected["halfway"]) > 1e-3)
    # A checkpoint holds no Python environment, so a resume starts anew with other noise.
    is_exact = runs.RUNS[name][2] != "dict"
    if is_exact and (name not in CORRECTED or folder.parts[-3] != "1"):
        moved = np.abs(expected["final"] - expected["halfway"]).max()
        np.testing.assert_allclose(found, expected["final"], atol=0.05 * moved)


def test_stored_networks_give_their_outputs_and_keep_their_optimizers():
    with np.load(ROOT / "tests/stored/2/networks/outputs.npz") as outputs:
        for name, (inputs, _) in runs.LONE_DATA.items():
            network = keras.saving.load_model(ROOT / f"tests/stored/2/networks/{name}.keras")
            np.testing.assert_allclose(network(inputs), outputs[name], atol=1e-6, err_msg=name)
            assert int(network.optimizer.iterations) == 1
