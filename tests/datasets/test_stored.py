"""Datasets with nested spaces in unsorted key order, as each format version wrote them."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tests.toys import ROOT
from tfrl import InputError, load_dataset
from tfrl.spaces.labels import LabelledDiscrete
from tfrl.spaces.spaces import Spaces

STORED = ROOT / "tests/stored"
TABLES = [".npz", ".h5", ".csv", ".parquet"]
SPEED = Box(np.float32([[-np.inf, 0], [1, 2]]), np.float32(np.inf))
DIALS = Dict([("z", Box(0.1, 0.7, (), np.float64)), ("a", Box(0, 255, (2,), np.uint8))])
PAIR = Tuple([Discrete(4, start=-1, dtype=np.int32), MultiBinary(2)])
OBSERVATIONS = Dict([("speed", SPEED), ("pair", PAIR), ("dials", DIALS)])
ACTIONS = MultiDiscrete([2, 3], start=[1, -1])


def assert_values(dataset):
    for batch, rows in (dataset.observations, slice(3)), (dataset.next_observations, slice(1, 4)):
        assert batch["speed"].tolist() == np.arange(2, 18).reshape(4, 2, 2)[rows].tolist()
        assert batch["pair"][0].tolist() == [-1, 0, 1, 2][rows]
        assert batch["pair"][1].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]][rows]
        assert batch["dials"]["z"].tolist() == [0.1, 0.3, 0.5, 0.7][rows]
        assert batch["dials"]["a"].tolist() == np.arange(248, 256).reshape(4, 2)[rows].tolist()
    assert dataset.action_space == ACTIONS
    assert dataset.actions.tolist() == [[1, -1], [2, 0], [2, 1]]
    assert dataset.terminated.tolist() == [False, False, True]
    assert dataset.episode_returns.tolist() == [7]


@pytest.mark.parametrize("version", "12")
@pytest.mark.parametrize("suffix", TABLES)
def test_a_table_opens_with_its_keys_in_order(version, suffix):
    dataset = load_dataset(STORED / version / f"nested{suffix}")
    assert_values(dataset)
    assert dataset.observation_space == OBSERVATIONS
    # Equality of Dict spaces ignores the order of their keys.
    assert repr(dataset.observation_space) == repr(OBSERVATIONS)


@pytest.mark.parametrize("version", "12")
def test_a_minari_dataset_opens_in_the_spaces_that_minari_reads(version):
    dataset = load_dataset(STORED / version / "nested")
    assert_values(dataset)
    assert list(dataset.observation_space) == ["dials", "pair", "speed"]


@pytest.mark.parametrize("suffix", [*TABLES, ""])
def test_labels_masks_and_probabilities_open_whole(suffix):
    dataset = load_dataset(STORED / f"2/labelled{suffix}")
    assert dataset.observations["numbers"].tolist() == [[20.5], [21], [22]]
    assert dataset.next_observations["numbers"].tolist() == [[21], [22], [23]]
    assert dataset.observations["sky"].tolist() == [1, 0, 0]
    assert dataset.actions.tolist() == [0, 1, 1]
    assert dataset.rewards.tolist() == [1, 2, 4]
    assert dataset.terminated.tolist() == [False, False, True]
    assert dataset.action_masks.tolist() == [[1, 0, 1], [1, 1, 0], [0, 1, 1]]
    assert dataset.next_action_masks.tolist() == [[1, 1, 0], [0, 1, 1], [0, 0, 1]]
    assert dataset.action_probabilities.tolist() == [0.5, 0.25, 0.75]
    assert dataset.observation_space["sky"].labels == ["rain", "sun"]
    assert dataset.action_space.labels == ["open", "shut", "wait"]
    if suffix:
        assert dataset.columns["observations"][1] == "observations.sky"


@pytest.mark.parametrize("name", ["labelled.npz", "labelled"])
def test_saved_labels_are_matched_by_name(name):
    path = STORED / "2" / name
    assert load_dataset(path, action_labels="open,shut,wait").actions.tolist() == [0, 1, 1]
    dataset = load_dataset(path, action_labels="wait,shut,new,open")
    assert dataset.actions.tolist() == [3, 1, 1]
    assert dataset.action_masks.tolist() == [[1, 0, 0, 1], [0, 1, 0, 1], [1, 1, 0, 0]]
    assert dataset.action_probabilities.tolist() == [0.5, 0.25, 0.75]
    seen = Dict(dict(dataset.observation_space, sky=LabelledDiscrete(["sun", "fog", "rain"])))
    again = load_dataset(path, env=Spaces(seen, dataset.action_space))
    assert (again.observations["sky"].tolist(), again.actions.tolist()) == ([0, 2, 2], [3, 1, 1])
    with pytest.raises(InputError, match="holds 'shut'"):
        load_dataset(path, action_labels="open,wait")


def test_saved_labels_are_not_taken_for_others_in_columns_that_the_user_names():
    with pytest.raises(InputError, match="numbers its labels otherwise"):
        load_dataset(STORED / "2/labelled.npz", action_labels="shut,open", columns="a=actions")


def test_an_agent_writes_the_same_spaces_and_orders_its_inputs_as_before():
    stored, spaces = (
        json.loads((STORED / "1/spaces.json").read_text()),
        Spaces(OBSERVATIONS, ACTIONS),
    )
    assert json.dumps(spaces.get_config()) == json.dumps(stored["config"])
    assert list(spaces.leaves) == stored["inputs"]
    assert repr(Spaces.from_config(stored["config"])) == repr(spaces)
