"""A checkpoint on disk: an .npz of named arrays, beside a description of the run that made it."""

import dataclasses
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.migrations.checkpoint_1 import restore_by_position
from tfrl.runtime.buffer import Buffer, within
from tfrl.training.epochs import Position
from tfrl.training.learner import State, state_of
from tfrl.training.loop import Loop

FORMAT_VERSION = 2
# A replay's columns are copied in pieces of this many bytes, so that none is in memory twice.
_PIECE = 2**22


class DamagedError(Exception):
    """A file that cannot be read whole."""


def write(path: Path, loop: Loop, position: Position, log: str | None = None) -> None:
    """`log` is the fingerprint of any dataset that the run learns from."""
    state, description = _state(loop), _describe(loop, log)
    with zipfile.ZipFile(path, "w") as archive:

        def store(name: str, array: np.ndarray) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)

        store("header", np.array([FORMAT_VERSION, position.origin, position.epoch]))
        store("description", np.frombuffer(json.dumps(description).encode(), np.uint8))
        for name, part in state.items():
            if isinstance(part, Buffer) and part.used_rows:
                for rows in _pieces(part, part.used_rows()):
                    store(f"{name}@{rows[0]}", tf.gather(part.variable, rows).numpy())
            else:
                store(name, _variable(part).numpy())


def restore(path: Path, loop: Loop, log: str | None = None) -> Position:
    """No variable changes unless the whole file is sound, and is this run's."""
    try:
        with zipfile.ZipFile(path) as archive:
            if entry := archive.testzip():
                raise zipfile.BadZipFile(f"{entry} fails its checksum")
        with np.load(path) as stored:
            version, origin, epoch = stored["header"].tolist()
    except (zipfile.BadZipFile, EOFError, KeyError, OSError, ValueError, RuntimeError) as error:
        raise DamagedError(error) from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, which needs a newer tfrl.")
    if version == 1:
        restore_by_position(path, loop)
    else:
        with np.load(path) as stored:
            _restore_by_name(path, stored, loop, log)
    return Position(origin, epoch)


def _restore_by_name(
    path: Path, stored: Mapping[str, np.ndarray], loop: Loop, log: str | None
) -> None:
    state = _state(loop)
    theirs = json.loads(stored["description"].tobytes())
    ours = json.loads(json.dumps(_describe(loop, log)))
    if difference := next(_differences(theirs, ours), None):
        raise InputError(f"{path} is from another run: {difference}. Use another directory.")
    for entry in stored.keys() - {"header", "description"}:
        name, is_piece, first = entry.rpartition("@")
        if entry in state or not is_piece:
            _variable(state[entry]).assign(stored[entry])
        else:
            rows = int(first) + np.arange(len(piece := stored[entry]))
            _variable(state[name]).scatter_nd_update(rows[:, None], piece)


def _differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[str]:
    if theirs["algorithm"] != ours["algorithm"]:
        yield f"it trained {theirs['algorithm']}, not {ours['algorithm']}"
    for name, value in theirs["settings"].items():
        if ours["settings"].get(name, value) != value:
            yield f"its `{name}` was {value!r}, not {ours['settings'][name]!r}"
    if theirs["spaces"] != ours["spaces"]:
        yield "it had other observation or action spaces"
    if theirs.get("log") and ours["log"] and theirs["log"] != ours["log"]:
        yield "it learned from another dataset"
    for name in theirs["shapes"] | ours["shapes"]:
        before, now = (each["shapes"].get(name, "absent") for each in (theirs, ours))
        if before != now:
            yield f"its {name} was {before}, and is {now} here"


def _describe(loop: Loop, log: str | None) -> dict[str, Any]:
    learner = loop.learner
    return {
        "algorithm": type(learner).__name__,
        "settings": learner.config.to_dict(),
        "spaces": dataclasses.replace(learner.spaces, columns={}).get_config(),
        "log": log,
        "shapes": {name: list(_variable(part).shape) for name, part in _state(loop).items()},
    }


def _state(loop: Loop) -> State:
    return within("agent", state_of(loop.learner)) | within("loop", loop.state)


def _variable(part: Buffer | tf.Variable) -> tf.Variable:
    return part.variable if isinstance(part, Buffer) else part


def _pieces(table: Buffer, rows: int) -> Iterator[np.ndarray]:
    row_bytes = table.variable.shape[1:].num_elements() * table.variable.dtype.size
    length = max(_PIECE // max(row_bytes, 1), 1)
    return (np.arange(first, min(first + length, rows)) for first in range(0, rows, length))
