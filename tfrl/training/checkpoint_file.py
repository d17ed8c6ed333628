"""A checkpoint on disk: an .npz of named arrays, beside a description of the run that made it."""

import dataclasses
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.migrations import checkpoints as migration
from tfrl.migrations.settings import with_former_values
from tfrl.runtime import json_text
from tfrl.runtime.buffer import Buffer, within
from tfrl.runtime.json_text import typed
from tfrl.settings import with_schedules
from tfrl.training.epochs import Position
from tfrl.training.learner import State, state_of
from tfrl.training.loop import Loop

FORMAT_VERSION = 2
# The origin of an agent that starts from random weights.
UNTRAINED = ["untrained"]
# A replay's columns are copied in pieces of this many bytes, so that none is in memory twice.
_PIECE = 2**22


class DamagedError(Exception):
    """A file that cannot be read whole."""


class Call(NamedTuple):
    """A `fit` call, as it began.

    Attributes:
        start: The agent's steps before it.
        steps: The steps that it was asked for.
        env_attrs: The values from `set_env_attr`, encoded.
        log: The fingerprint of any dataset that it learns from.
        task: What is known of its environment.
        origin: Digests of what the agent started from. Two starts are alike if they share one.
        given: The names of the settings that the program chose.
    """

    start: int
    steps: int
    settings: dict[str, Any]
    env_attrs: dict[str, Any]
    log: str | None
    task: dict[str, Any] | None
    origin: list[str]
    given: frozenset[str]


def write(
    path: Path, loop: Loop, position: Position, call: Call, ended: bool, env_attrs: dict[str, Any]
) -> None:
    clock, settings = loop.learner.clock, loop.learner.config.to_dict()
    progress = {"reached": int(clock.steps), "ended": ended}
    description = _describe(loop, call) | {
        "call": {"start": call.start, "steps": call.steps, "origin": call.origin, **progress},
        "configured": {k: value for k, value in settings.items() if value != call.settings[k]},
        "schedule_starts": clock.starts,
        "env_attrs_now": env_attrs,
        "given": sorted(call.given),
    }
    with zipfile.ZipFile(path, "w") as archive:

        def store(name: str, array: np.ndarray) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)

        store("header", np.array([FORMAT_VERSION, position.origin, position.epoch]))
        store("description", np.frombuffer(json.dumps(description).encode(), np.uint8))
        for name, part in _state(loop).items():
            if isinstance(part, Buffer) and part.used_rows:
                for rows in _pieces(part, part.used_rows()):
                    store(f"{name}@{rows[0]}", tf.gather(part.variable, rows).numpy())
            else:
                store(name, _variable(part).numpy())


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A file that has been found whole.

    Attributes:
        start, steps: As in the `Call` that wrote it. An older file does not know its `steps`.
        reached: The agent's steps when it was written.
        ended: Whether it was the last of its call.
    """

    path: Path
    version: int
    position: Position
    description: dict[str, Any]
    start: int
    steps: int | None
    reached: int
    ended: bool

    @classmethod
    def read(cls, path: Path, verify: bool = True) -> Self:
        """Without `verify` it is quick, and only the description is known to be whole."""
        try:
            with zipfile.ZipFile(path) as archive:
                if entry := verify and archive.testzip():
                    raise zipfile.BadZipFile(f"{entry} fails its checksum")
            with np.load(path) as stored:
                version, origin, epoch = map(int, stored["header"])
                if version <= FORMAT_VERSION:
                    found = json_text.parse(stored["description"].tobytes()) if version > 1 else {}
                    found = migration.current_description(path, stored, found)
                    call = found["call"]
                    start, reached = typed(call, "start", int), typed(call, "reached", int)
                    steps, ended = typed(call, "steps", int, None), typed(call, "ended", bool)
                    position = Position(origin, epoch)
                    return cls(path, version, position, found, start, steps, reached, ended)
        except (PermissionError, MemoryError):
            raise
        # A damaged file raises almost any type, depending on which part is read first.
        except Exception as error:
            raise DamagedError(error) from error
        raise InputError(f"{path} has format {version}, which needs a newer tfrl.")

    @property
    def origin(self) -> list[str]:
        with json_text.blaming(self.path):
            return list(map(str, self.description["call"]["origin"]))

    def defaults(self, config_class: Any) -> dict[str, Any]:
        """The settings that its program did not choose. An older file does not say which."""
        with json_text.blaming(self.path):
            stored = with_former_values(self.description.get("settings", {}), config_class)
            unchosen = (stored.keys() & config_class.options()) - {
                *self.description.get("given", ())
            }
            return with_schedules({name: stored[name] for name in unchosen})

    def require_same(self, loop: Loop, call: Call, *only: str) -> None:
        """Raise unless `call` could have written it. `only` names the keys to compare, if any."""
        ours = json.loads(json.dumps(_describe(loop, call)))
        with json_text.blaming(self.path):
            stored = self.description.get("settings", {})
            theirs = self.description | {
                "settings": with_former_values(stored, loop.learner.config_class)
            }
            differences = _differences(theirs, ours) if self.version > 1 else ()
            found = next((text for key, text in differences if not only or key in only), None)
        if found:
            raise InputError(f"{self.path} is from another run: {found}. Use another directory.")

    def restore(self, loop: Loop, call: Call) -> None:
        """No variable changes unless the file is this call's."""
        # An untrained agent has nothing to lose, and one that is further on has left its origin.
        is_known = self.origin and call.origin not in ([], UNTRAINED) and call.start == self.start
        if is_known and set(call.origin).isdisjoint(self.origin):
            raise InputError(
                f"{self.path} is from another run: it started from another agent. "
                "Use another directory."
            )
        if self.version == 1:
            migration.restore_by_position(self.path, loop)
            return
        self.require_same(loop, call)
        state, learner = _state(loop), loop.learner
        with np.load(self.path) as stored, json_text.blaming(self.path):
            entries = stored.keys() - {"header", "description"}
            pieces = {entry: entry.rpartition("@") for entry in entries - state.keys()}
            tables = {k for k, part in state.items() if isinstance(part, Buffer) and part.used_rows}
            named = {name for name, _, _ in pieces.values()}
            if wrong := (state.keys() - tables - entries) | (named - tables):
                raise ValueError(f"it does not hold {min(wrong)} as it should")
            wanted, now = call.settings | self.description["configured"], learner.config.to_dict()
            if changed := {name: value for name, value in wanted.items() if value != now[name]}:
                learner.configure(**with_schedules(changed))
            if (starts := self.description["schedule_starts"]) is not None:
                learner.clock.starts = {name: typed(starts, name, int) for name in starts}
            for entry in entries & state.keys():
                _variable(state[entry]).assign(stored[entry])
            for entry, (name, _, first) in pieces.items():
                rows = int(first) + np.arange(len(piece := stored[entry]))
                _variable(state[name]).scatter_nd_update(rows[:, None], piece)


def _differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key of the description that differs, with a phrase that says how."""
    if theirs["algorithm"] != ours["algorithm"]:
        yield "algorithm", f"it trained {theirs['algorithm']}, not {ours['algorithm']}"
    # An environment that is already made has its own number of copies, and only that counts.
    is_as_wide = theirs["shapes"].get("loop/episodes") == ours["shapes"].get("loop/episodes")
    for name, value in theirs["settings"].items():
        if ours["settings"].get(name, value) != value and not (name == "num_envs" and is_as_wide):
            yield "settings", f"its `{name}` was {value!r}, not {ours['settings'][name]!r}"
    if theirs["spaces"] != ours["spaces"]:
        yield "spaces", "it had other observation or action spaces"
    for name, value in (theirs["task"] or {}).items():
        if (now := (ours["task"] or {}).get(name, value)) != value:
            shown = "" if name == "text_or_array_arguments" else f": {value!r}, not {now!r}"
            yield "task", f"its environment differs in {name.replace('_', ' ')}{shown}"
    before, now = theirs.get("env_attrs", {}), ours["env_attrs"]
    for name in sorted(before.keys() | now.keys()):
        if repr(before.get(name, ...)) != repr(now.get(name, ...)):
            yield "task", f"it began with another {name!r} from set_env_attr"
    if theirs.get("log") and ours["log"] and theirs["log"] != ours["log"]:
        yield "log", "it learned from another dataset"
    for name in theirs["shapes"] | ours["shapes"]:
        before, now = (each["shapes"].get(name, "absent") for each in (theirs, ours))
        if before != now:
            yield "shapes", f"its {name} was {before}, and is {now} here"


def _describe(loop: Loop, call: Call) -> dict[str, Any]:
    learner = loop.learner
    return {
        "algorithm": type(learner).__name__,
        "settings": call.settings,
        "spaces": dataclasses.replace(learner.spaces.given, columns={}).get_config(),
        "env_attrs": call.env_attrs,
        "log": call.log,
        "task": call.task,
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
