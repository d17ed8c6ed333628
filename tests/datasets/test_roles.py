"""Masks, probabilities, text as choices, missing rewards, and columns that fill a Dict."""

import numpy as np
import pytest
from gymnasium import spaces

from tfrl.datasets.loading import load_dataset
from tfrl.datasets.saving import save_dataset
from tfrl.errors import InputError
from tfrl.spaces.spaces import Spaces

ONE = spaces.Box(-99, 99, (1,))
MASKED = (
    'obs,action,reward,episode,action_mask,action_prob 1,0,1,A,"[1,1,0]",0.5 '
    '2,1,1,A,"[0,1,1]",0.25 3,,,A,"[0,0,1]",'
)
WEATHER = "temp,sky,flow,action,reward,done 1,sun,5,open,1,0 2,Rain,6,shut,1,0 3,rain,7,Open,1,1"


def test_a_mask_counts_the_choices_and_follows_its_observation(csv):
    dataset = csv(MASKED)
    assert dataset.action_space == spaces.Discrete(3)
    assert dataset.action_masks.tolist() == [[1, 1, 0], [0, 1, 1]]
    assert dataset.next_action_masks.tolist() == [[0, 1, 1], [0, 0, 1]]
    assert dataset.action_probabilities.tolist() == [0.5, 0.25]
    with pytest.raises(InputError, match=r"'action_mask', row 3: it forbids the action taken, 1"):
        csv(MASKED.replace("[0,1,1]", "[1,0,1]"))


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".csv", ".parquet", ""])
def test_masks_and_probabilities_are_saved(csv, tmp_path, suffix):
    saved = csv(MASKED)
    save_dataset(saved, tmp_path / f"saved{suffix}")
    loaded = load_dataset(tmp_path / f"saved{suffix}")
    for name in ("action_masks", "next_action_masks", "action_probabilities"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(saved, name), strict=True)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("log_probability", ["-0.693147", "-1.386294"]),
        ("action_probs", ['"[.5,.5]"', '"[.75,.25]"']),
    ],
)
def test_probabilities_come_from_logarithms_or_from_every_choices(csv, name, cells):
    dataset = csv(f"obs,action,reward,done,{name} 1,0,1,0,{cells[0]} 2,1,1,1,{cells[1]}")
    assert dataset.action_probabilities == pytest.approx([0.5, 0.25])


def test_bad_probabilities_are_refused_if_named_and_otherwise_noted(csv):
    rows = MASKED.replace("0.25", "25")
    with pytest.raises(InputError, match="'action_prob', row 3: 25 cannot be"):
        csv(rows, columns="action_probability=action_prob")
    dataset = csv(rows)
    assert dataset.action_probabilities is None
    assert "action_probability" not in dataset.columns
    assert "not read as action_probability" in dataset.describe()


def test_text_becomes_choices_whose_labels_travel(csv, tmp_path):
    columns = "observations=temp+sky+flow"
    dataset = csv(WEATHER, columns=columns)
    assert dataset.action_space.labels == ["open", "shut"]
    assert dataset.actions.tolist() == [0, 1, 0]
    assert dataset.observations["numbers"].tolist() == [[1, 5], [2, 6], [3, 7]]
    assert dataset.observations["sky"].tolist() == [1, 0, 0]
    assert "sky: 0='rain', 1='sun'" in dataset.describe()
    save_dataset(dataset, tmp_path / "saved.csv")
    assert load_dataset(tmp_path / "saved.csv").observation_space["sky"].labels == ["rain", "sun"]

    stored = Spaces.from_config(
        Spaces(dataset.observation_space, dataset.action_space).get_config()
    )
    later = "temp,sky,flow,action,reward,done 1,sun,5,shut,1,1"
    again = csv(later, columns=columns, env=stored)
    assert (again.actions.tolist(), again.observations["sky"].tolist()) == ([1], [1])
    assert again.observations["numbers"].tolist() == [[1, 5]]
    with pytest.raises(InputError, match="'sky', row 2: 'snow' is not a label that the agent"):
        csv(later.replace("sun", "snow"), columns=columns, env=stored)
    with pytest.raises(InputError, match="The agent acts in"):
        stored.check_same(
            Spaces(
                stored.observation, csv(later + " 1,sun,5,wait,1,1", columns=columns).action_space
            )
        )


def test_yes_and_no_keep_their_places_among_an_agents_labels(csv):
    rows = "obs,action,reward,done 1,yes,1,0 2,no,1,1"
    assert csv(rows).actions.tolist() == [1, 0]
    assert csv(rows, action_labels="maybe,no,yes").actions.tolist() == [2, 1]


def test_text_actions_need_their_numbers_to_meet_an_environment_or_a_mask(csv):
    rows = "obs,action,reward,done,can_up,can_down 1,up,1,0,1,0 2,down,1,1,1,1"
    env = Spaces(ONE, spaces.Discrete(2))
    with pytest.raises(InputError, match="`action_labels="):
        csv(rows, env=env)
    assert csv(rows, env=env, action_labels="up,down").actions.tolist() == [0, 1]
    assert csv(rows, columns="action_mask=can_*").action_masks.tolist() == [[0, 1], [1, 1]]
    with pytest.raises(InputError, match="`action_labels="):
        csv(rows.replace("can_up,can_down", "action_mask_0,action_mask_1"))


@pytest.mark.parametrize("cells", [("1.5", "oops"), ("5kg", "6kg"), ("$5", "$6")])
def test_a_slip_in_a_column_of_numbers_does_not_make_it_choices(csv, cells):
    with pytest.raises(InputError, match="is not a number"):
        csv("obs,action,reward,done {},0,1,0 {},1,1,1".format(*cells))


@pytest.mark.parametrize("other", ["Up.", "\uff55\uff50"])
def test_labels_that_may_be_one_are_refused_unless_both_are_given(csv, other):
    rows = f"obs,action,reward,done 1,up,1,0 2,{other},1,1"
    with pytest.raises(InputError, match=f"row 3: '{other}' and 'up' may be one label"):
        csv(rows)
    assert csv(rows, action_labels=[other, "up"]).actions.tolist() == [1, 0]


def test_demonstrations_need_no_rewards(csv, tmp_path):
    dataset = csv("obs,action,episode 1,0,A 2,1,A 3,,A")
    assert (len(dataset), dataset.has_rewards) == (2, False)
    assert "mean return" not in dataset.describe()
    save_dataset(dataset, tmp_path / "saved.npz")
    assert not load_dataset(tmp_path / "saved.npz").has_rewards


def test_a_column_named_after_a_key_fills_that_key(csv):
    rows = "p0,p1,stock,max_stock,day,action,reward,done 1,2,30,40,4,0.5,1,1"
    space = spaces.Dict(stock=ONE, pipeline=spaces.Box(0, 99, (2,)), day=spaces.Discrete(7))
    env = Spaces(space, ONE)
    seen = csv(rows, columns="observations=p0+p1+stock+day", env=env).observations
    assert {key: value.ravel().tolist() for key, value in seen.items()} == {
        "pipeline": [1, 2],
        "stock": [30],
        "day": [4],
    }
    seen = csv(rows, columns="observations=max_stock+p1+stock+day", env=env).observations
    assert seen["pipeline"].tolist() == [[40, 2]]
    with pytest.raises(InputError, match="list them in that order"):
        csv(rows, columns="observations=p0+p1+stock+action,actions=action", env=env)
