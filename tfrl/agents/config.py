"""An agent's settings: one dataclass, which also drives the flags and the saved file."""

import dataclasses
import difflib
import functools
import math
import numbers
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Self

import keras

from tfrl.errors import InputError

Schedule = keras.optimizers.schedules.LearningRateSchedule
Rate = float | Schedule
Units = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Option:
    """What a setting means, and which values it takes."""

    doc: str
    at_least: float = -math.inf
    above: float = -math.inf
    at_most: float = math.inf
    choices: tuple[str, ...] = ()

    def check(self, name: str, kind: Any, value: Any) -> Any:
        """`value` as a plain value of the type `kind`, or an error that says what is wrong."""
        kinds = (kind,) if kind == Units else typing.get_args(kind) or (kind,)
        if (value is None and type(None) in kinds) or (
            Schedule in kinds and isinstance(value, Schedule)
        ):
            return value
        if kinds[0] == Units and isinstance(value, list | tuple):
            return tuple(self.check(name, int, each) for each in value)
        accepted = {bool: bool, str: str, int: numbers.Integral, float: numbers.Real}.get(kinds[0])
        if (
            not accepted
            or not isinstance(value, accepted)
            or (value is True) != (kinds[0] is bool and value)
        ):
            expected = kinds[0].__name__ if accepted else "a list of layer sizes"
            raise InputError(f"{name} must be {expected}, not {value!r}.")
        if self.choices and value not in self.choices:
            raise InputError(f"{name} must be one of {', '.join(self.choices)}, not {value!r}.")
        if kinds[0] in (int, float):
            self._check_range(name, value)
        return kinds[0](value)

    def _check_range(self, name: str, value: Any) -> None:
        for holds, demand in (
            (math.isfinite(value), "finite"),
            (value >= self.at_least, f"at least {self.at_least}"),
            (value > self.above, f"above {self.above}"),
            (value <= self.at_most, f"at most {self.at_most}"),
        ):
            if not holds:
                raise InputError(f"{name} must be {demand}, not {value}.")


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
            for name, hint in vars(ancestor).get("__annotations__", {}).items()
            if typing.get_origin(hint) is Annotated
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        for name in values.keys() - cls.options().keys():
            close = difflib.get_close_matches(name, cls.options(), n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"{cls.__name__} has no setting {name!r}.{hint}")
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Values that JSON can hold."""

        def plain(value: Any) -> Any:
            if isinstance(value, Schedule):
                return keras.saving.serialize_keras_object(value)
            return list(value) if isinstance(value, tuple) else value

        return {name: plain(getattr(self, name)) for name in self.options()}


class AgentConfig(Config):
    seed: Annotated[
        int, Option("Seeds the weights, the noise and the environments.", 0, at_most=2**63)
    ] = 0
    gamma: Annotated[float, Option("The discount.", 0, at_most=1)] = 0.99
    hidden_units: Annotated[Units, Option("The sizes of each network's hidden layers.", 1)] = (
        64,
        64,
    )
    critic_units: Annotated[
        Units | None, Option("The critic's hidden layers, if not hidden_units.", 1)
    ] = None
    activation: Annotated[
        str,
        Option("The hidden layers' activation.", choices=("tanh", "relu", "elu", "gelu", "silu")),
    ] = "tanh"
    optimizer: Annotated[
        str, Option("Each network's optimizer.", choices=("adam", "rmsprop", "sgd"))
    ] = "adam"
    learning_rate: Annotated[Rate, Option("Each optimizer's step size.", above=0)] = 3e-4
    critic_learning_rate: Annotated[
        Rate | None, Option("The critic's step size, if not learning_rate.", above=0)
    ] = None
    decay_steps: Annotated[
        int | None, Option("Steps over which learning rates fall linearly to 1% of their start.", 1)
    ] = None
    max_gradient_norm: Annotated[
        float | None, Option("Clips the norm of each network's gradient.", above=0)
    ] = None
    normalize_observations: Annotated[
        bool, Option("Standardise observations by their running mean and variance.")
    ] = True
    observation_clip: Annotated[
        float, Option("The bound on standardised observations.", above=0)
    ] = 10.0
    normalize_rewards: Annotated[
        bool, Option("Divide rewards by a running measure of their size, without centring.")
    ] = True
    reward_clip: Annotated[float, Option("The bound on normalised rewards.", above=0)] = 10.0
    reward_scale: Annotated[
        float, Option("Multiplies rewards, after any normalising.", above=0)
    ] = 1.0
