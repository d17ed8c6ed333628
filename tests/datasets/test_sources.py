"""DataFrames, several files, JSON, workbooks, encodings, and the layouts of other libraries."""

import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from gymnasium import spaces

from tfrl.datasets.loading import load_dataset
from tfrl.errors import InputError

FRAME = pd.DataFrame(
    {"obs": [1.5, 2, 3, 4], "action": [0, 1, 1, 0], "reward": 1, "episode": [0, 0, 1, 1]}
)


def test_a_dataframe_with_an_index_dicts_and_images():
    frame = pd.DataFrame(
        {
            "obs": [{"eye": np.full((4, 4, 3), i, np.uint8), "gear": "low"} for i in (2, 1)],
            "action": pd.Categorical(["b", "a"]),
            "reward": [1, "2"],
            "done": pd.array([True, False], "boolean"),
        },
        index=pd.to_datetime(["2024-01-02", "2024-01-01"]),
    )
    dataset = load_dataset(frame, columns="step=time")
    assert dataset.observation_space["eye"] == spaces.Box(0, 255, (4, 4, 3), np.uint8)
    assert dataset.observations["eye"][:, 0, 0, 0].tolist() == [1, 2]
    assert (dataset.actions.tolist(), dataset.rewards.tolist()) == ([0, 1], [2, 1])


def test_files_are_read_in_the_order_of_their_numbers(tmp_path, pairs):
    FRAME[:3].to_csv(tmp_path / "day2.csv")
    FRAME[3:].rename(columns=str.upper).to_csv(tmp_path / "day10.csv", sep=";")
    (tmp_path / "notes.txt").write_text("Two days of the plant")
    for path in (tmp_path, tmp_path / "day*.csv"):
        assert pairs(load_dataset(path)) == [(1.5, 2), (3, 4)]
    FRAME[:2].assign(episode=2, reward=[1, "x"]).to_csv(tmp_path / "day11.csv")
    with pytest.raises(InputError, match=r"day11\.csv, column 'reward', row 3"):
        load_dataset(tmp_path)


def test_ids_that_start_again_in_each_file_are_not_joined(tmp_path):
    for day in "ab":
        FRAME.to_csv(tmp_path / f"{day}.csv")
    with pytest.raises(InputError, match=r'b\.csv.*row 2.*`columns="episode=file\+episode"`'):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, columns="episode=file+episode").episode_returns) == 4
    FRAME.assign(timeouts=0).to_csv(tmp_path / "c.csv")
    with pytest.raises(InputError, match=r"a\.csv has no column 'timeouts'"):
        load_dataset(tmp_path, columns="episode=file+episode")


def test_a_workbook_with_a_cover_a_title_and_dates(tmp_path, pairs):
    frame = FRAME.assign(day=pd.date_range("2024-01-01", periods=4))[::-1]
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"About": ["The plant's log"]}).to_excel(book, sheet_name="Cover")
        frame.to_excel(book, sheet_name="Log", startrow=2, index=False)
    assert pairs(load_dataset(tmp_path / "log.xlsx", columns="step=day")) == [(3, 4), (1.5, 2)]


def test_a_formula_that_failed_is_named_only_in_a_column_in_use(tmp_path):
    frame = pd.DataFrame({"obs": [1, 2], "action": [0, 1], "done": [0, 1], "ratio": ["#N/A", 1]})
    frame.to_excel(tmp_path / "log.xlsx", index=False)
    assert len(load_dataset(tmp_path / "log.xlsx")) == 2
    frame.assign(obs=[1, "#DIV/0!"]).to_excel(tmp_path / "log.xlsx", index=False)
    with pytest.raises(InputError, match="column 'obs', row 3: '#ERROR' is not a number"):
        load_dataset(tmp_path / "log.xlsx")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(("name", "action"), [("Température", "a"), ("heat", "arrêt")])
def test_another_encoding_is_asked_for_by_name(tmp_path, encoding, name, action):
    path, columns = tmp_path / "log.csv", f"observations={name}"
    path.write_text(f"{name},action,reward,done\n1,{action},1,1\n", encoding)
    with pytest.raises(InputError, match="`encoding="):
        load_dataset(path, columns=columns)
    assert load_dataset(path, columns=columns, encoding=encoding).action_space.labels == [action]
    with pytest.raises(InputError, match="no text encoding"):
        load_dataset(path, encoding="windows")


def test_an_unused_column_does_not_choose_the_decimal_mark(csv):
    with pytest.raises(InputError, match="'1,234' may have a decimal mark"):
        csv('obs,action,reward,done,tags "1,234",0,1,1,"1,2"')


def test_rllibs_batches(tmp_path, pairs):
    batches = [
        {
            "type": "SampleBatch",
            "obs": [[t], [t + 1]],
            "new_obs": [[t + 1], [t + 2]],
            "actions": [[0, 2], [1, 0]],
            "rewards": [1.0, 2.0],
            "dones": [False, t == 2],
            "eps_id": [77, 77],
            "t": [t, t + 1],
            "action_prob": [0.5, 0.25],
            "infos": [{}, {"a": "b"}],
        }
        for t in (2, 0)
    ]
    path = tmp_path / "output.json"
    path.write_text("\n".join(map(json.dumps, batches)))
    dataset = load_dataset(path)
    assert pairs(dataset) == [(0, 1), (1, 2), (2, 3), (3, 4)]
    assert dataset.action_space == spaces.MultiDiscrete([2, 3])
    assert dataset.action_probabilities.tolist() == [0.5, 0.25] * 2
    path.write_text(json.dumps(batches[0] | {"obs": "BCJNGGhA"}))
    with pytest.raises(InputError, match="output_compress_columns"):
        load_dataset(path)


@pytest.mark.parametrize("layout", ["npz", "arrow"])
def test_imitations_rollouts(tmp_path, pairs, layout):
    obs, acts, terminal = [[[1.0], [2], [3]], [[7.0], [8]]], [[0, 1], [1]], [True, True]
    if layout == "npz":
        arrays = {"obs": np.concatenate(obs), "acts": np.concatenate(acts), "rews": np.ones(3)}
        np.savez(tmp_path / "final.npz", **arrays, indices=[2], terminal=terminal)
    else:
        table = pa.table({"obs": obs, "acts": acts, "rews": [[1, 1], [1]], "terminal": terminal})
        with pa.ipc.new_stream(tmp_path / "data-00000.arrow", table.schema) as stream:
            stream.write_table(table)
        (tmp_path / "state.json").write_text("{}")
    dataset = load_dataset(tmp_path, max_episode_steps=2)
    assert pairs(dataset) == [(1, 2), (2, 3), (7, 8)]
    assert dataset.terminated.tolist() == [False, False, True]


def test_d3rlpys_episodes(tmp_path, pairs):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(columns=["observations", "actions", "rewards", "terminated"], num_episodes=11)
        for i in range(11):
            file[f"observations_{i}"] = [[i], [i + 0.5]]
            file[f"actions_{i}"], file[f"rewards_{i}"] = [[0.0], [1.0]], [[i], [0]]
            file[f"terminated_{i}"] = i == 10
    dataset = load_dataset(tmp_path / "log.h5")
    assert pairs(dataset) == [*((i, i + 0.5) for i in range(11)), (10.5, 10.5)]
    assert dataset.episode_returns.tolist() == list(range(11))
    assert dataset.action_space == spaces.Discrete(2)


def test_lerobots_folder(tmp_path, pairs):
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text("{}")
    for episode in range(2):
        columns = {
            "observation.image": [{"bytes": b"png", "path": "frame.png"}] * 3,
            "observation.state": [[10 * episode + i, 0.0] for i in range(3)],
            "action": [[0.5, 0.1]] * 3,
            "episode_index": episode,
            "frame_index": range(3),
            "timestamp": [0.0, 0.1, 0.2],
            "next.reward": 1.0,
            "next.done": [False, True, True],
        }
        pd.DataFrame(columns).to_parquet(tmp_path / f"data/chunk-000/episode_{episode:06}.parquet")
    dataset = load_dataset(tmp_path, max_episode_steps=3)
    assert pairs(dataset) == [(0, 1), (1, 2), (10, 11), (11, 12)]
    assert dataset.episode_returns.tolist() == [3, 3]
    assert "'observation.image' holds encoded pictures" in dataset.describe()


@pytest.mark.parametrize("text", ["", "[1, 2]", '{"obs": 1}\n{"obs":', "[" * 100_000], ids=len)
def test_bad_json_names_its_file(tmp_path, text):
    (tmp_path / "log.jsonl").write_text(text)
    with pytest.raises(InputError, match=r"log\.jsonl"):
        load_dataset(tmp_path / "log.jsonl")
