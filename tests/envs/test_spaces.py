import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple

from tfrl import InputError
from tfrl.spaces.actions import ActionCodec
from tfrl.spaces.spaces import Spaces

pytestmark = pytest.mark.quick

ACTIONS = [
    Discrete(3, start=-1),
    MultiDiscrete([[2, 3], [4, 2]], start=[[5, -1], [0, 1]]),
    MultiBinary([2, 2]),
    Box(0.1, 0.3, (2,), np.float64),
    Box(1e6 + 0.1, 1e6 + 0.11, (1,), np.float64),
    Box(0.1, 0.3, (2, 1), np.float32),
    Box(np.float32([-100, 7]), np.float32([1e-3, 7])),
    Box(-3, 9, (2,), np.int32),
    Box(0, 1, ()),
]


@pytest.mark.parametrize("space", ACTIONS, ids=str)
def test_actions_go_there_and_back(space):
    space.seed(0)
    codec, actions = ActionCodec(space), np.array([space.sample() for _ in range(20)])
    back = codec.to_env(codec.from_env(actions)).numpy()
    assert back.dtype == space.dtype
    np.testing.assert_allclose(back, actions, atol=1e-5)


@pytest.mark.parametrize("space", [space for space in ACTIONS if isinstance(space, Box)], ids=str)
def test_extreme_actions_stay_in_the_box(space):
    codec = ActionCodec(space)
    extremes = tf.constant([[-1e9], [-1], [1], [1e9]]) * tf.ones(codec.size)
    assert all(space.contains(np.asarray(action)) for action in codec.to_env(extremes).numpy())


def test_spaces_survive_json():
    parts = Dict({"b": Tuple(ACTIONS), "a": Box(np.float32([-np.inf, 0]), np.inf)})
    spaces = Spaces(parts, ACTIONS[0], masked=True)
    assert (
        Spaces.from_config(json.loads(json.dumps(spaces.get_config(), allow_nan=False))) == spaces
    )


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (Text(3), Discrete(2), "not Text"),
        (Dict({"a": Sequence(Discrete(2))}), Discrete(2), "needs `max_items`"),
        (Dict({"a b": Discrete(2), "a_b": Discrete(2)}), Discrete(2), "same input name"),
        (Discrete(2), Tuple([Text(3)]), "Actions must be .* not Text"),
        (Discrete(2), Box(0, np.inf, (1,)), "finite bounds"),
    ],
)
def test_unusable_spaces_are_refused(observation, action, message):
    with pytest.raises(InputError, match=message):
        Spaces(observation, action).actions  # noqa: B018
