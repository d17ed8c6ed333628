"""Logs of decisions: categories, gaps, prices, and numbers that float32 would blur."""

import json

import msgpack
import numpy as np
import pandas as pd
import pytest

from tfrl import InputError, load_dataset
from tfrl.datasets.saving import save_dataset


@pytest.fixture(params=["frame", "csv", "parquet"])
def load(request, tmp_path):
    def load(cells, **options):
        frame = pd.DataFrame(cells)
        defaults = {"obs": frame.index * 1.5, "action": frame.index % 2, "reward": 1.0}
        frame = pd.DataFrame(defaults | dict(frame.items()))
        source = frame if request.param == "frame" else tmp_path / f"log.{request.param}"
        if request.param != "frame":
            getattr(frame, f"to_{request.param}")(source, index=False)
        return load_dataset(source, **{"max_episode_steps": 1} | options)

    load.keeps_types = request.param != "csv"
    return load


@pytest.mark.quick
def test_each_row_may_be_a_decision_by_itself(load):
    log = load({"reward": [1.0, 2, 3], "timestamp": [9, 5, 1]})
    assert (log.terminated.tolist(), log.episode_returns.tolist()) == ([True] * 3, [1, 2, 3])
    with pytest.raises(InputError, match="`max_episode_steps=1`"):
        load({"reward": [1.0, 2, 3]}, max_episode_steps=None)


def test_one_stream_is_cut_into_episodes_and_loses_only_its_last_row(load):
    log = load({"obs": np.arange(8.0)}, max_episode_steps=3)
    assert log.next_observations[:, 0].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert (np.flatnonzero(log.truncated).tolist(), log.terminated.any()) == ([2, 5, 6], False)


def test_episodes_that_the_files_end_cuts_short_have_not_terminated(load):
    log = load({"episode": [0, 1, 0, 1, 2, 1, 2, 1, 2]}, max_episode_steps=9)
    assert log.observations[log.terminated, 0].tolist() == [3.0]


def test_a_reading_that_would_drop_most_rows_is_refused(load):
    with pytest.raises(InputError, match="only 1 of its 100 rows"):
        load({"episode": [0, *range(99)]}, max_episode_steps=None)


@pytest.mark.parametrize(
    "labels",
    [
        ["2d03db5543b1", "7bc94a2da491", "cef3390ed299"],
        ["18-24", "25-34", "65+"],
        ["10% off", "20% off", "None"],
        ["EU", "NA", "None"],
        ["01234", "10115", "99999"],
    ],
)
def test_labels_may_look_like_anything(load, labels):
    log = load({"obs": labels * 4, "action": labels[::-1] * 4})
    assert log.observation_space.labels == log.action_space.labels == labels
    assert (log.observations[:3].tolist(), log.actions[:3].tolist()) == ([0, 1, 2], [2, 1, 0])


def test_a_column_is_a_category_if_its_type_or_the_user_says_so(load):
    assert load({"obs": [7, 12, 7]}, categories="obs").observation_space.labels == ["12", "7"]
    if load.keeps_types:
        assert load({"obs": pd.Categorical([7, 12, 7])}).observation_space.labels == ["12", "7"]
    with pytest.raises(InputError, match="`categories` gives 'zip'"):
        load({"obs": [7, 12]}, categories=["zip"])
    with pytest.raises(InputError, match='`categories="obs"`'):
        load({"obs": ["1", "2", "3+"]})


@pytest.mark.parametrize("values", [[9.99, 14.99, 19.99], [0, 10, 20]])
def test_a_few_prices_are_choices(load, values):
    log = load({"action": values[::-1] * 20})
    assert (list(map(float, log.action_space.labels)), log.action_space.numeric) == (values, True)
    assert log.actions[:3].tolist() == [2, 1, 0]


def test_an_observation_may_be_missing_and_an_action_or_reward_may_not(load, tmp_path):
    columns = {"obs": [1.0, None, 3], "city": ["ayr", "bath", None]}
    log = load(columns, columns="observations=obs+city")
    save_dataset(log, tmp_path / "saved.npz")
    for each in (log, load_dataset(tmp_path / "saved.npz")):
        np.testing.assert_array_equal(each.observations["numbers"][:, 0], [1, np.nan, 3])
        assert each.observation_space["city"].labels[each.observations["city"][2]] == ""
    for name, cells in (("action", ["a", None]), ("action", [1, None]), ("reward", [1, None])):
        with pytest.raises(InputError, match=f"'{name}', row .*missing"):
            load({name: cells})


@pytest.mark.parametrize("values", [1.7e9 + np.arange(59), 1e40 * np.arange(59)])
def test_values_keep_their_differences(load, values):
    np.testing.assert_allclose(load({"obs": values}).observations[:, 0], values, rtol=1e-14)


def test_ordinary_values_stay_float32(load):
    assert load({"obs": 1000 + np.arange(59) / 10}).observations.dtype == np.float32


def test_rllibs_actions_are_read_in_the_environments_units(tmp_path):
    batch = {"type": "SampleBatch", "obs": [[1, 0, 0]] * 3, "actions": [[-0.5], [0.25], [1.5]]}
    batch |= {"rewards": [0, 0, 0], "new_obs": [[1, 0, 0]] * 3, "eps_id": [1] * 3}
    (path := tmp_path / "output.json").write_text(json.dumps(batch))
    assert load_dataset(path, env="Pendulum-v1").actions[:, 0].tolist() == [-1, 0.5, 2]
    assert load_dataset(path, action_range=(0, 8)).actions[:, 0].tolist() == [2, 5, 8]
    with pytest.raises(InputError, match="`env` or `action_range`"):
        load_dataset(path)


def test_rllibs_packed_episodes_are_read_without_their_lookback(tmp_path):
    def array(*values):
        data = np.array(values, "<f4")
        return {
            b"nd": True,
            b"type": "<f4",
            b"kind": b"",
            b"shape": data.shape,
            b"data": data.tobytes(),
        }

    def piece(start, seen, actions, lookback, ended):
        buffers = {"observations": map(array, seen), "actions": actions, "rewards": actions}
        state = {k: {"data": list(data), "lookback": lookback} for k, data in buffers.items()}
        flags = {"is_terminated": ended, "is_truncated": False, "extra_model_outputs": None}
        return msgpack.packb({"id_": "e1", "t_started": start, **state, **flags})

    pieces = [piece(0, [0, 1, 2], [1, 0], 0, False), piece(2, [1, 2, 3], [0, 1], 1, True)]
    for number, packed in enumerate(pieces):
        (folder := tmp_path / "cartpole-v1" / f"run-00000{number}").mkdir(parents=True)
        pd.DataFrame({"item": [packed]}).to_parquet(folder / "0.parquet")
    log = load_dataset(tmp_path)
    assert (log.next_observations[:, 0].tolist(), log.actions.tolist()) == ([1, 2, 3], [1, 0, 1])
    assert log.terminated.tolist() == [False, False, True]


def test_lerobots_videos_are_named_as_left_out(tmp_path):
    for folder in ("meta", "data"):
        (tmp_path / folder).mkdir()
    features = {"observation.images.top": {"dtype": "video"}}
    (tmp_path / "meta/info.json").write_text(json.dumps({"features": features}))
    steps = {"observation.state": [0.5, 1.5], "action": [0.1, 0.2], "episode_index": 0}
    pd.DataFrame(steps).to_parquet(tmp_path / "data/0.parquet")
    assert "'observation.images.top' is a video" in load_dataset(tmp_path).describe()
