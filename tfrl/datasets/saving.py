"""Writing a Dataset in a format that `load_dataset` and other tools read."""

import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.header import column_names, write_header
from tfrl.datasets.minari_format import require_minari, save_minari
from tfrl.datasets.tables import HEADER
from tfrl.errors import InputError
from tfrl.runtime import files
from tfrl.spaces.leaves import flat_size, leaves, pick

_MAX_CSV_OBSERVATION_SIZE = 1000


def save_dataset(
    dataset: Dataset, path: str | os.PathLike[str], *, env_spec: EnvSpec | None = None
) -> None:
    """Write `dataset` whole or not at all, and never over an existing file.

    Args:
        path: ends in .npz, .h5, .hdf5, .csv or .parquet, or has no suffix for a Minari folder.
        env_spec: the environment that made the data, which only Minari's format records.
    """
    destination = Path(path).expanduser()
    check_destination(destination, dataset.observation_space)
    with files.staged(destination) as draft:
        if destination.suffix:
            _WRITERS[destination.suffix.lower()](dataset, draft)
        else:
            save_minari(dataset, draft, env_spec)
        _check_free(destination)  # Writing takes a while, and another run may have finished first.


def check_destination(path: str | os.PathLike[str], observation_space: spaces.Space) -> None:
    """Raise now what `save_dataset` would raise after the data has been collected."""
    destination = Path(path).expanduser()
    suffix = destination.suffix.lower()
    if suffix and suffix not in _WRITERS:
        raise InputError(
            f"cannot save a dataset as {suffix}: use {', '.join(_WRITERS)}, or no suffix for Minari"
        )
    _check_free(destination)
    folder = next(parent for parent in destination.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write {destination}: {folder} is not a writable folder")

    size = flat_size(observation_space)
    if suffix == ".csv" and size > _MAX_CSV_OBSERVATION_SIZE:
        raise InputError(
            f"an observation has {size:,} numbers, and a CSV file takes at most "
            f"{_MAX_CSV_OBSERVATION_SIZE:,}; save as .npz, .h5 or .parquet"
        )
    by_leaf = column_names("observations", observation_space, flat=suffix == ".csv")
    names = [name for leaf in by_leaf.values() for name in leaf]
    if len(set(names)) < len(names):
        raise InputError(f"two keys of {observation_space} would share a column; rename one")
    if not suffix:
        require_minari()
        if any("/" in str(key) for keys in leaves(observation_space) for key in keys):
            raise InputError("Minari cannot hold a key with a slash; save as .npz, .h5 or .parquet")


def _check_free(destination: Path) -> None:
    if os.path.lexists(destination):
        raise InputError(f"{destination} already exists; remove it or choose another path")


def _columns(dataset: Dataset, *, flat: bool = False) -> dict[str, np.ndarray]:
    """The dataset under D4RL's names."""
    columns: dict[str, np.ndarray] = {}
    for role in ("observations", "actions", "next_observations"):
        space = dataset.action_space if role == "actions" else dataset.observation_space
        for keys, names in column_names(role, space, flat=flat).items():
            array = pick(getattr(dataset, role), keys)
            arrays = array.reshape(len(array), -1).T if flat else [array]
            columns.update(zip(names, arrays, strict=True))
    if dataset.has_rewards:
        columns["rewards"] = dataset.rewards
    columns |= {"terminals": dataset.terminated, "timeouts": dataset.truncated}
    for name in ("action_masks", "next_action_masks"):
        if (masks := getattr(dataset, name)) is not None:
            apart = {f"{name}_{i}": each.astype(np.int8) for i, each in enumerate(masks.T)}
            columns |= apart if flat else {name: masks}
    if dataset.action_probabilities is not None:
        columns["action_probabilities"] = dataset.action_probabilities
    return columns


def _write_npz(dataset: Dataset, path: Path) -> None:
    arrays: dict[str, Any] = _columns(dataset) | {HEADER: np.array(write_header(dataset).encode())}
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def _write_hdf5(dataset: Dataset, path: Path) -> None:
    with h5py.File(path, "w") as file:
        for name, array in _columns(dataset).items():
            file.create_dataset(name, data=array, compression="gzip")
        file[HEADER] = write_header(dataset)


def _write_csv(dataset: Dataset, path: Path) -> None:
    # In a column of its own, the header leaves the file a plain table to every other program.
    header = pa.array([write_header(dataset, with_returns=False)])
    below = pa.nulls(len(dataset) - 1, pa.string())
    columns = _columns(dataset, flat=True) | {HEADER: pa.concat_arrays([header, below])}
    pyarrow.csv.write_csv(pa.table(columns), path)


def _write_parquet(dataset: Dataset, path: Path) -> None:
    columns = {
        name: pa.FixedSizeListArray.from_arrays(array.ravel(), array[0].size)
        if array.ndim > 1
        else array
        for name, array in _columns(dataset).items()
    }
    pq.write_table(pa.table(columns, metadata={HEADER: write_header(dataset)}), path)


_WRITERS = {
    ".npz": _write_npz,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".csv": _write_csv,
    ".parquet": _write_parquet,
}
