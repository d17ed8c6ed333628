"""Datasets with nested spaces in unsorted key order, as each format version wrote them."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tests.toys import ROOT
from tfrl import load_dataset
from tfrl.spaces.spaces import Spaces

STORED = ROOT / "tests/stored"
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


@pytest.mark.parametrize(
    "name", ["1/nested.npz", "1/nested.h5", "1/nested.csv", "1/nested.parquet", "2/nested.npz"]
)
def test_a_table_opens_with_its_keys_in_order(name):
    dataset = load_dataset(STORED / name)
    assert_values(dataset)
    assert dataset.observation_space == OBSERVATIONS
    # Equality of Dict spaces ignores the order of their keys.
    assert repr(dataset.observation_space) == repr(OBSERVATIONS)


def test_a_minari_dataset_opens_in_the_spaces_that_minari_reads():
    dataset = load_dataset(STORED / "1/nested")
    assert_values(dataset)
    assert list(dataset.observation_space) == ["dials", "pair", "speed"]


def test_an_agent_writes_the_same_spaces_and_orders_its_inputs_as_before():
    stored, spaces = (
        json.loads((STORED / "1/spaces.json").read_text()),
        Spaces(OBSERVATIONS, ACTIONS),
    )
    assert json.dumps(spaces.get_config()) == json.dumps(stored["config"])
    assert list(spaces.leaves) == stored["inputs"]
    assert repr(Spaces.from_config(stored["config"])) == repr(spaces)
