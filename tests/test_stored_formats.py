"""Files written by each version of tfrl's formats still open. Never regenerate tests/stored."""

import json
import shutil

import keras
import numpy as np
import pytest

import tfrl
from tests.toys import ROOT
from tfrl.runs import training
from tfrl.runs.folder import RunFolder

pytestmark = pytest.mark.quick

STORED = ROOT / "tests/stored/1"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return RunFolder(shutil.copytree(STORED / "run", tmp_path / "run"))


def test_a_run_folder_resumes(run):
    before = keras.saving.load_model(run.path / "final.keras")
    assert training.resume(run.path, steps=41, verbose=False)["steps"] == 41
    assert [row["steps"] for row in run.read_metrics()] == [20, 40, 41]
    after = keras.saving.load_model(run.final)
    assert int(after.critic.optimizer.iterations) == int(before.critic.optimizer.iterations) + 1
    np.testing.assert_allclose(after.actor.flat_weights(), before.actor.flat_weights(), atol=2e-3)


def test_a_newer_run_folder_is_refused(run):
    run.config.write_text(json.dumps(json.loads(run.config.read_text()) | {"format_version": 2}))
    with pytest.raises(tfrl.InputError, match="needs a newer tfrl"):
        training.resume(run.path)


@pytest.mark.parametrize("suffix", ["npz", "h5", "csv", "parquet"])
def test_a_dataset_opens(suffix):
    log = tfrl.load_dataset(STORED / f"log.{suffix}")
    assert log.observations.ravel().tolist() == [0, 1, 2, 0, 1]
    assert log.terminated.tolist() == [False, False, True, False, False]
    assert (log.action_space.low, log.action_space.high) == (-1, 1)
