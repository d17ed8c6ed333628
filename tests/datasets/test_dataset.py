import numpy as np
import pytest
from gymnasium import spaces

from tfrl.datasets.dataset import Dataset
from tfrl.errors import InputError

pytestmark = pytest.mark.quick


def build(**changes):
    fields = {
        "observations": np.zeros((4, 2)),
        "actions": [5, 6, 7, 5],
        "rewards": [1, 2, 30, 40],
        "next_observations": np.ones((4, 2)),
        "terminated": [0, 1, 0, 0],
        "truncated": [0, 1, 0, 0],
        "observation_space": spaces.Box(-1, 1, (2,)),
        "action_space": spaces.Discrete(3, start=5),
    }
    return Dataset(**fields | changes)


def test_arrays_take_their_dtypes_and_every_episode_ends_in_one_way():
    dataset = build()
    assert len(dataset) == 4
    assert dataset.observations.dtype == dataset.rewards.dtype == np.float32
    assert dataset.terminated.tolist() == [False, True, False, False]
    assert dataset.truncated.tolist() == [False, False, False, True]
    assert dataset.episode_returns.tolist() == [3, 70]


def test_describe():
    assert build(columns={"observations": ["x", "y"]}).describe().splitlines() == [
        "columns:      observations=x+y",
        "episodes:     2",
        "transitions:  4",
        "terminals:    1",
        "mean return:  36.5",
        "action range: 5 to 7 (discrete)",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": []}, "no transitions"),
        ({"rewards": [0, 0, np.nan, 0]}, "rewards, row 2 .*not finite"),
        ({"rewards": [0, 1e300, 0, 0]}, "rewards, row 1"),
        ({"actions": [5, 6, 7]}, r"actions has shape \(3,\)"),
        ({"actions": [5, 6, 7, 4]}, "actions, row 3 .*4 does not fit"),
        ({"actions": [5, 6.5, 7, 5]}, "actions, row 1"),
        ({"actions": list("abcd")}, "must hold numbers"),
        ({"observations": [[0, 0], [0], [0, 0], [0, 0]]}, "differ in length"),
        ({"observation_space": spaces.Dict(x=spaces.Discrete(2))}, r"observations\['x'\] is miss"),
        ({"observation_space": spaces.Text(4)}, "not Text"),
        ({"action_space": spaces.Tuple([spaces.Text(2)])}, "Actions must be .*not Text"),
    ],
)
def test_bad_arrays_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        build(**changes)


MASKS = [[1, 0, 0], [0, 1, 1], [0, 0, 1], [1, 1, 0]]


def test_the_next_mask_is_the_next_rows_and_allows_everything_after_an_end():
    dataset = build(action_masks=MASKS)
    assert dataset.action_masks.dtype == bool
    assert dataset.next_action_masks.tolist() == [[0, 1, 1], [1, 1, 1], [1, 1, 0], [1, 1, 1]]
    given = [[0, 1, 1], [0, 0, 0], [1, 1, 0], [0, 1, 0]]
    following = build(action_masks=MASKS, next_action_masks=given).next_action_masks
    assert following.tolist() == [[0, 1, 1], [1, 1, 1], [1, 1, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action_masks": MASKS[::-1]}, "row 1 .*forbids the action taken, 6"),
        ({"action_masks": np.ones((4, 2))}, r"need shape \(4, 3\)"),
        ({"action_masks": MASKS, "next_action_masks": np.zeros((4, 3))}, "row 0 .*allows nothing"),
        ({"action_masks": MASKS, "action_space": spaces.Box(0, 9, ())}, "only discrete"),
        ({"action_probabilities": [1, 0.5, 0, 1]}, "row 2 .*0 cannot be"),
        ({"action_probabilities": [1, 25, 1, 1]}, "row 1 .*25 cannot be"),
    ],
)
def test_masks_and_probabilities_must_agree_with_the_actions(changes, message):
    with pytest.raises(InputError, match=message):
        build(**changes)
