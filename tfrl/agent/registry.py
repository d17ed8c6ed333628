"""Every agent, by its name on the command line."""

import importlib
import inspect
import re
from collections.abc import Callable
from typing import TypeVar

import keras

from tfrl.agent.agent import Agent
from tfrl.errors import InputError

_Kind = TypeVar("_Kind", bound=type[Agent])

AGENTS: dict[str, type[Agent]] = {}


def register(name: str) -> Callable[[_Kind], _Kind]:
    """A decorator that names an algorithm for the commands, and lets Keras load its files."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        raise InputError(f'Expected a plain name, as in @tfrl.register("awr"), got {name!r}.')

    def add(kind: _Kind) -> _Kind:
        _make_loadable(kind)
        # A notebook may run a definition again.
        if name in AGENTS and _place(AGENTS[name]) != _place(kind):
            raise InputError(f"The name {name!r} is taken, by {_place(AGENTS[name])}.")
        AGENTS[name], kind.registered_name = kind, name
        summary = inspect.cleandoc(kind.__doc__ or "")
        kind.__doc__ = (
            f"{summary}\n\nSettings, with their defaults:\n{kind.config_class.describe()}"
        )
        return kind

    return add


def agent_class(algo: str) -> type[Agent]:
    """`algo` is a registered name, or module:Class."""
    if algo in AGENTS:
        return AGENTS[algo]
    module, _, name = algo.partition(":")
    if not module or not name:
        raise InputError(
            f"Unknown algorithm {algo!r}. Choose one of: {', '.join(AGENTS)}; or module:Class."
        )
    try:
        kind = getattr(importlib.import_module(module), name)
    except (AttributeError, ImportError, TypeError) as error:
        raise InputError(f"Cannot import the algorithm {algo}: {error}") from error
    _make_loadable(kind)
    return kind


def _place(kind: type) -> str:
    return f"{kind.__module__}:{kind.__name__}"


def _make_loadable(kind: object) -> None:
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise InputError(f"An algorithm is a subclass of tfrl.Agent, which {kind!r} is not.")
    if ">" not in keras.saving.get_registered_name(kind):
        package = "tfrl" if kind.__module__.startswith("tfrl.") else kind.__module__
        keras.saving.register_keras_serializable(package)(kind)
