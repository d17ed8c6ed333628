import dataclasses
import json
import resource
import sys

import gymnasium
import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector.utils import batch_space

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.loading import load_dataset
from tfrl.datasets.saving import check_destination, save_dataset
from tfrl.errors import InputError, MissingExtraError, WriteError
from tfrl.spaces.leaves import leaves, map_leaves, pick

SUFFIXES = [".npz", ".h5", ".csv", ".parquet", ""]
VECTOR = spaces.Box(-np.inf, np.inf, (3,))
NESTED = spaces.Dict(
    [
        ("speed", spaces.Box(0.1, 0.3, (), np.float64)),
        ("Camera 1.a", spaces.Box(0, 255, (4, 4, 3), np.uint8)),
        ("pair", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])),
    ]
)


def make(observation_space=VECTOR, action_space=None, count=24):
    """Episodes of two steps that terminate and time out in turn."""
    action_space = action_space or spaces.Discrete(9, start=4)

    def sample(space, size):
        batch = batch_space(space, size)
        batch.seed(0)
        return batch.sample()

    states, rows = sample(observation_space, 2 * count), np.arange(count)
    at = rows + rows // 2
    return Dataset(
        observations=map_leaves(lambda array: array[at], observation_space, states),
        actions=sample(action_space, count),
        rewards=rows / 7,
        next_observations=map_leaves(lambda array: array[at + 1], observation_space, states),
        terminated=rows % 4 == 1,
        truncated=rows % 4 == 3,
        observation_space=observation_space,
        action_space=action_space,
    )


def assert_same(loaded, saved):
    assert loaded.observation_space == saved.observation_space
    assert loaded.action_space == saved.action_space
    for name in ("observations", "next_observations"):
        for keys in leaves(saved.observation_space):
            arrays = (pick(getattr(dataset, name), keys) for dataset in (loaded, saved))
            np.testing.assert_array_equal(*arrays, strict=True)
    for name in ("actions", "rewards", "terminated", "truncated"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(saved, name), strict=True)
    np.testing.assert_allclose(loaded.episode_returns, saved.episode_returns, rtol=1e-6)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (VECTOR, spaces.Discrete(9, start=4)),
        (NESTED, spaces.Box(np.float32([0.1, -5]), np.float32([0.3, 9]))),
        (spaces.Discrete(5), spaces.MultiDiscrete([2, 3], start=[1, -1])),
    ],
)
def test_round_trip(tmp_path, suffix, observation_space, action_space):
    dataset, path = make(observation_space, action_space), tmp_path / "new" / f"log{suffix}"
    save_dataset(dataset, path)
    assert_same(load_dataset(path), dataset)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".parquet", ""])
def test_large_images_and_the_logs_own_returns_are_kept(tmp_path, suffix):
    dataset = make(spaces.Box(0, 255, (32, 32, 3), np.uint8), count=4)
    dataset = dataclasses.replace(dataset, episode_returns=[5, 6, 7])
    save_dataset(dataset, tmp_path / f"log{suffix}")
    assert_same(load_dataset(tmp_path / f"log{suffix}"), dataset)


def test_a_saved_csv_file_is_a_plain_table_with_a_version(tmp_path):
    path = tmp_path / "log.csv"
    save_dataset(make(), path)
    assert pd.read_csv(path)["rewards"].to_numpy() == pytest.approx(np.arange(24) / 7)
    text = path.read_text()
    path.write_text(text.replace('version"": 2', 'version"": 3'))
    with pytest.raises(InputError, match=r"version 3.*upgrade"):
        load_dataset(path)
    for whole, damaged in ("Box", "Crate"), ('[""-inf""]', "[0, 1]"):
        path.write_text(text.replace(whole, damaged))
        with pytest.raises(InputError, match="damaged"):
            load_dataset(path)


def test_minari_reads_what_was_saved_and_ids_find_it(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gymnasium.make("CartPole-v1")
    dataset = make(env.observation_space, env.action_space)
    save_dataset(dataset, tmp_path / "poles-v3", env_spec=env.spec)

    theirs = minari.load_dataset("poles-v3")
    assert (theirs.total_episodes, theirs.total_steps) == (12, 24)
    assert len(theirs[10].observations) == 3
    assert theirs.recover_environment().spec.id == "CartPole-v1"
    assert_same(load_dataset("poles-v3", env=env), dataset)
    with pytest.raises(InputError, match="`env`"):
        load_dataset("poles-v3", env="Pendulum-v1")
    with pytest.raises(InputError, match="minari download poles-v4"):
        load_dataset("poles-v4")
    with pytest.raises(InputError, match="no Minari dataset"):
        load_dataset(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dataset_that_minari_wrote_keeps_its_episodes_in_order(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=np.array([i, i + 1]),
            actions=np.array([0]),
            rewards=[float(i)],
            terminations=[i == 2],
            truncations=[i < 5],
        )
        for i in range(12)
    ]
    minari.create_dataset_from_buffers(
        "count-v0", episodes, observation_space=spaces.Discrete(13), action_space=spaces.Discrete(2)
    )
    dataset = load_dataset(tmp_path / "count-v0")
    assert dataset.observations.tolist() == dataset.episode_returns.tolist() == list(range(12))
    assert dataset.next_observations.tolist() == list(range(1, 13))
    assert np.flatnonzero(dataset.terminated).tolist() == [2]
    assert np.flatnonzero(~dataset.truncated).tolist() == [2]


def test_a_failed_save_leaves_nothing(tmp_path):
    broken = dataclasses.replace(make(), next_observations=np.zeros((24, 3)))
    with pytest.raises(InputError, match="transition 0 does not lead"):
        save_dataset(broken, tmp_path / "log")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("room", [0, 3000])
def test_a_disk_without_room_gives_one_error_and_keeps_nothing(tmp_path, suffix, room):
    dataset, limits = make(count=400), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(WriteError, match=rf"Cannot write .*log{suffix}: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            save_dataset(dataset, tmp_path / f"log{suffix}")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def saved_spec(folder, spec):
    save_dataset(make(), folder, env_spec=spec)
    return json.loads((folder / "data/metadata.json").read_text()).get("env_spec")


def test_minari_gets_no_text_argument_of_a_users_own_environment(tmp_path):
    own = {"api_key": "hush", "headers": {"key": "hush"}, "hosts": [["hush"]], "sizes": [1, 2.5]}
    wrappers = (
        WrapperSpec("Login", "shop:Login", {"password": "hush", "tries": 3}),
        WrapperSpec("Filter", "gymnasium.wrappers:FilterObservation", {"filter_keys": ["x"]}),
    )
    spec = EnvSpec("Shop-v0", "shop:Shop", kwargs=own, additional_wrappers=wrappers)
    saved = EnvSpec.from_json(saved_spec(tmp_path / "own", spec))
    assert saved.kwargs == {"api_key": None, "headers": None, "hosts": None, "sizes": [1, 2.5]}
    assert [each.kwargs for each in saved.additional_wrappers] == [None, {"filter_keys": ["x"]}]
    stock = gymnasium.make("FrozenLake-v1", map_name="8x8").spec
    assert EnvSpec.from_json(saved_spec(tmp_path / "stock", stock)).kwargs == {"map_name": "8x8"}
    assert saved_spec(tmp_path / "factory", EnvSpec("Shop-v0", gymnasium.Env)) is None


def test_minari_imports_nothing_that_a_file_names(tmp_path, monkeypatch):
    (tmp_path / "tripwire.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    saved_spec(tmp_path / "log", EnvSpec("Trap-v0", "tripwire:Trap"))
    assert len(load_dataset(tmp_path / "log")) == 24
    path = tmp_path / "log/data/metadata.json"
    fields = json.loads(path.read_text())
    del fields["action_space"]
    path.write_text(json.dumps(fields))
    with pytest.raises(InputError, match="lacks the spaces"):
        load_dataset(tmp_path / "log")


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_minari_reads_no_other_file_that_it_names(tmp_path, kind):
    save_dataset(make(), tmp_path / "log")
    with h5py.File(private := str(tmp_path / "private.h5"), "w") as file:
        file["numbers"] = [7.0, 8.0]
    with h5py.File(tmp_path / "log/data/main_data.hdf5", "a") as file:
        del file["episode_3/rewards"]
        if kind == "link":
            file["episode_3/rewards"] = h5py.ExternalLink(private, "numbers")
        else:
            layout = h5py.VirtualLayout((2,), float)
            layout[:] = h5py.VirtualSource(private, "numbers", (2,))
            file.create_virtual_dataset("episode_3/rewards", layout)
    with pytest.raises(InputError, match="'episode_3/rewards' keeps its values in other files"):
        load_dataset(tmp_path / "log")


@pytest.mark.parametrize("depth", [900, 100_000])
def test_deeply_nested_json_is_refused_wherever_it_lies(tmp_path, depth):
    deep = "[" * depth + "]" * depth
    (tmp_path / "log.jsonl").write_text(f'{{"obs": {deep}, "action": 0.5, "done": 1}}')
    np.savez(tmp_path / "log.npz", obs=[1], action=[0.5], done=[1], tfrl_dataset=deep)
    for key in ("observation_space", "env_spec", "tfrl_dataset", "author"):
        save_dataset(make(count=2), tmp_path / key)
        path = tmp_path / key / "data/metadata.json"
        value = deep if key == "author" else json.dumps(deep)
        path.write_text(f'{path.read_text()[:-1]}, "{key}": {value}}}')
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name}.*nested more than 64 deep"):
            load_dataset(path)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "log.npz").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        save_dataset(make(), tmp_path / "log.npz")
    assert (tmp_path / "log.npz").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("log.json", VECTOR, "cannot save a dataset as .json"),
        ("file/log.npz", VECTOR, "Cannot write to .*Not a directory"),
        ("log.csv", spaces.Box(0, 255, (84, 84), np.uint8), "7,056 numbers"),
        ("log.csv", spaces.Dict(x=VECTOR, x_0=spaces.Discrete(2)), "share a column"),
        ("log.npz", spaces.Text(5), "not Text"),
        ("log", spaces.Dict({"a/b": VECTOR}), "slash"),
    ],
)
def test_a_destination_is_refused_up_front(tmp_path, name, space, message):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        check_destination(tmp_path / name, space)


def test_minari_is_asked_for_up_front(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(MissingExtraError, match=r"\[minari\]"):
        check_destination(tmp_path / "log", VECTOR)
