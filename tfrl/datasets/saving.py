"""Writing a Dataset in a format that `load_dataset` and other tools read."""

import os
from pathlib import Path

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.formats import arrays, minari, parquet, spreadsheets
from tfrl.datasets.metadata import column_names, write_metadata
from tfrl.errors import InputError
from tfrl.runtime import files
from tfrl.spaces.leaves import flat_size, leaves, pick

_WRITERS = {
    ".npz": arrays.write_npz,
    ".h5": arrays.write_hdf5,
    ".hdf5": arrays.write_hdf5,
    ".csv": spreadsheets.write_csv,
    ".parquet": parquet.write_parquet,
}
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
        if suffix := destination.suffix.lower():
            # A spreadsheet's cell holds one number, and too little text for every return.
            flat = suffix == ".csv"
            metadata = write_metadata(dataset, with_returns=not flat)
            _WRITERS[suffix](draft, _columns(dataset, flat), metadata)
        else:
            minari.write_minari(draft, dataset, env_spec)
        _check_free(destination)  # Writing takes a while, and another run may have finished first.


def check_destination(path: str | os.PathLike[str], observation_space: Space) -> None:
    """Raise now what `save_dataset` would raise after the data has been collected."""
    destination = Path(path).expanduser()
    suffix = destination.suffix.lower()
    if suffix and suffix not in _WRITERS:
        raise InputError(
            f"cannot save a dataset as {suffix}: use {', '.join(_WRITERS)}, or no suffix for Minari"
        )
    _check_free(destination)
    files.require_writable(destination.parent)
    if suffix == ".csv" and (size := flat_size(observation_space)) > _MAX_CSV_OBSERVATION_SIZE:
        raise InputError(
            f"an observation has {size:,} numbers, and a CSV file takes at most "
            f"{_MAX_CSV_OBSERVATION_SIZE:,}; save as .npz, .h5 or .parquet"
        )
    by_leaf = column_names("observations", observation_space, flat=suffix == ".csv")
    names = [name for leaf in by_leaf.values() for name in leaf]
    if len(set(names)) < len(names):
        raise InputError(f"two keys of {observation_space} would share a column; rename one")
    if not suffix:
        minari.require_minari()
        if any("/" in str(key) for keys in leaves(observation_space) for key in keys):
            raise InputError("Minari cannot hold a key with a slash; save as .npz, .h5 or .parquet")


def _check_free(destination: Path) -> None:
    if os.path.lexists(destination):
        raise InputError(f"{destination} already exists; remove it or choose another path")


def _columns(dataset: Dataset, flat: bool) -> dict[str, np.ndarray]:
    """The dataset under D4RL's names."""
    columns: dict[str, np.ndarray] = {}
    for role in ("observations", "actions", "next_observations"):
        space = dataset.action_space if role == "actions" else dataset.observation_space
        for keys, names in column_names(role, space, flat=flat).items():
            array = pick(getattr(dataset, role), keys)
            parts = array.reshape(len(array), -1).T if flat else [array]
            columns.update(zip(names, parts, strict=True))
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
