"""Settings as checked, documented dataclasses, which also drive flags and saved files."""

import ast
import dataclasses
import difflib
import functools
import inspect
import math
import numbers
import textwrap
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Self

import keras

from tfrl.errors import InputError

Schedule = keras.optimizers.schedules.LearningRateSchedule
# A number that `configure` can change during a run, or a schedule of the agent's steps.
Adjustable = float | Schedule
# The same, but a schedule counts its optimizer's updates, as in Keras.
Rate = float | Schedule
Units = tuple[int, ...]
Names = tuple[str, ...]

_PLAIN_TYPES: dict[Any, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    dict: (Mapping, "names with their values"),
    Units: ((), "a list of layer sizes"),
    Names: ((), "a list of names"),
}


def alternatives(kind: Any) -> tuple[Any, ...]:
    """The members of a union, of which the first is a plain type."""
    return (kind,) if kind in (Units, Names) else typing.get_args(kind) or (kind,)


def with_schedules(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `to_dict` and import nothing: a schedule is one of Keras's, or is registered there."""

    def schedule(value: Mapping[str, Any]) -> Any:
        kind = _schedule_class(str(value.get("class_name")), str(value.get("registered_name")))
        return kind.from_config(value["config"])

    return {
        name: schedule(value) if isinstance(value, dict) and "class_name" in value else value
        for name, value in stored.items()
    }


def parse_schedule(text: str) -> dict[str, Any]:
    """A call such as "PolynomialDecay(0.01, 1e5, 0)", in the form that `with_schedules` reads."""
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError("that is no call")
        arguments = [ast.literal_eval(each) for each in call.args]
        keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
        schedule = _schedule_class(call.func.id)(*arguments, **keywords)
        stored = keras.saving.serialize_keras_object(schedule)
    except (SyntaxError, TypeError, ValueError, MemoryError, RuntimeError) as error:
        raise InputError(
            f"Expected a number, or a Keras schedule such as PolynomialDecay(0.01,1e5,0): {error}"
        ) from error
    return stored


def _schedule_class(name: str, registered_name: str = "") -> Any:
    kind: Any = keras.saving.get_registered_object(registered_name)
    kind = kind or getattr(keras.optimizers.schedules, name, None)
    if Schedule not in getattr(kind, "__mro__", ()):
        raise InputError(f"{name!r} is no schedule that Keras knows.")
    return kind


@dataclasses.dataclass(frozen=True)
class Option:
    """What a setting means, and which values it takes."""

    doc: str
    at_least: float = -math.inf
    above: float = -math.inf
    at_most: float = math.inf
    choices: tuple[str, ...] = ()

    @property
    def bounds(self) -> tuple[float, float]:
        return float(max(self.at_least, self.above)), float(self.at_most)

    def check(self, name: str, kind: Any, value: Any) -> Any:
        """`value` as a plain value of the type `kind`, or an error that says what is wrong."""
        plain, *others = alternatives(kind)
        if isinstance(value, tuple(others)):
            return value
        if plain in (Units, Names) and isinstance(value, list | tuple):
            return tuple(self.check(name, typing.get_args(plain)[0], each) for each in value)
        accepted, wording = _PLAIN_TYPES[plain]
        if not isinstance(value, accepted) or isinstance(value, bool) != (plain is bool):
            raise InputError(f"`{name}` must be {wording}, not {value!r}.")
        if self.choices and value not in self.choices:
            raise InputError(f"`{name}` must be one of {', '.join(self.choices)}, not {value!r}.")
        if plain in (int, float):
            self._check_range(name, value)
        return plain(value)

    def _check_range(self, name: str, value: Any) -> None:
        for holds, demand in (
            (math.isfinite(value), "finite"),
            (value >= self.at_least, f"at least {self.at_least}"),
            (value > self.above, f"above {self.above}"),
            (value <= self.at_most, f"at most {self.at_most}"),
        ):
            if not holds:
                raise InputError(f"`{name}` must be {demand}, not {value}.")


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
class Config:
    """Fields are `Annotated[type, Option(...)]`. A subclass may restate one with a new default."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True)

    def __post_init__(self) -> None:
        for name, (kind, option) in self.options().items():
            object.__setattr__(self, name, option.check(name, kind, getattr(self, name)))

    @classmethod
    @functools.cache
    def options(cls) -> dict[str, tuple[Any, Option]]:
        return {
            name: typing.get_args(hint)
            for ancestor in reversed(cls.__mro__)
            for name, hint in inspect.get_annotations(ancestor).items()
            if typing.get_origin(hint) is Annotated
        }

    @classmethod
    def adjustable(cls) -> list[str]:
        """The settings that take a schedule."""
        return [name for name, (kind, _) in cls.options().items() if Schedule in alternatives(kind)]

    @classmethod
    def describe(cls) -> str:
        """Every setting with its default and its meaning, for a docstring."""
        lines = []
        for name, (_, option) in sorted(cls.options().items()):
            choices = f" One of: {', '.join(option.choices)}." if option.choices else ""
            entry = f"{name}={getattr(cls, name, ...)!r}: {option.doc}{choices}"
            lines += textwrap.wrap(entry, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
        return "\n".join(lines)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        for name in values.keys() - cls.options().keys():
            close = difflib.get_close_matches(name, cls.options(), n=1)
            hint = f" Did you mean `{close[0]}`?" if close else ""
            raise InputError(f"{cls.__name__} has no setting {name!r}.{hint}")
        return cls(**cls.implied_by(values) | dict(values))

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults that change with the settings that are given."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """Values that JSON can hold."""

        def plain(value: Any) -> Any:
            if isinstance(value, Schedule):
                return keras.saving.serialize_keras_object(value)
            return list(value) if isinstance(value, tuple) else value

        return {name: plain(getattr(self, name)) for name in self.options()}
