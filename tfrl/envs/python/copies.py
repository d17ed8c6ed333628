"""Copies of a Gymnasium environment, stepped one after another into an array of records.

The same code runs in the training process, in subprocesses and on Ray.
"""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Protocol, Self

import gymnasium
import numpy as np

from tfrl.envs import checks
from tfrl.envs.config import time_limit_of
from tfrl.envs.info import MOST_INFO_KEYS
from tfrl.envs.layers import WrapperKind, action_space_of, attribute_of, kinds_around
from tfrl.errors import InputError
from tfrl.spaces.leaves import MASK, LeafSpace, Nested, assemble, input_name, leaves
from tfrl.spaces.spaces import Spaces

MASK_METHOD = "action_masks"
Maker = Callable[[], gymnasium.Env]


@dataclasses.dataclass(frozen=True)
class EnvInterface:
    """The spaces, time limit and wrappers that all copies of an environment share."""

    spaces: Spaces
    time_limit: int | None
    wrappers: tuple[WrapperKind, ...]

    @classmethod
    def of(cls, env: gymnasium.Env) -> Self:
        spaces = Spaces(env.observation_space, action_space_of(env))
        if spaces.actions.choices:
            masked = MASK in _reset(env, 0)[1] or env.has_wrapper_attr(MASK_METHOD)
            spaces = dataclasses.replace(spaces, masked=masked).obeying_observed_mask()
        return cls(spaces, time_limit_of(env), kinds_around(env))

    @property
    def record(self) -> np.dtype:
        """One copy's inputs and results. A step's observation is "reached", a reset's "fresh"."""
        spaces = self.spaces.given
        seen: list = [(name, leaf.dtype, leaf.shape) for name, leaf in spaces.leaves.items()]
        if spaces.masked:
            seen.append((MASK, bool, (spaces.actions.mask_width,)))
        actions = leaves(spaces.action).items()
        acted = [(input_name(path, "action"), leaf.dtype, leaf.shape) for path, leaf in actions]
        flags = ("idle", "terminated", "truncated", "lost", "informed")
        fields: list = [
            ("info", np.float64, (2, MOST_INFO_KEYS)),
            ("action", np.dtype(acted, align=True)),
            ("reward", np.float32),
            *((name, np.dtype(seen, align=True)) for name in ("reached", "fresh")),
            *((name, bool) for name in flags),
        ]
        return np.dtype(fields, align=True)


class Runner(Protocol):
    """Runs copies, in this process or in others, and keeps a row of `records` for each."""

    records: np.ndarray
    replaces_workers: bool

    def run(self, method: str, *arguments: object) -> None:
        """Call this method of `Copies`, for all the copies."""

    def close(self) -> None: ...


def _reset(env: gymnasium.Env, seed: int | None) -> tuple[Nested, dict]:
    try:
        results = env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        checks.refuse_old_api(error)
        raise
    checks.require_results("reset", results, 2)
    return results


def make_copies(make: Maker, count: int, made: Sequence[gymnasium.Env] = ()) -> list[gymnasium.Env]:
    """`made`, and new ones up to `count`. If one cannot be made, the others are closed."""
    envs = list(made)
    with contextlib.ExitStack() as undo:
        undo.callback(close_all, envs)
        while len(envs) < count:
            env = make()
            if envs and env.unwrapped is envs[0].unwrapped:
                raise InputError(
                    "The function must make a new environment each time that it is called."
                )
            envs.append(env)
        undo.pop_all()
    return envs


def close_all(envs: Sequence[gymnasium.Env]) -> None:
    with contextlib.ExitStack() as closing:
        for env in envs:
            closing.callback(env.close)


class Copies:
    """`first` is the number of the first of `envs` among all copies. `records` has their rows."""

    replaces_workers = False

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        interface: EnvInterface,
        records: np.ndarray | None = None,
        first: int = 0,
    ) -> None:
        spaces = interface.spaces.given
        self.envs, self._first, self._action_space = envs, first, spaces.action
        self.records = np.zeros(len(envs), interface.record) if records is None else records
        self._masked, self._codec = spaces.masked, spaces.actions
        self._readers = [
            checks.ObservationReader(spaces.observation, f"Environment {first + row}")
            for row in range(len(envs))
        ]
        self._mask_methods = [attribute_of(env, MASK_METHOD) for env in envs]
        # Looked up once, since indexing a record by name is slow beside a fast simulator's step.
        self._columns = columns_of(self.records)
        self._actions = list(columns_of(self.records["action"]).values())
        self._reached, self._fresh = (columns_of(self.records[k]) for k in ("reached", "fresh"))
        self._keys: Sequence[str] = ()
        self._row = 0

    def run(self, method: str, *arguments: object) -> None:
        try:
            getattr(self, method)(*arguments)
        except KeyboardInterrupt as stop:
            stop.add_note(f"Environment {self._first + self._row} was in its {method}.")
            raise

    def track_info(self, keys: Sequence[str]) -> None:
        """Record these keys of each step's info."""
        self._keys = keys

    def set_attr(self, name: str, value: Nested) -> None:
        for env in self.envs:
            env.set_wrapper_attr(name, copy.deepcopy(value))

    def reset(self, seed: int) -> None:
        for row in range(len(self.envs)):
            self._row = row
            self._start(row, seed + self._first + row)

    def step(self) -> None:
        """Take the records' actions. A copy whose episode ends starts another."""
        columns = self._columns
        parts, idle = [part.copy() for part in self._actions], columns["idle"].tolist()
        space = self._action_space
        actions: Nested = parts[0]
        if not isinstance(space, LeafSpace):
            actions = [assemble(space, row) for row in zip(*parts, strict=True)]
        rewards, terminations = columns["reward"], columns["terminated"]
        truncations = columns["truncated"]
        columns["informed"].fill(False)
        for row, env in enumerate(self.envs):
            if idle[row]:
                continue
            self._row = row
            try:
                results = env.step(actions[row])
            except ValueError as error:
                checks.refuse_old_api(error)
                raise
            if type(results) is not tuple or len(results) != 5 or type(results[4]) is not dict:
                checks.require_results("step", results, 5)
            observation, reward, terminated, truncated, info = results
            self._write(self._reached, row, observation, info)
            if not isinstance(reward, float | int | np.floating):
                reward = checks.single_number("reward", reward, self._first + row)
            if not isinstance(terminated, bool | np.bool):
                terminated = bool(checks.single_number("terminated", terminated, self._first + row))
            if not isinstance(truncated, bool | np.bool):
                truncated = bool(checks.single_number("truncated", truncated, self._first + row))
            rewards[row], terminations[row], truncations[row] = reward, terminated, truncated
            if info:
                self._write_info(row, info)
            if terminated or truncated:
                self._start(row, None)

    def close(self) -> None:
        close_all(self.envs)
        # A simulator in C++ may complain at exit if it is still held.
        self.envs, self._mask_methods = (), []

    def _start(self, row: int, seed: int | None) -> None:
        self._write(self._fresh, row, *_reset(self.envs[row], seed))

    def _write(self, columns: dict[str, np.ndarray], row: int, seen: Nested, info: dict) -> None:
        for name, values in self._readers[row](seen).items():
            columns[name][row] = values
        if self._masked:
            mask, method = info.get(MASK), self._mask_methods[row]
            if mask is None and method is not None:
                mask = method() if callable(method) else attribute_of(self.envs[row], MASK_METHOD)
            columns[MASK][row] = (
                True if mask is None else checks.flat_mask(mask, self._codec, self._first + row)
            )

    def _write_info(self, row: int, info: dict) -> None:
        if self._codec.choices and not self._masked and info.get(MASK) is not None:
            checks.refuse_late_mask(self.envs[row].observation_space)
        noted, informed = self._columns["info"], self._columns["informed"]
        for place, key in enumerate(self._keys):
            if info.get(key) is not None:
                if not informed[row]:
                    noted[row], informed[row] = 0, True
                value = checks.single_number(f"info[{key!r}]", info[key], self._first + row)
                noted[row, :, place] = value, 1


def columns_of(records: np.ndarray) -> dict[str, np.ndarray]:
    return {name: records[name] for name in records.dtype.names or ()}


def shares(count: int, parts: int) -> list[slice]:
    """`count` rows, cut as evenly as can be. The first share is never the larger."""
    parts = min(parts, count)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def named(rows: slice) -> str:
    if rows.stop - rows.start == 1:
        return f"environment {rows.start}"
    return f"environments {rows.start} to {rows.stop - 1}"
