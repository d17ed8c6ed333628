"""What `set_env_attr` has set, and keeping it in force in the environments that train."""

import contextlib
import copy
import dataclasses
import numbers
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfrl.envs.attribute_values import decode, digest, encode
from tfrl.envs.compiled.attributes import is_variable
from tfrl.envs.trust import holds_text
from tfrl.errors import InputError, TfrlError
from tfrl.runtime.json_text import typed
from tfrl.settings import Schedule
from tfrl.training.online import OnlineLoop

_FIXED = ("observation_space", "action_space", "max_episode_steps")
# Stands in a shared file for a value that holds text, which may be a password or a path.
_WITHHELD = {"withheld": True}
_ANY_VALUE = ""


@dataclasses.dataclass
class _Attribute:
    """One call of `set_env_attr`.

    Attributes:
        stored: The value, encoded.
        start: The agent's steps at the call, from which a schedule counts.
        replaces: A digest of the environment's own value. It is None until a `fit` has had the
            attribute, since that `fit` must take it whatever its environment.
    """

    stored: Any
    start: int
    replaces: str | None = None

    def __post_init__(self) -> None:
        self.value = decode(self.stored)

    def value_at(self, step: int) -> Any:
        if not isinstance(self.value, Schedule):
            return decode(self.stored)
        try:
            return float(self.value(np.float32(max(step - self.start, 0))))
        except (TypeError, ValueError) as error:
            raise InputError(f"The schedule of set_env_attr gives no number: {error}") from error


class EnvAttributes:
    """A value lasts until the user gives the attribute another, by any means."""

    def __init__(self) -> None:
        self._attributes: dict[str, _Attribute] = {}
        # What the environment held before each value, and a digest of what it held just after.
        self._own: dict[str, Any] = {}
        self._left_as: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._attributes)

    @property
    def values(self) -> dict[str, Any]:
        return {name: each.stored for name, each in self._attributes.items()}

    @property
    def has_schedules(self) -> bool:
        return any(isinstance(each.value, Schedule) for each in self._attributes.values())

    def set(self, name: str, value: Any, step: int, loop: OnlineLoop | None, in_fit: bool) -> None:
        """With no `loop`, the value waits for the next one."""
        _require_settable(name)
        attribute = _Attribute(encode(value), step)
        attribute.value_at(step)
        if loop:
            self._note_own(loop, name)
            self._give(loop, name, attribute, step)
            attribute.replaces = digest(self._own[name]) if in_fit else None
        self._attributes[name] = attribute

    def get(self, name: str, step: int, loop: OnlineLoop | None) -> Any:
        attribute = self._attributes.get(name)
        if attribute and attribute.stored != _WITHHELD and (not loop or loop.has_twin):
            return attribute.value_at(step)
        if not loop:
            raise InputError(f"{name!r} has not been set, and no environment is open for training.")
        try:
            return _copy_of(loop.envs.get_attr(name))
        except AttributeError as error:
            raise InputError(f"get_env_attr cannot read {name!r}: {error}") from error

    def drop_outdated(self, loop: OnlineLoop, is_new: bool) -> None:
        """Forget each value that a later edit, argument or change of environment has replaced."""
        for name, attribute in list(self._attributes.items()):
            if is_new and attribute.replaces is None:
                continue
            try:
                found = digest(loop.envs.get_attr(name))
            except AttributeError:
                del self._attributes[name]
                continue
            is_as_before = is_new and attribute.replaces in (found, _ANY_VALUE)
            if not (is_as_before or found == self._left_as.get(name)):
                del self._attributes[name]
                if is_new:
                    message = f"The environment has its own new {name!r}, not set_env_attr's."
                    warnings.warn(message, stacklevel=1)
            elif attribute.replaces is None:
                attribute.replaces = digest(self._own[name])

    def give_all(self, loop: OnlineLoop, step: int) -> None:
        for name, attribute in list(self._attributes.items()):
            if attribute.stored == _WITHHELD:
                raise InputError(
                    f"The agent was trained with text in the environment's {name!r}, which its "
                    "file leaves out. Give it again, by set_env_attr or in `env_attrs`."
                )
            try:
                self._note_own(loop, name)
                self._give(loop, name, attribute, step)
            except InputError as error:
                del self._attributes[name]
                error.add_note("The agent has forgotten that value.")
                raise
            attribute.replaces = digest(self._own[name])

    def give_back(self, loop: OnlineLoop) -> None:
        """Leave a user's own objects as they were."""
        for name in self._attributes:
            if self._is_ours(name, loop.envs.get_attr(name)) and not loop.has_twin:
                loop.set_env_attr(name, self._own[name])

    def refuse_unused(self) -> None:
        """Raise if a value is waiting for an environment, since the next `fit` has none."""
        for name, attribute in self._attributes.items():
            if attribute.replaces is None:
                del self._attributes[name]
                raise InputError(
                    "set_env_attr is for training in an environment, and not on a dataset. The "
                    f"agent has forgotten the value of {name!r}."
                )

    def follow_schedules(self, loop: OnlineLoop, step: int) -> None:
        for name, attribute in self._attributes.items():
            is_scheduled = isinstance(attribute.value, Schedule)
            if is_scheduled and digest(attribute.value_at(step)) != self._left_as.get(name):
                self._give(loop, name, attribute, step)

    @contextlib.contextmanager
    def withdrawn(self, loop: OnlineLoop | None, shares_copies: bool) -> Iterator[None]:
        """Give back the own values that a score would otherwise miss, inside this block.

        Unless it plays in `loop`'s very copies, those are only the values in a user's variables.
        """
        with contextlib.ExitStack() as afterwards:
            for name in self._attributes if loop else ():
                assert loop is not None
                found = loop.envs.get_attr(name)
                if (shares_copies or is_variable(found)) and self._is_ours(name, found):
                    afterwards.callback(loop.set_env_attr, name, _copy_of(found))
                    loop.set_env_attr(name, self._own[name])
            yield

    def to_dict(self, shared: bool = False) -> dict[str, Any]:
        """For a checkpoint, or with `shared` for a file that may be passed on."""
        return {
            name: {"value": _WITHHELD, "start": each.start, "replaces": _ANY_VALUE}
            if shared and holds_text(each.value)
            else {"value": each.stored, "start": each.start, "replaces": each.replaces}
            for name, each in self._attributes.items()
        }

    def load(self, stored: Mapping[str, Any]) -> None:
        """Take what `to_dict` gave, in place of the present values."""
        self._attributes = {
            _require_settable(name): _Attribute(
                each["value"], typed(each, "start", int), typed(each, "replaces", str, None)
            )
            for name, each in stored.items()
        }

    def _is_ours(self, name: str, found: Any) -> bool:
        return digest(found) == self._left_as.get(name)

    def _note_own(self, loop: OnlineLoop, name: str) -> None:
        try:
            found = loop.envs.get_attr(name)
        except AttributeError as error:
            raise InputError(f"set_env_attr cannot set {name!r}: {error}") from error
        if callable(found):
            raise InputError(f"set_env_attr sets data, and the environment's {name!r} is code.")
        if not self._is_ours(name, found):
            self._own[name] = _copy_of(found)

    def _give(self, loop: OnlineLoop, name: str, attribute: _Attribute, step: int) -> None:
        value = attribute.value_at(step)
        if isinstance(attribute.value, Schedule) and isinstance(self._own[name], numbers.Integral):
            value = int(value) if value.is_integer() else value
        if loop.has_twin:  # The trainer is about to open Gymnasium's own.
            return
        try:
            loop.set_env_attr(name, value)
        except (AttributeError, TypeError, ValueError) as error:
            if isinstance(error, TfrlError):
                raise
            raise InputError(f"The environment refuses {name}={value!r:.60}: {error}") from error
        self._left_as[name] = digest(loop.envs.get_attr(name))


def _require_settable(name: str) -> str:
    if not isinstance(name, str) or not name.isidentifier() or name.startswith("__"):
        raise InputError(f"set_env_attr takes the name of an attribute, not {name!r}.")
    if name in _FIXED:
        raise InputError(f"{name!r} is read once, as an environment opens, so it cannot be set.")
    return name


def _copy_of(value: Any) -> Any:
    return value.numpy() if is_variable(value) else copy.copy(value)
