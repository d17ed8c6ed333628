"""Files of named arrays, .npz and HDF5, with the layouts of imitation and d3rlpy."""

import contextlib
import functools
import io
import math
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfrl.datasets.metadata import METADATA
from tfrl.datasets.table.table import LazyColumn, Part
from tfrl.errors import InputError

Layouts = Mapping[str, tuple[tuple[int, ...], np.dtype]]  # Each array's shape and dtype.


def read_npz(path: Path) -> Part:
    layouts = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    if np.lib.format.read_magic(file) == (1, 0):
                        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                    else:
                        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
                layouts[member.removesuffix(".npy")] = shape, dtype

    def read(name: str) -> np.ndarray:
        if layouts[name][1].hasobject:
            raise InputError(
                f"{path}: column {name!r} holds pickled Python objects, as rows of unequal length "
                "become, and tfrl unpickles nothing; save it as one array of numbers"
            )
        with np.load(path, allow_pickle=False) as arrays:
            return arrays[name]

    is_imitation = layouts.keys() >= {"obs", "acts", "indices", "terminal"}
    return (_imitation_rollouts if is_imitation else _one_array_a_column)(path, layouts, read)


def read_hdf5(path: Path) -> Part:
    layouts = {}

    def visit(name: str, item: h5py.Dataset | h5py.Group) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            layouts[name] = item.shape, item.dtype

    def read(name: str) -> np.ndarray:
        with h5py.File(path) as file:
            return np.asarray(_stored_in(file, name)[()])

    with h5py.File(path) as file:
        file.visititems(visit)
    if layouts.keys() >= {"columns", "num_episodes", "actions_0"}:
        return _d3rlpy_episodes(path, layouts, int(read("num_episodes")))
    return _one_array_a_column(path, layouts, read)


def write_npz(path: Path, columns: Mapping[str, Any], metadata: str) -> None:
    with path.open("wb") as file:
        np.savez_compressed(file, **{**columns, METADATA: metadata.encode()})


def write_hdf5(path: Path, columns: Mapping[str, np.ndarray], metadata: str) -> None:
    with new_hdf5(path) as file:
        for name, array in columns.items():
            file.create_dataset(name, data=array, compression="gzip")
        file[METADATA] = metadata


@contextlib.contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    """It is built in memory, because the HDF5 library crashes the process if a write fails."""
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        yield file
    path.write_bytes(image.getbuffer())


def require_self_contained(path: Path) -> None:
    with h5py.File(path) as file:
        names: list[str] = []
        file.visit_links(names.append)
        for name in names:
            _stored_in(file, name)


def _stored_in(file: h5py.File, name: str) -> h5py.Dataset | h5py.Group:
    """A link, and an external or a virtual array, could name any file on this machine."""
    if not isinstance(file.get(name, getlink=True), h5py.ExternalLink):
        item = file[name]
        is_pointer = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        if item.file == file and not is_pointer:
            return item
    raise ValueError(f"{name!r} keeps its values in other files; copy them into this one")


def _columns(layouts: Layouts, read: Callable[[str], np.ndarray]) -> dict[str, LazyColumn]:
    return {
        name: LazyColumn(name, math.prod(shape) * dtype.itemsize, functools.partial(read, name))
        for name, (shape, dtype) in layouts.items()
        if (shape or dtype.hasobject) and name != METADATA
    }


def _one_array_a_column(path: Path, layouts: Layouts, read: Callable[[str], np.ndarray]) -> Part:
    def scalar(name: str) -> Any:
        return read(name).item() if name in layouts and not layouts[name][0] else None

    lengths = Counter(shape[0] for shape, _ in layouts.values() if shape)
    rows = max(lengths, key=lambda length: (lengths[length], length), default=0)
    # d3rlpy's first layout has this flag.
    action_type = {True: "discrete", False: "continuous"}.get(scalar("discrete_action"))
    return Part(str(path), rows, [*_columns(layouts, read).values()], scalar(METADATA), action_type)


def _imitation_rollouts(path: Path, layouts: Layouts, read: Callable[[str], np.ndarray]) -> Part:
    """`indices` splits `acts` into episodes, each of which has one more row of `obs`."""
    rows, terminal = layouts["acts"][0][0], read("terminal")
    lengths = np.diff(np.r_[0, read("indices"), rows])
    if layouts["obs"][0][:1] != (rows + len(lengths),) or terminal.shape != lengths.shape:
        raise ValueError("imitation stores one terminal an episode, and one more obs than acts")
    columns, starts = _columns(layouts, read), np.cumsum(lengths + 1) - lengths - 1
    size = columns["obs"].size
    made = [
        LazyColumn("obs", size, lambda: np.delete(read("obs"), starts + lengths, axis=0)),
        LazyColumn("next_obs", size, lambda: np.delete(read("obs"), starts, axis=0)),
        # imitation raises `terminal` at a time-out too.
        *_episode_columns(lengths, "done", terminal),
    ]
    kept = [each for name, each in columns.items() if name not in ("obs", "indices", "terminal")]
    return Part(str(path), rows, made + kept)


def _d3rlpy_episodes(path: Path, layouts: Layouts, count: int) -> Part:
    """Episode i has observations_i (or observations_i_j), actions_i, rewards_i and terminated_i."""

    def read(first: str) -> np.ndarray:
        with h5py.File(path) as file:
            names = (first.replace("_0", f"_{i}", 1) for i in range(count))
            return np.concatenate([np.atleast_1d(_stored_in(file, name)[()]) for name in names])

    lengths = np.array([layouts[f"actions_{i}"][0][0] for i in range(count)])
    columns, rows = _episode_columns(lengths, "terminals", read("terminated_0")), int(lengths.sum())
    for name, (shape, dtype) in layouts.items():
        if f"{name}_".startswith(("observations_0_", "actions_0_", "rewards_0_")):
            size, joined = rows * math.prod(shape[1:]) * dtype.itemsize, name.replace("_0", "", 1)
            columns.append(LazyColumn(joined, size, functools.partial(read, name)))
    action_type = None
    # d3rlpy itself takes one column of whole numbers for choices, whatever their dtype.
    if math.prod(layouts["actions_0"][0][1:]) == 1:
        action_type = "continuous" if (read("actions_0") % 1).any() else "discrete"
    return Part(str(path), rows, columns, action_type=action_type)


def _episode_columns(lengths: np.ndarray, name: str, flags: np.ndarray) -> list[LazyColumn]:
    """Each row's episode, and a column `name` with each episode's flag on its last row."""
    rows, flagged = int(lengths.sum()), np.cumsum(lengths)[flags.astype(bool)] - 1
    return [
        LazyColumn("episode", 8 * rows, lambda: np.repeat(np.arange(len(lengths)), lengths)),
        LazyColumn(name, rows, lambda: np.isin(np.arange(rows), flagged)),
    ]
