"""An agent that learned from one log meets another, with other columns or units."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from tests.toys import small
from tfrl.datasets.matching import conform, spaces_of
from tfrl.runs.settings import DatasetSettings
from tfrl.spaces.spaces import Spaces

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


def test_other_names_are_refused_after_a_command_has_read_them(agent, tmp_path):
    LOG.rename(columns=lambda name: name.replace("temp", "price")).to_csv(tmp_path / "log.csv")
    dataset = DatasetSettings(dataset=str(tmp_path / "log.csv")).load_dataset(agent.spaces)
    for use in (agent.fill_replay, lambda log: tfrl.estimate_return(agent, log)):
        with pytest.raises(tfrl.InputError, match=r"from the columns obs\.temp"):
            use(dataset)


@pytest.mark.parametrize("names", [("obs_0", "obs_1"), ("obs.valve", "state.valve")])
def test_names_that_differ_only_by_a_number_or_a_role_are_matched_too(names):
    frame = pd.DataFrame({names[0]: [1], names[1]: [2], "action": [0.5], "done": [1]})
    first, swapped = (
        tfrl.load_dataset(frame, columns={"obs": each}) for each in (names, names[::-1])
    )
    assert conform(swapped, spaces_of(first)).observations.tolist() == [[1, 2]]


def read_for(bounds, logged, folder, **flags):
    frame = pd.DataFrame({"obs": 1, "action": np.linspace(*logged, 8), "done": 1})
    frame.to_csv(folder / "log.csv")
    spaces = Spaces(Box(0, 1, (1,)), Box(*bounds, (1,)))
    settings = DatasetSettings(dataset=str(folder / "log.csv"), **flags)
    return conform(settings.load_dataset(spaces), spaces).actions


@pytest.mark.parametrize(
    ("bounds", "logged"), [((0, 100), (-2, 2)), ((-2, 2), (0, 100)), ((-2, 2), (0, 5))]
)
def test_a_command_refuses_other_units_before_it_clips(bounds, logged, tmp_path):
    with pytest.raises(tfrl.InputError, match=f"actions run from {logged[0]} to {logged[1]}"):
        read_for(bounds, logged, tmp_path)
    with pytest.raises(tfrl.InputError, match="The agent acts in"):
        read_for(bounds, logged, tmp_path, action_range="{},{}".format(*logged))


def test_a_command_clips_a_small_excess_and_what_it_is_told_to(tmp_path):
    assert read_for((-2, 2), (-2.1, 2.1), tmp_path).max() == 2
    assert read_for((-2, 2), (-4, 4), tmp_path, action_range="-2,2").max() == 2


def test_a_stream_may_have_nested_actions():
    seen = np.zeros((4, 1), "f")
    actions = {"gear": np.array([0, 1, 2, 1]), "speed": np.float32([[1], [2], [3], [4]])}
    rows = {"observations": seen, "next_observations": seen, "actions": actions}
    rows |= {"rewards": seen[:, 0], "terminated": seen[:, 0] > 0}
    agent = small("bc", "eager")
    agent.fit(tf.data.Dataset.from_tensor_slices(rows), steps=1, verbose=0)
    assert agent.spaces.action == Dict(gear=Discrete(3), speed=Box(1, 4, (1,)))
    with pytest.raises(tfrl.InputError, match=r"action\['gear'\], which is missing"):
        agent.fit(tf.data.Dataset.from_tensor_slices(rows | {"actions": seen}), steps=1)
