"""What a dataset that tfrl saved says of itself: a version, its spaces and its column names."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import Dataset
from tfrl.errors import InputError
from tfrl.spaces.codec import SpaceConfig, space_from_config, space_to_config
from tfrl.spaces.leaves import KeyPath, flat_size, leaves

VERSION = 2


@dataclasses.dataclass(frozen=True)
class Header:
    observation_space: spaces.Space
    action_space: spaces.Space
    transitions: int
    episode_returns: list[float]

    def restore_returns(self, dataset: Dataset) -> Dataset:
        """Give back the log's own returns, unless rows were added or removed since saving."""
        if not self.episode_returns or self.transitions != len(dataset):
            return dataset
        return dataclasses.replace(dataset, episode_returns=np.array(self.episode_returns))


def write_header(dataset: Dataset, *, with_returns: bool = True) -> str:
    return json.dumps(
        {
            "version": VERSION,
            "observation_space": space_to_config(dataset.observation_space),
            "action_space": space_to_config(dataset.action_space),
            "transitions": len(dataset),
            "episode_returns": dataset.episode_returns.tolist() if with_returns else [],
        }
    )


def read_header(path: object, text: str | bytes | None) -> Header | None:
    if not text:
        return None
    try:
        fields = json.loads(text)
        if fields["version"] in (1, VERSION):
            configs = [fields["observation_space"], fields["action_space"]]
            if fields["version"] == 1:
                configs = [_upgrade_space(config) for config in configs]
            observation_space, action_space = map(space_from_config, configs)
            return Header(
                observation_space,
                action_space,
                int(fields["transitions"]),
                [float(value) for value in fields["episode_returns"]],
            )
    except (ValueError, LookupError, TypeError, AssertionError, RecursionError) as error:
        raise InputError(f"{path} has a damaged tfrl_dataset entry: {error!r}") from error
    raise InputError(
        f"{path} is in version {fields['version']} of tfrl's dataset format, and this tfrl reads "
        f"versions 1 to {VERSION}; upgrade tfrl"
    )


def join_headers(headers: Sequence[Header | None]) -> Header | None:
    """The header of several files' rows, if tfrl saved them all."""
    saved = [header for header in headers if header]
    if len(saved) < len(headers):
        return None
    first = saved[0]
    for other in saved[1:]:
        for name in ("observation_space", "action_space"):
            if getattr(other, name) != getattr(first, name):
                raise InputError(
                    f"the files were saved in different spaces, {getattr(first, name)} and "
                    f"{getattr(other, name)}"
                )
    returns = [value for header in saved for value in header.episode_returns]
    return dataclasses.replace(
        first,
        transitions=sum(header.transitions for header in saved),
        episode_returns=returns if all(header.episode_returns for header in saved) else [],
    )


def column_names(role: str, space: spaces.Space, *, flat: bool) -> dict[KeyPath, list[str]]:
    """The columns that hold each leaf of `space`: one, or if `flat`, one for each number."""
    names = {}
    for keys, leaf in leaves(space).items():
        name = ".".join([role, *(quote(str(key), safe="") for key in keys)])
        numbered = flat and leaf.shape
        names[keys] = [f"{name}_{i}" for i in range(flat_size(leaf))] if numbered else [name]
    return names


def _upgrade_space(version_1: dict[str, Any]) -> SpaceConfig:
    """Version 1 wrote {type: fields}. Its bounds, a number or nested lists, read as they are."""
    [(kind, fields)] = dict(version_1).items()
    match kind:
        case "Dict":
            fields = {"spaces": [[key, _upgrade_space(part)] for key, part in fields]}
        case "Tuple":
            fields = {"spaces": [_upgrade_space(part) for part in fields]}
        case "MultiBinary":
            fields = {"n": fields}
        case "MultiDiscrete":
            fields = {**fields, "n": fields["nvec"]}
    return {"type": kind, **fields}
