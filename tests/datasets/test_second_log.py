"""An agent that learned from one log meets another, whose columns lie in another order."""

import keras
import numpy as np
import pandas as pd
import pytest

import tfrl
from tfrl.errors import InputError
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


@pytest.mark.parametrize("moved", ["obs.temp", "act.valve"])
@pytest.mark.parametrize("use", [tfrl.BC.fill_replay, tfrl.estimate_return])
def test_a_dataset_in_another_order_is_refused(agent, use, moved):
    log = LOG[[*LOG.columns.drop(moved), moved]]
    dataset = tfrl.load_dataset(
        log, action_range=(agent.spaces.action.low, agent.spaces.action.high)
    )
    with pytest.raises(InputError, match=rf"agent's order, as in `columns=.*={moved}\+"):
        use(agent, dataset)


def test_a_renamed_column_in_the_same_place_is_taken(agent):
    renamed = LOG.rename(columns=lambda name: name.replace("temp", "degrees"))
    agent.fill_replay(tfrl.load_dataset(renamed))
    assert agent.spaces.columns["observations"] == ["obs.temp", "obs.flow"]
