"""RLlib's recorded episodes, and the units of its actions."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import msgpack
import numpy as np
import pandas as pd

from tfrl.datasets.formats.records import read_frame
from tfrl.datasets.table.table import Part
from tfrl.errors import InputError

# The columns by which its Parquet files are known: one packed episode a row, or one step a row.
EPISODE_COLUMN, STEP_COLUMNS = "item", {"eps_id", "agent_id", "module_id", "new_obs"}


def read_episodes(source: str, packed: Iterable[bytes]) -> Part:
    """Each item is a piece of an episode, as msgpack. Its infos may hold pickles, and stay shut."""
    pieces = [_steps(msgpack.unpackb(each, strict_map_key=False)) for each in packed]
    return with_its_actions(read_frame(pd.concat(pieces, ignore_index=True), source))


def with_its_actions(part: Part) -> Part:
    """RLlib logs continuous actions as its policy gave them, with the bounds at -1 and 1."""
    names = [column.name for column in part.columns if column.name.split(".")[0] == "actions"]
    is_whole = all(part.read(name, part.parse).dtype.kind in "iu" for name in names)
    if len(names) > 1 and not is_whole:
        raise InputError(f"{part.source}: RLlib's nested actions are read only if all are choices")
    kind = "discrete" if is_whole else "continuous"
    return dataclasses.replace(part, action_type=kind, has_unit_actions=not is_whole)


def _steps(episode: dict[str, Any]) -> pd.DataFrame:
    seen, start = _own_steps(episode["observations"]), episode["t_started"]
    actions = _own_steps(episode["actions"])
    is_last = np.arange(len(actions)) == len(actions) - 1
    columns = {
        "eps_id": episode["id_"],
        "step": start + np.arange(len(actions)),
        "obs": seen[:-1],
        "actions": actions,
        "rewards": _own_steps(episode["rewards"]),
        "new_obs": seen[1:],
        "terminateds": is_last & bool(_decoded(episode["is_terminated"])),
        "truncateds": is_last & bool(_decoded(episode["is_truncated"])),
    }
    if logs := (episode.get("extra_model_outputs") or {}).get("action_logp"):
        columns["action_logp"] = _own_steps(logs)
    return pd.DataFrame(columns)


def _own_steps(buffer: dict[str, Any]) -> list[Any]:
    """A piece also holds the last steps of the piece before it."""
    return list(_decoded(buffer["data"]))[buffer["lookback"] :]


def _decoded(value: Any) -> Any:
    """With NumPy's values for those that msgpack-numpy wrote as their bytes."""
    if isinstance(value, list):
        return list(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    if b"nd" not in value:
        return {key: _decoded(part) for key, part in value.items()}
    if value.get(b"kind"):
        raise InputError("RLlib packed a value as a pickle, and tfrl unpickles nothing")
    return np.frombuffer(value[b"data"], value[b"type"]).reshape(value.get(b"shape", ()))[()]
