import types

import gymnasium
import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfrl.datasets.formats.files import read_table
from tfrl.datasets.loading import load_dataset
from tfrl.envs.config import EnvConfig
from tfrl.errors import InputError

CLEAN = "obs,action,reward,done\n1234.5,0,-0.25,false\n2.125,1,3,true\n"
SAVED_BY_PEOPLE = {
    "semicolons": "obs;action;reward;done\n1234,5;0;-0,25;FALSE\n2,125;1;3;TRUE\n",
    "thousands": "obs;action;reward;done\n1.234,5;0;-0,25;0\n2,125;1;3;1\n",
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "capitals": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Plant log, line 2\nExported,2024-01-31,,\n\n" + CLEAN,
    "trailing commas": CLEAN.replace("e\n", "e,\n").replace("done,", "done"),
    "totals": CLEAN + "\nTotal,1,2.75,\n",
    "no last newline": CLEAN.strip(),
}


@pytest.mark.parametrize("form", SAVED_BY_PEOPLE)
def test_a_spreadsheet_reads_as_a_clean_file_does(tmp_path, form):
    path = tmp_path / "log.CSV"
    path.write_bytes(SAVED_BY_PEOPLE[form].encode())
    dataset = load_dataset(path)
    assert dataset.observations.tolist() == [[1234.5], [2.125]]
    assert dataset.actions.tolist() == [0, 1]
    assert dataset.rewards.tolist() == [-0.25, 3]
    assert dataset.terminated.tolist() == [False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"Title\n{CLEAN}\n  \n1,0,oops,true\n", "'reward', row 7: 'oops' is not a number"),
        (f"{CLEAN}\n1,0,,true\n", "'reward', row 5: the value is missing"),
        (f"{CLEAN}\n1,0,1,true,9\n", "row 5: expected 4 cells.*found 5"),
        (f"{CLEAN}1,0,1\n", "row 4: expected 4 cells.*found 3"),
        (CLEAN.replace("false", '"false'), "row 2: a quotation mark"),
        (f'{CLEAN}"1,5",0,1,true\n', "row 4: '1,5' is not a number.*decimal mark"),
        ("obs;action;reward;done\n1.234;0;1;1\n", "row 2: '1.234'.*thousands"),
        ('obs,action,reward,done\n"[1, 2]",0,1,0\n[1 2],0,1,0\n[1],1,1,1\n', "'obs', row 4: 1 val"),
        ("obs,action,reward,reward,done\n1,0,1,2,1\n", "2 columns named 'reward'"),
        ("obs,action,reward,done\n", "no rows"),
        ("1,2,3\n4,5,6\n", "no header"),
        (f"{CLEAN}  \nQuelle: St\xe4dte\n".encode("cp1252"), "row 5: expected 4 cells.*found 1"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_csv_file_names_the_cause(tmp_path, content, message):
    path = tmp_path / "log.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=message):
        load_dataset(path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_text_of_several_bytes_a_letter_is_read_across_blocks(tmp_path, encoding):
    rows = "".join(f"{i},{'é' * 99},1\n" for i in range(12_000))
    (tmp_path / "log.csv").write_text(f"obs,action,done\n{rows}", encoding)
    dataset = load_dataset(tmp_path / "log.csv", encoding=encoding)
    assert dataset.observations[:, 0].tolist() == list(range(12_000))
    assert dataset.action_space.labels == ["é" * 99]


def test_a_very_wide_csv_file(tmp_path):
    names = ",".join(f"{'long_' * 100}{i}" for i in range(300))
    (tmp_path / "log.csv").write_text(f"{names},action,reward,done\n{'2,' * 300}0.5,1,1\n")
    dataset = load_dataset(tmp_path / "log.csv", columns="observations=long*")
    assert dataset.observations.tolist() == [[2] * 300]


def test_parquet_lists_and_structs(tmp_path):
    path = tmp_path / "log.parquet"
    pq.write_table(pa.table({"obs": [{"x": [1, 2]}, {"x": [3, 4]}], "bad": [[1], [1, 2]]}), path)
    table = read_table(path, bool)
    assert table.numbers("obs.x").tolist() == [[1, 2], [3, 4]]
    with pytest.raises(InputError, match=r"'bad', row 1 .*2 values"):
        table.numbers("bad")


def test_hdf5_rows_of_varying_length(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        rows = file.create_dataset("obs", (3,), h5py.vlen_dtype(float))
        rows[0], rows[1], rows[2] = [1, 2], [3, 4], [5]
    with pytest.raises(InputError, match=r"'obs', row 2 .*other rows have 2"):
        read_table(tmp_path / "log.h5", bool).numbers("obs")


def test_hdf5_reads_no_other_file_that_it_names(tmp_path):
    (tmp_path / "private").write_bytes(b"hush")
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(action=[0.5] * 4, done=[1] * 4)
        file.create_dataset("obs", (4,), "u1", external=[(tmp_path / "private", 0, 4)])
    with pytest.raises(InputError, match="'obs' keeps its values in other files"):
        load_dataset(tmp_path / "log.h5")


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    path, pickled = tmp_path / "log.npz", np.array([Tripwire(tmp_path / "unpickled")])
    np.savez(path, obs=[1.0], action=[0.5], reward=[1], terminals=[1], infos=pickled)
    assert len(load_dataset(path)) == 1
    with pytest.raises(InputError, match="'infos' holds pickled"):
        load_dataset(path, columns="observations=infos")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".parquet", ".csv"])
def test_the_unpacked_size_is_held_against_free_memory(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"log{suffix}"
    columns = dict.fromkeys(["obs", "action", "reward", "done"], np.zeros(100_000))
    if suffix == ".npz":
        np.savez_compressed(path, **columns)
    elif suffix == ".h5":
        with h5py.File(path, "w") as file:
            for name, array in columns.items():
                file.create_dataset(name, data=array, compression="gzip")
    elif suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    else:
        path.write_text(",".join(columns) + "\n0,0,0,0" * 100_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=5e6))
    with pytest.raises(InputError, match=r"too large for memory: it holds 3\.2 MB"):
        load_dataset(path)


@pytest.mark.parametrize("name", ["log.npz", "log.h5", "log.parquet", "log.pkl"])
def test_missing_and_damaged_files(tmp_path, name):
    with pytest.raises(InputError, match="no file"):
        load_dataset(tmp_path / name)
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match=r"cannot read|not a table"):
        load_dataset(tmp_path / name)


def batches(last="", observation="{}.5"):
    rows = (f"{observation.format(20 + k)},{k}.5,{k + 1},{'AB'[k // 3]}" for k in range(6))
    return f"obs,action,reward,episode {' '.join(rows)} {last}"


@pytest.mark.parametrize(
    ("last", "rows"),
    [
        ("138,18,21,Total", 6),
        ("23,3,3.5,Average", 6),
        (",,21,Total", 6),
        ("138,18,21,Total 23,3,3.5,Mean", 6),
        ("138,18,21,Summe", 6),
        ("26.5,0.5,7,total", 7),
        ("26.5,0.5,7,total 164.5,18.5,28,total", 8),
    ],
)
def test_a_summary_is_told_from_an_episode_of_that_name(tmp_path, last, rows):
    (tmp_path / "log.csv").write_text(batches(last).replace(" ", "\n"))
    assert len(read_table(tmp_path / "log.csv", bool).numbers("reward")) == rows


@pytest.mark.parametrize(
    "form",
    ["tensor({})", "np.float64({}.5)", "array([{}.5])", "EUR\xa0{}", "US${}", "T={}.5"],
)
def test_a_wrapped_number_is_no_label(csv, form):
    with pytest.raises(InputError, match=r"'obs', row 2: '.*20.*' is not a number"):
        csv(batches(observation=form))


@pytest.mark.parametrize("form", ["sku{}", "zone\xa0{}", "v1.{}", "Pump({})"])
def test_a_label_may_hold_a_number(csv, form):
    assert csv(batches(observation=form)).observation_space.n == 6


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("obs,action,episode 1,0,EU 2,1,NA", "'episode', row 3: .*'NA' marks a gap"),
        ("obs,action,step 1,0,23:00 2,1,00:00", "'23:00' .*needs its date"),
    ],
)
def test_a_cell_that_looks_right_is_refused_with_the_cause(csv, rows, message):
    with pytest.raises(InputError, match=message):
        csv(rows)


def test_env_takes_what_fit_takes(csv):
    def make():
        return gymnasium.make("MountainCar-v0", max_episode_steps=2)

    rows = "obs_0,obs_1,action,reward,done 0,0,1,1,1 0,0,1,1,0 0,0,1,1,1 0,0,1,1,1"
    expected = csv(rows, env=make())
    config = EnvConfig("MountainCar-v0", max_episode_steps=2)
    for env in (make, config, gymnasium.vector.SyncVectorEnv([make] * 2)):
        log = csv(rows, env=env)
        assert log.observation_space == expected.observation_space
        assert log.terminated.tolist() == expected.terminated.tolist() == [True, False, True]
    assert csv(rows, env=type(make().unwrapped)).action_space.n == 3
    with pytest.raises(InputError, match="Expected a Gymnasium id"):
        csv(rows, env=3)
