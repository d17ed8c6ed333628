import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from tfrl.datasets.loading import load_dataset
from tfrl.errors import InputError

pytestmark = pytest.mark.quick

GAP = np.nan


def flags(count, *raised):
    return np.isin(np.arange(count), raised)


@pytest.fixture
def load(tmp_path):
    """Load a log whose observations and rewards count its rows. None leaves a column out."""

    def load(count, arrays, suffix=".npz", **options):
        steps = np.arange(count, dtype=float)
        arrays = {"obs": steps, "action": steps / 100 + 0.005, "reward": steps} | arrays
        arrays = {name: np.array(array) for name, array in arrays.items() if array is not None}
        path = tmp_path / f"log{suffix}"
        if suffix == ".npz":
            np.savez(path, **arrays)
        elif suffix == ".h5":
            with h5py.File(path, "w") as file:
                file.update(arrays)
        else:
            frame = pd.DataFrame({name: list(array) for name, array in arrays.items()})
            frame.to_csv(path) if suffix == ".csv" else frame.to_parquet(path)
        return load_dataset(path, **options)

    return load


def pairs(dataset):
    return np.c_[dataset.observations[:, 0], dataset.next_observations[:, 0]].tolist()


def ends(dataset):
    return np.flatnonzero(dataset.terminated).tolist(), np.flatnonzero(dataset.truncated).tolist()


class Plant(gymnasium.Env):
    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or spaces.Box(0, 10, (1,), np.float64)
        self.action_space = action_space or spaces.Box(-1, 1, (1,))


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".csv", ".parquet"])
def test_no_transition_crosses_an_episode(load, suffix):
    log = {"obs": np.arange(20.0).reshape(10, 2) / 2, "terminals": flags(10, 3)}
    log["timeouts"] = flags(10, 9)
    dataset = load(10, log, suffix)
    assert pairs(dataset) == [[i, i if i == 3 else i + 1] for i in range(9)]
    assert ends(dataset) == ([3], [8])
    assert dataset.episode_returns.tolist() == [6, 39]

    dataset = load(10, log | {"next_obs": log["obs"] + 0.25}, suffix)
    assert pairs(dataset) == [[i, i + 0.25] for i in range(10)]
    assert ends(dataset) == ([3], [9])


def test_rows_with_next_observations_are_all_transitions(load):
    dataset = load(5, {"next_obs": np.arange(1, 6), "terminals": flags(5)})
    assert len(dataset) == 5
    assert ends(dataset) == ([], [4])


def test_a_one_step_episode_survives(load):
    assert ends(load(3, {"terminals": flags(3, 0, 2)})) == ([0, 2], [])
    assert ends(load(3, {"timeouts": flags(3, 0, 2), "next_obs": [7, 8, 9]})) == ([], [0, 2])


def test_a_log_without_episode_ends_is_told_which_columns_would_do(load):
    with pytest.raises(InputError, match=r"terminals, timeouts or done.*episode.*`columns="):
        load(5, {})
    with pytest.raises(InputError, match=r"never true.*`max_episode_steps`"):
        load(5, {"terminals": flags(5)})


@pytest.mark.parametrize(
    ("log", "limit", "expected"),
    [
        ({"episode": list("bbaaa")}, 3, ([1], [3])),
        ({"episode": list("bbaaa")}, None, ([], [0, 2])),
        ({"episode_starts": flags(5, 0, 2)}, 3, ([1], [3])),
        ({"done": flags(5, 1, 4)}, 3, ([1], [3])),
        ({"done": flags(5, 1, 4)}, None, ([1, 4], [])),
        ({"done": flags(5, 1, 4), "truncated": flags(5, 4)}, None, ([1], [3])),
        ({"terminated": flags(5, 1, 4), "truncated": flags(5, 4)}, 3, ([1, 4], [])),
        ({"terminals": flags(5, 1), "episode_terminals": flags(5, 1, 4)}, None, ([1], [3])),
        ({"terminals": flags(5, 0)}, 2, ([0], [1, 2])),
        ({"episode": [0, 0, 1, 1, 1], "timeouts": flags(5, 4)}, None, ([1], [3])),
    ],
)
def test_terminals_are_told_from_time_outs(load, log, limit, expected):
    assert ends(load(5, log, max_episode_steps=limit)) == expected


def test_an_assumed_reading_is_declared_and_a_wrong_limit_refused(load):
    assert "`max_episode_steps`" in load(4, {"episode": [0, 0, 0, 1]}).describe()
    with pytest.raises(InputError, match=r"3 steps.*limit of 2"):
        load(4, {"episode": [0, 0, 0, 1]}, max_episode_steps=2)


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_id": [0, 0, 0, 1, 1, 1, 1]},
        {"terminals": [0, 1, GAP, 0, 0, 0, GAP], "timeouts": [0, 0, GAP, 0, 0, 1, GAP]},
        {"terminals": flags(7, 2), "timeouts": flags(7, 6)},
    ],
)
def test_a_last_row_may_hold_only_the_final_observation(load, marks):
    log = {"action": [0, 1, GAP, 2, 1, 0, GAP], "reward": [1, 1, GAP, 1, 1, 1, GAP]}
    dataset = load(7, log | marks, ".csv", env=None, max_episode_steps=3)
    assert pairs(dataset) == [[0, 1], [1, 2], [3, 4], [4, 5], [5, 6]]
    assert ends(dataset) == ([1], [4])
    assert dataset.action_space == spaces.Discrete(3)
    assert dataset.actions.tolist() == [0, 1, 2, 1, 0]
    assert dataset.episode_returns.tolist() == [2, 3]


def test_rows_are_sorted_by_episode_and_step(load):
    dataset = load(4, {"episode": [7, 3, 7, 3], "step": [1, 0, 0, 1]})
    assert pairs(dataset) == [[2, 0], [1, 3]]
    assert dataset.actions[:, 0] == pytest.approx([0.025, 0.015])
    assert dataset.rewards.tolist() == [2, 1]

    reused = {"run": [0, 0, 0, 0, 1, 1], "episode": [0, 0, 1, 1, 0, 0], "step": [0, 1] * 3}
    with pytest.raises(InputError, match="own id"):
        load(6, reused)
    assert pairs(load(6, reused, columns="episode=run+episode")) == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ({"obs": [GAP, GAP, GAP]}, r"'obs', row 0 .*missing"),
        ({"reward": [0, 0, np.inf]}, "'reward', row 2 .*inf is not finite"),
        ({"action": [0.5, GAP, 0.5], "reward": [0, GAP, 0]}, "'action', row 1 .*missing"),
        ({"obs": [0, 1, 2, 3]}, "'obs' has 4 rows, but 'reward' has 3"),
        ({"reward": np.zeros((3, 2))}, "'reward'.*2 values"),
        ({"terminals": [0, 2, 1]}, "'terminals', row 1 .*not 0, 1"),
        ({"episode": [0, GAP, 0]}, "'episode', row 1 .*missing"),
        ({"episode": [0, 1, 2]}, "no transitions"),
    ],
)
def test_faults_are_named_by_column_and_row(load, log, message):
    with pytest.raises(InputError, match=message):
        load(3, {"episode": [0, 0, 0]} | log)


def test_actions_stay_in_the_units_of_the_log(load):
    log = {"action": [[69.5, 3], [70.5, 3], [100, 3]], "terminals": flags(3, 2)}
    dataset = load(3, log)
    assert dataset.actions.tolist() == log["action"]
    assert dataset.action_space == spaces.Box(np.float32([69.5, 2]), np.float32([100, 4]))
    assert load(3, log, action_range=(0, 100)).action_space == spaces.Box(0, 100, (2,))
    assert load(3, log, action_range=(0, [100, 5])).action_space.high.tolist() == [100, 5]
    for wrong in [(0, 1), (5, 5), (0, [1, 2, 3]), (0, np.inf), 4]:
        with pytest.raises(InputError, match="`action_range`"):
            load(3, log, action_range=wrong)


def test_whole_numbers_are_not_taken_for_choices(load):
    def space(actions, extra=(), **options):
        log = {"action": actions, "terminals": flags(2, 1), **dict(extra)}
        return load(2, log, **options).action_space

    assert isinstance(space([[14.0, 6.0], [10.0, 8.0]]), spaces.Box)
    assert space([0, 1]) == spaces.Discrete(2)
    for unclear in ([0.0, 1.0], [14, 10], [0, 20]):
        with pytest.raises(InputError, match="`action_type="):
            space(unclear)
    assert space([14, 10], action_type="continuous") == spaces.Box(10, 14, (1,))
    assert space([11, 10], action_type="discrete") == spaces.Discrete(2, start=10)
    assert space([14, 10], action_type="discrete").labels == ["10", "14"]
    assert space([14, 10], action_type="discrete", reading_rules=1) == spaces.Discrete(5, start=10)
    assert space([0, 1], {"discrete_action": False}, suffix=".h5") == spaces.Box(0, 1, (1,))
    assert space([[0, 3], [1, 4]], action_type="discrete") == spaces.MultiDiscrete(
        [2, 2], start=[0, 3]
    )
    assert space([0.5, 1], action_type="discrete").labels == ["0.5", "1"]


def test_an_environment_gives_the_spaces_and_the_limit(load):
    env = gymnasium.wrappers.TimeLimit(Plant(), 3)
    dataset = load(5, {"episode": [0, 0, 1, 1, 1], "action": [0, 1.3, -1, 0, 0]}, env=env)
    assert ends(dataset) == ([1], [3])
    assert dataset.observations.dtype == np.float64
    assert dataset.actions[:, 0].tolist() == [0, 1, -1, 0]
    assert "clipped" in dataset.describe()

    log = {"obs": np.zeros((501, 4)), "action": [1] * 501, "episode": [0] * 500 + [1]}
    assert ends(load(501, log, env="CartPole-v1")) == ([], [498])
    assert ends(load(501, log, env="CartPole-v1", reading_rules=1)) == ([499], [498])


@pytest.mark.parametrize(
    ("log", "options"),
    [
        ({"obs": np.zeros((2, 3))}, {}),
        ({"obs": [900, 1000]}, {}),
        ({"action": [70.0, 71.5]}, {}),
        ({"action": np.zeros((2, 2))}, {}),
        ({"action": [0, 2]}, {"env": Plant(action_space=spaces.Discrete(2))}),
        ({}, {"action_type": "discrete"}),
        ({}, {"action_range": (0, 1)}),
    ],
)
def test_data_at_odds_with_the_environment_is_refused(load, log, options):
    with pytest.raises(InputError, match=r"`env[`=]"):
        load(2, log | {"terminals": flags(2, 1)}, **{"env": Plant()} | options)


def test_env_is_any_id_that_fit_takes(load):
    log = {"obs": np.zeros((2, 4)), "action": [0, 1], "terminals": flags(2, 1)}
    by_class = "gymnasium.envs.classic_control:CartPoleEnv"
    assert load(2, log, env=by_class).action_space == spaces.Discrete(2)
    with pytest.raises(InputError, match="Cannot make NoSuchTask-v0"):
        load(2, log, env="NoSuchTask-v0")


def test_a_group_of_observations_goes_to_a_dict_space_by_name(load):
    log = {"obs": None, "obs/gear": [2, 1], "obs/speed": [0.5, 1.5], "terminals": flags(2, 1)}
    space = spaces.Dict([("speed", spaces.Box(0, 9, (1,))), ("gear", spaces.Discrete(3))])
    dataset = load(2, log | {"infos/qpos": [GAP]}, ".h5", env=Plant(space))
    assert dataset.observations["gear"].tolist() == [2, 1]
    assert dataset.observations["speed"].tolist() == [[0.5], [1.5]]


def test_images_stay_bytes(load):
    log = {"obs": np.ones((2, 4, 4, 3), np.uint8), "terminals": flags(2, 1)}
    assert load(2, log).observation_space == spaces.Box(0, 255, (4, 4, 3), np.uint8)
    with pytest.raises(InputError, match=r"shape \(4, 4, 3\)"):
        load(2, log, env=Plant(spaces.Box(0, 255, (3, 4, 4), np.uint8)))
