"""Minari's datasets: folders of episodes, each with one more observation than it has steps."""

import contextlib
import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import h5py
import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict, Discrete, Text

from tfrl.datasets.dataset import Dataset, any_in_row
from tfrl.datasets.formats.arrays import new_hdf5, require_self_contained
from tfrl.datasets.metadata import METADATA, read_metadata, write_metadata
from tfrl.datasets.table.categories import sorted_labels
from tfrl.datasets.table.spaces import LoadOptions, all_labels, check_scale, fit_actions
from tfrl.datasets.table.table import check_memory, reading
from tfrl.envs import trust
from tfrl.envs.config import EnvConfig
from tfrl.errors import InputError
from tfrl.runtime import extras, json_text
from tfrl.spaces.labels import LabelledDiscrete, key_of, places_by_key
from tfrl.spaces.leaves import MASK, KeyPath, Nested, flat_size, leaves, map_leaves, pick
from tfrl.spaces.masks import flatten_mask
from tfrl.spaces.sequences import sequences_in

_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")
_PROBABILITY = "action_probability"


def require_minari() -> ModuleType:
    return extras.require("minari", "minari", "A Minari dataset")


def find_data(path: Path) -> Path | None:
    """The data folder of the Minari dataset that has this path or id, if there is one."""
    if not path.exists() and _ID.fullmatch(name := path.as_posix()):
        path = require_minari().storage.get_dataset_path(name)
        if not path.is_dir():
            raise InputError(
                f"{name} is neither a file nor a Minari dataset on this machine; for one of "
                f"Minari's own, run: minari download {name}"
            )
    folders = [at for at in (path / "data", path) if (at / "metadata.json").is_file()]
    # A folder of tables may have a metadata.json too.
    return next((at for at in folders if at.name == "data" or any(at.glob("main_data.*"))), None)


def read_minari(folder: Path, options: LoadOptions) -> Dataset:
    with reading(folder):
        fields = json_text.parse((folder / "metadata.json").read_bytes())
        # Without them, Minari would import and run whatever environment the file names.
        if not (fields.get("observation_space") and fields.get("action_space")):
            raise ValueError("its metadata lacks the spaces")
        for key in ("observation_space", "action_space", "env_spec", "eval_env_spec"):
            json_text.parse(fields.get(key) or "{}")  # Minari would parse them at any depth.
        if (data := folder / "main_data.hdf5").exists():
            require_self_contained(data)
        source = require_minari().MinariDataset(folder)
        observation_space, action_space = source.observation_space, source.action_space
        seen = leaves(_without_text(observation_space, lambda _: Discrete(1)))
        parts = [*seen.values(), *leaves(action_space, role="action").values()]
        step_size = sum(flat_size(leaf) * np.dtype(leaf.dtype).itemsize for leaf in parts)
        rows = source.total_steps + source.total_episodes
        check_memory(folder, rows * step_size, rows)
        episodes = [episode for episode in source.iterate_episodes() if len(episode)]
        observation_space = _without_text(observation_space, functools.partial(_labelled, episodes))
    metadata = read_metadata({str(folder): fields.get(METADATA)})
    # Minari's own spaces have no labels, and show a padded Sequence as a Dict.
    if metadata and (
        all_labels(metadata.observation_space)
        or all_labels(metadata.action_space)
        or sequences_in(metadata.observation_space)
    ):
        observation_space, action_space = metadata.observation_space, metadata.action_space
    read = functools.partial(_join, episodes, observation_space, action_space)
    try:
        return metadata.restore(read, options) if metadata else read(options)
    except ValueError as error:
        raise InputError(f"{folder}: {error}") from error


def _without_text(space: Space, replace: Callable[[KeyPath], Space], path: KeyPath = ()) -> Space:
    if isinstance(space, Dict):
        return Dict([(k, _without_text(part, replace, (*path, k))) for k, part in space.items()])
    return replace(path) if isinstance(space, Text) else space


def _labelled(episodes: list[Any], path: KeyPath) -> Space:
    """A Text field as a category. The episodes are given its numbers in place of their texts."""
    if not path:
        raise InputError("an observation that is only text cannot be read; put it in a Dict")
    holders = [pick(episode.observations, path[:-1]) for episode in episodes]
    labels = sorted_labels(list({text for holder in holders for text in holder[path[-1]]}))
    places = places_by_key(labels)
    for holder in holders:
        holder[path[-1]] = np.array([places[key_of(text)] for text in holder[path[-1]]])
    return LabelledDiscrete(labels)


def write_minari(folder: Path, dataset: Dataset, env_spec: EnvSpec | None) -> None:
    """Minari's own writers work only under its root folder, and crash on a full disk."""
    minari, space = require_minari(), dataset.observation_space
    ends = dataset.terminated | dataset.truncated
    for keys in leaves(space):
        current, following = pick(dataset.observations, keys), pick(dataset.next_observations, keys)
        if (breaks := any_in_row(following[:-1] != current[1:]) & ~ends[:-1]).any():
            raise InputError(
                f"Minari stores unbroken episodes, but transition {breaks.argmax()} does not lead "
                "to the one after it; save as .npz, .h5 or .parquet"
            )
    (data := folder / "data").mkdir(parents=True)
    with new_hdf5(data / "main_data.hdf5") as file:
        for number, (start, stop) in enumerate(itertools.pairwise([0, *np.flatnonzero(ends) + 1])):
            _store(file, f"episode_{number}", _episode(dataset, slice(start, stop)))
            file[f"episode_{number}"].attrs.update(id=number, total_steps=stop - start)

    name = re.sub(r"[^-\w]", "_", folder.name)
    fields = {
        "dataset_id": name if _ID.fullmatch(name) else f"{name}-v0",
        "minari_version": minari.__version__,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "dataset_size": round((data / "main_data.hdf5").stat().st_size / 1e6, 1),
        "total_episodes": int(ends.sum()),
        "total_steps": len(dataset),
        "observation_space": minari.serialization.serialize_space(space),
        "action_space": minari.serialization.serialize_space(dataset.action_space),
        METADATA: write_metadata(dataset),
    }
    if env_spec:
        with contextlib.suppress(TypeError, ValueError):  # JSON cannot hold a class or an object.
            fields["env_spec"] = _without_secrets(env_spec).to_json()
    (data / "metadata.json").write_text(json.dumps(fields))


def _episode(dataset: Dataset, rows: slice) -> dict[str, Nested]:
    def with_final(current: np.ndarray, following: np.ndarray) -> np.ndarray:
        return np.concatenate([current[rows], following[rows][-1:]])

    infos = {}
    if dataset.action_masks is not None and dataset.next_action_masks is not None:
        infos[MASK] = with_final(dataset.action_masks, dataset.next_action_masks).astype(np.int8)
    if dataset.action_probabilities is not None:
        infos[_PROBABILITY] = np.r_[1.0, dataset.action_probabilities[rows]]
    seen = dataset.observations, dataset.next_observations
    return {
        "observations": map_leaves(with_final, dataset.observation_space, *seen),
        "actions": map_leaves(lambda part: part[rows], dataset.action_space, dataset.actions),
        "rewards": dataset.rewards[rows],
        "terminations": dataset.terminated[rows],
        "truncations": dataset.truncated[rows],
        "infos": infos,
    }


def _store(group: h5py.Group, name: str, value: Nested) -> None:
    if isinstance(value, tuple):
        value = {f"_index_{i}": part for i, part in enumerate(value)}
    if isinstance(value, dict):
        inner = group.create_group(name)
        for key, part in value.items():
            _store(inner, str(key), part)
    else:
        group[name] = value


def _without_secrets(spec: EnvSpec) -> EnvSpec:
    """A text argument of a user's own environment or wrapper may be a password."""
    hidden = dict.fromkeys(trust.private_arguments(EnvConfig(spec.id, spec.kwargs)))
    wrappers = tuple(
        dataclasses.replace(each, kwargs=None)
        if trust.holds_text(each.kwargs) and not trust.is_harmless(each.entry_point)
        else each
        for each in spec.additional_wrappers
    )
    return dataclasses.replace(spec, kwargs=spec.kwargs | hidden, additional_wrappers=wrappers)


def _info(episode: Any, name: str, actions: Space) -> Nested:
    values = (episode.infos or {}).get(name, ())
    if name == MASK and isinstance(values, dict):
        return flatten_mask(actions, _with_tuples(values), (len(episode) + 1,))
    return values


def _with_tuples(value: Nested) -> Nested:
    """Minari reads a tuple in an info back as the dict that it was stored as."""
    if not isinstance(value, dict):
        return value
    if value.keys() == set(names := [f"_index_{i}" for i in range(len(value))]):
        return tuple(_with_tuples(value[name]) for name in names)
    return {key: _with_tuples(part) for key, part in value.items()}


def _join(
    episodes: list[Any], stored: Space, stored_actions: Space, options: LoadOptions
) -> Dataset:
    if not episodes:
        raise InputError("the dataset has no steps")
    for episode in episodes:
        counts = {len(pick(episode.observations, keys)) for keys in leaves(stored)}
        taken = {len(pick(episode.actions, keys)) for keys in leaves(stored_actions)}
        if counts != {len(episode) + 1} or taken != {len(episode)}:
            raise InputError(
                f"episode {episode.id} has {len(episode)} rewards, {min(taken)} actions "
                f"and {min(counts)} observations; Minari stores one more observation than steps"
            )
    # The numbers of labels are the file's own, and an agent matches them by name.
    space = stored if all_labels(stored) else options.observation_space or stored
    shapes = [{keys: leaf.shape for keys, leaf in leaves(of).items()} for of in (space, stored)]
    if shapes[0] != shapes[1]:
        raise InputError(f"observations are in {stored}, but {options.source} gives {space}")
    before, after = slice(None, -1), slice(1, None)

    def observations(part: slice) -> Nested:
        batches = (episode.observations for episode in episodes)
        return map_leaves(lambda *each: np.concatenate([a[part] for a in each]), space, *batches)

    def info(name: str, part: slice) -> np.ndarray | None:
        """As with observations, an episode's first info is its reset's."""
        arrays = [_info(episode, name, stored_actions) for episode in episodes]
        if any(len(a) != len(episode) + 1 for a, episode in zip(arrays, episodes, strict=True)):
            return None
        return np.concatenate([array[part] for array in arrays])

    wanted = options.action_space or stored_actions
    if leaves(wanted).keys() != leaves(stored_actions).keys():
        raise InputError(f"actions are in {stored_actions}, but {options.source} gives {wanted}")
    parts = (np.concatenate([pick(each.actions, at) for each in episodes]) for at in leaves(wanted))
    current, actions = observations(before), np.hstack([a.reshape(len(a), -1) for a in parts])
    if space != stored:
        check_scale("observations", current, space, options.source)
    if (wrong := any_in_row(~np.isfinite(actions))).any():
        raise InputError(f"actions, row {wrong.argmax()} (from 0): not finite")
    action_space, actions, notes = fit_actions(actions, options, stored_actions)
    return Dataset(
        observations=current,
        actions=actions,
        rewards=np.concatenate([episode.rewards for episode in episodes]),
        next_observations=observations(after),
        terminated=np.concatenate([episode.terminations for episode in episodes]),
        truncated=np.concatenate([np.arange(len(each)) == len(each) - 1 for each in episodes]),
        observation_space=space,
        action_space=action_space,
        action_masks=info(MASK, before),
        next_action_masks=info(MASK, after),
        action_probabilities=info(_PROBABILITY, after),
        episode_returns=np.array([np.sum(episode.rewards, dtype=float) for episode in episodes]),
        notes=tuple(notes),
    )
