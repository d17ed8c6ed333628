"""Reading and writing Minari datasets, through Minari."""

import re
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from tfrl.datasets import space_inference
from tfrl.datasets.dataset import Dataset, any_in_row, check_action_space
from tfrl.datasets.header import read_header, write_header
from tfrl.datasets.space_inference import LoadOptions
from tfrl.datasets.tables import HEADER, check_memory
from tfrl.errors import InputError
from tfrl.runtime import extras
from tfrl.spaces.leaves import Nested, flat_size, leaves, map_leaves, pick
from tfrl.spaces.spaces import MASK

if TYPE_CHECKING:
    from minari import EpisodeData
    from minari.data_collector import EpisodeBuffer

MINARI_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")
_PROBABILITY = "action_probability"


def require_minari() -> ModuleType:
    return extras.require("minari", "minari", "A Minari dataset")


def data_folder(path: Path) -> Path | None:
    """Where the data of the Minari dataset at `path` lies, if that is one."""
    folders = [at for at in (path / "data", path) if (at / "metadata.json").is_file()]
    # A folder of tables may have a metadata.json too.
    return next((at for at in folders if at.name == "data" or any(at.glob("main_data.*"))), None)


def local_folder(dataset_id: str) -> Path:
    folder = require_minari().storage.get_dataset_path(dataset_id)
    if not folder.is_dir():
        raise InputError(
            f"{dataset_id} is neither a file nor a Minari dataset on this machine; for one of "
            f"Minari's own, run: minari download {dataset_id}"
        )
    return folder


def load_minari(path: Path, folder: Path, options: LoadOptions) -> Dataset:
    minari = require_minari()
    try:
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        # Without them, Minari would import and run whatever environment the file names.
        if not {"observation_space", "action_space"} <= set(metadata):
            raise ValueError("its metadata lacks the spaces")
        source = minari.MinariDataset(folder)
        space = source.observation_space
        check_action_space(source.action_space)
        parts = [*leaves(space).values(), source.action_space]
        step_size = sum(flat_size(leaf) * np.dtype(leaf.dtype).itemsize for leaf in parts)
        rows = source.total_steps + source.total_episodes
        check_memory(path, rows * step_size, rows)
        episodes = [episode for episode in source.iterate_episodes() if len(episode)]
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AssertionError) as error:
        raise InputError(f"cannot read {path} as a Minari dataset: {error}") from error
    header = read_header(path, metadata.get(HEADER))
    try:
        dataset = _join(episodes, space, source.action_space, options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return header.restore_returns(dataset) if header else dataset


def _join(
    episodes: list["EpisodeData"], stored: Space, stored_actions: Space, options: LoadOptions
) -> Dataset:
    if not episodes:
        raise InputError("the dataset has no steps")
    for episode in episodes:
        counts = {len(pick(episode.observations, keys)) for keys in leaves(stored)}
        if counts != {len(episode) + 1} or len(episode.actions) != len(episode):
            raise InputError(
                f"episode {episode.id} has {len(episode)} rewards, {len(episode.actions)} actions "
                f"and {min(counts)} observations; Minari stores one more observation than steps"
            )

    space = options.observation_space or stored
    shapes = [{keys: leaf.shape for keys, leaf in leaves(of).items()} for of in (space, stored)]
    if shapes[0] != shapes[1]:
        raise InputError(f"observations are in {stored}, but {options.source} gives {space}")

    def observations(part: slice) -> Nested:
        batches = (episode.observations for episode in episodes)
        return map_leaves(
            lambda *arrays: np.concatenate([a[part] for a in arrays]), space, *batches
        )

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(episode, name) for episode in episodes])

    def info(name: str, part: slice) -> np.ndarray | None:
        """As with observations, an episode's first info is its reset's."""
        arrays = [(episode.infos or {}).get(name, ()) for episode in episodes]
        if any(len(a) != len(episode) + 1 for a, episode in zip(arrays, episodes, strict=True)):
            return None
        return np.concatenate([array[part] for array in arrays])

    current, actions = observations(slice(None, -1)), joined("actions")
    if space != stored:
        space_inference.check_scale("observations", current, space, options.source)
    if not np.isfinite(actions).all():
        raise InputError(
            f"actions, row {any_in_row(~np.isfinite(actions)).argmax()} (from 0): not finite"
        )
    action_space, actions, notes = space_inference.fit_actions(
        actions.reshape(len(actions), -1), options, stored_actions
    )
    ends = np.zeros(len(actions), bool)
    ends[np.cumsum([len(episode) for episode in episodes]) - 1] = True
    return Dataset(
        observations=current,
        actions=actions,
        rewards=joined("rewards"),
        next_observations=observations(slice(1, None)),
        terminated=joined("terminations"),
        truncated=ends,
        observation_space=space,
        action_space=action_space,
        action_masks=info(MASK, slice(None, -1)),
        next_action_masks=info(MASK, slice(1, None)),
        action_probabilities=info(_PROBABILITY, slice(1, None)),
        episode_returns=np.array([np.sum(episode.rewards, dtype=float) for episode in episodes]),
        notes=tuple(notes),
    )


def save_minari(dataset: Dataset, folder: Path, env_spec: EnvSpec | None) -> None:
    minari = require_minari()
    space, ends = dataset.observation_space, dataset.terminated | dataset.truncated
    for keys in leaves(space):
        current, following = pick(dataset.observations, keys), pick(dataset.next_observations, keys)
        if (breaks := any_in_row(following[:-1] != current[1:]) & ~ends[:-1]).any():
            raise InputError(
                f"Minari stores unbroken episodes, but transition {breaks.argmax()} does not lead "
                "to the one after it; save as .npz, .h5 or .parquet"
            )

    def infos(start: int, stop: int) -> dict[str, np.ndarray]:
        found = {}
        if dataset.action_masks is not None and dataset.next_action_masks is not None:
            last = dataset.next_action_masks[stop - 1 : stop]
            found[MASK] = np.concatenate([dataset.action_masks[start:stop], last]).astype(np.int8)
        if dataset.action_probabilities is not None:
            found[_PROBABILITY] = np.r_[1.0, dataset.action_probabilities[start:stop]]
        return found

    def episode(start: int, stop: int) -> "EpisodeBuffer":
        return minari.data_collector.EpisodeBuffer(
            observations=map_leaves(
                lambda now, then: np.concatenate([now[start:stop], then[stop - 1 : stop]]),
                space,
                dataset.observations,
                dataset.next_observations,
            ),
            actions=dataset.actions[start:stop],
            rewards=dataset.rewards[start:stop],
            terminations=dataset.terminated[start:stop],
            truncations=dataset.truncated[start:stop],
            infos=infos(start, stop),
        )

    # Minari's public writers only write under its own root folder, and DataCollector needs JAX.
    folder.mkdir()
    storage = minari.dataset.minari_storage.MinariStorage.new(
        folder.absolute() / "data", space, dataset.action_space, env_spec, jpeg_encoding=False
    )
    name = re.sub(r"[^-\w]", "_", folder.name)
    storage.update_metadata(
        {
            "dataset_id": name if MINARI_ID.fullmatch(name) else f"{name}-v0",
            "minari_version": minari.__version__,
            HEADER: write_header(dataset),
        }
    )
    stops = (np.flatnonzero(ends) + 1).tolist()
    storage.update_episodes(map(episode, [0, *stops[:-1]], stops))
