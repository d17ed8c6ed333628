"""An agent that learned from one log meets another, whose columns lie in another order."""

import keras
import numpy as np
import pandas as pd
import pytest

import tfrl
from tfrl.runs.settings import DatasetSettings

NAMES = ["obs.temp", "obs.flow", "next_obs.temp", "next_obs.flow", "act.valve", "act.fan", "reward"]
LOG = pd.DataFrame(np.random.default_rng(0).uniform(size=(12, 7)), columns=NAMES).assign(done=1)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    trained, path = tfrl.BC(hidden_units=(4,)), tmp_path_factory.mktemp("agent") / "agent.keras"
    trained.fill_replay(tfrl.load_dataset(LOG))
    trained.save(path)
    return keras.saving.load_model(path)


def test_a_command_reads_it_in_the_agents_order(agent, tmp_path):
    LOG[LOG.columns[::-1]].rename(columns=str.upper).to_csv(tmp_path / "log.csv", index=False)
    dataset = DatasetSettings(dataset=str(tmp_path / "log.csv")).load_dataset(agent.spaces)
    read = np.hstack([dataset.observations, dataset.next_observations, dataset.actions])
    np.testing.assert_allclose(read, LOG[NAMES[:6]], rtol=1e-6)
