"""What tfrl saves beside a dataset's values: a version, the spaces and the episodes' returns."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from urllib.parse import quote

import numpy as np
from gymnasium import Space

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.growth import with_room_for
from tfrl.datasets.matching import conform
from tfrl.datasets.table.spaces import LoadOptions, all_labels
from tfrl.errors import InputError
from tfrl.migrations.dataset_1 import upgrade_space
from tfrl.runtime import json_text
from tfrl.spaces.codec import space_from_config, space_to_config
from tfrl.spaces.leaves import KeyPath, flat_size, leaves
from tfrl.spaces.spaces import Spaces

METADATA = "tfrl_dataset"  # The name of the entry, in every format.
VERSION = 2


@dataclasses.dataclass(frozen=True)
class Metadata:
    observation_space: Space
    action_space: Space
    transitions: int
    episode_returns: list[float]

    def numbers_labels_as(self, options: LoadOptions) -> bool:
        """Whether the numbers that were saved for labels mean the same in the given spaces."""
        own = map(all_labels, (self.observation_space, self.action_space))
        given = map(all_labels, (options.observation_space, options.action_space))
        return all(not a or not b or a == b for a, b in zip(own, given, strict=True))

    def restore(self, read: Callable[[LoadOptions], Dataset], options: LoadOptions) -> Dataset:
        """What `read` gives, with its labels numbered as `options` say, and with its returns."""
        if self.numbers_labels_as(options):
            dataset = read(options)
        else:
            dataset = read(
                LoadOptions(options.time_limit, step_gaps=options.step_gaps, rules=options.rules)
            )
            seen = options.observation_space or self.observation_space
            spaces = Spaces(seen, options.action_space or self.action_space)
            dataset = conform(
                dataset, with_room_for(spaces, dataset) if options.may_grow else spaces
            )
        # The returns no longer hold if rows were added or removed since saving.
        if not self.episode_returns or self.transitions != len(dataset):
            return dataset
        return dataclasses.replace(dataset, episode_returns=np.array(self.episode_returns))


def write_metadata(dataset: Dataset, *, with_returns: bool = True) -> str:
    return json.dumps(
        {
            "version": VERSION,
            "observation_space": space_to_config(dataset.observation_space),
            "action_space": space_to_config(dataset.action_space),
            "transitions": len(dataset),
            "episode_returns": dataset.episode_returns.tolist() if with_returns else [],
        }
    )


def read_metadata(texts: Mapping[str, str | bytes | None]) -> Metadata | None:
    """The metadata of several files' rows together, if tfrl saved them all. `texts` is by file."""
    saved = [_parse(source, text) for source, text in texts.items() if text]
    if len(saved) < len(texts):
        return None
    spaces = [(each.observation_space, each.action_space) for each in saved]
    if others := [pair for pair in spaces if pair != spaces[0]]:
        raise InputError(f"the files were saved in different spaces, {spaces[0]} and {others[0]}")
    returns = [each.episode_returns for each in saved]
    joined = np.concatenate(returns).tolist() if all(returns) else []
    return Metadata(*spaces[0], sum(each.transitions for each in saved), joined)


def column_names(role: str, space: Space, *, flat: bool) -> dict[KeyPath, list[str]]:
    """The columns that hold each leaf of `space`: one, or if `flat`, one for each number."""
    names = {}
    for keys, leaf in leaves(space).items():
        name = ".".join([role, *(quote(str(key), safe="") for key in keys)])
        numbered = flat and leaf.shape
        names[keys] = [f"{name}_{i}" for i in range(flat_size(leaf))] if numbered else [name]
    return names


def _parse(source: str, text: str | bytes) -> Metadata:
    try:
        fields = json_text.parse(text)
        if (version := fields["version"]) in (1, VERSION):
            observation_space, action_space = (
                space_from_config(upgrade_space(fields[key]) if version == 1 else fields[key])
                for key in ("observation_space", "action_space")
            )
            returns = [float(value) for value in fields["episode_returns"]]
            return Metadata(observation_space, action_space, int(fields["transitions"]), returns)
    except Exception as error:  # Gymnasium checks a space by errors of many types.
        raise InputError(f"{source} has a damaged {METADATA} entry: {error!r:.200}") from error
    raise InputError(
        f"{source} is in version {version} of tfrl's dataset format, and this tfrl reads versions "
        f"1 to {VERSION}; upgrade tfrl"
    )
