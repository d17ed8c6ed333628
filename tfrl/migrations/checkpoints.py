"""Reading older checkpoints. Format 1 holds variables by position, and no settings."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import Experience, experience_specs
from tfrl.errors import InputError
from tfrl.migrations.agent_files import recover_clock
from tfrl.replay.replay import Replay
from tfrl.runtime import files
from tfrl.runtime.buffer import Buffer
from tfrl.spaces.leaves import Nested
from tfrl.training.loop import Loop
from tfrl.training.online import OnlineLoop, ReplayLoop


def current_description(
    path: Path, stored: Mapping[str, np.ndarray], description: dict[str, Any]
) -> dict[str, Any]:
    """With what older checkpoints do not say of their `fit` call. Format 1 has no description."""
    if "call" in description:
        return description
    # Format 1 had no clock, so the agent's steps are taken to be the loop's.
    done = int(stored["loop/steps"] if description else path.stem.removeprefix("step-"))
    reached = int(stored["agent/clock/steps"]) if description else done
    start = reached - (done - int(stored["header"][1]))
    unknown: dict[str, Any] = {"task": None, "configured": {}, "schedule_starts": None}
    call = {"start": start, "steps": None, "origin": (), "reached": reached, "ended": True}
    return description | unknown | {"call": call}


def restore_by_position(path: Path, loop: Loop) -> None:
    """The arrays are unpacked and mapped, so that the replay is not in memory twice."""
    with files.scratch_in(path.parent) as scratch, zipfile.ZipFile(path) as archive:
        names = (f"arr_{index}.npy" for index in range(len(archive.namelist()) - 1))
        _restore(path, [np.load(archive.extract(name, scratch), "r") for name in names], loop)


def _restore(path: Path, arrays: list[np.ndarray], loop: Loop) -> None:
    """The order is the weights, the optimizers, the loop's own state, and then the replay."""
    learner = loop.learner
    slots = [each for network in learner.networks.values() for each in network.optimizer.variables]
    own = {name: part for name, part in loop.state.items() if not name.startswith("replay/")}
    replay = loop.replay if isinstance(loop, ReplayLoop) else None
    specs = (
        experience_specs(learner.spaces.given, replay.storage.spare_row + 1)[:6] if replay else ()
    )
    replay_specs = (
        [tf.TensorSpec([replay.storage.lanes]), *tf.nest.flatten(specs)] if replay else []
    )

    parts = [*learner.variables, *slots, *own.values()]
    # A task that has gained a twin since was stepped by Gymnasium, whose episodes were not stored.
    collector = loop.collector.state if isinstance(loop, OnlineLoop) else {}
    restarts = bool(collector) and len(arrays) == len(parts) - len(collector) + len(replay_specs)
    parts = parts[: -len(collector)] if restarts else parts
    variables = [part.variable if isinstance(part, Buffer) else part for part in parts]
    if [array.shape for array in arrays] != [tuple(v.shape) for v in (*variables, *replay_specs)]:
        raise InputError(f"{path} is from a run with another agent, environment or settings.")

    for variable, array in zip(variables, arrays, strict=False):
        variable.assign(tf.cast(np.array(array), variable.dtype))
    if replay:
        written, *columns = arrays[len(variables) :]
        _refill(replay, written, tf.nest.pack_sequence_as(specs, columns))
    recover_clock(learner)
    learner.clock.steps.assign(loop.steps)
    if restarts:
        loop.restart()


def _refill(replay: Replay, written: np.ndarray, columns: Nested) -> None:
    """Format 1 kept each lane's ring in rows that follow one another."""
    size = replay.storage.lane_size
    oldest = np.maximum(written - size, 0)
    rows = [
        lane * size + np.arange(first, last) % size
        for lane, (first, last) in enumerate(zip(oldest, written, strict=True))
    ]
    replay.refill(Experience._make((*columns, columns[3], {}, {})), rows, oldest)
