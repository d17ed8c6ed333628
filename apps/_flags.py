"""Flags made from the fields of a settings class."""

import json
import sys
from typing import Any

from absl import flags

from apps import _program
from tfrl.agent.registry import agent_class
from tfrl.errors import InputError
from tfrl.runtime import json_text
from tfrl.settings import Config, Units, alternatives


def _whole_number(text: str) -> int:
    """Also reads 1e6 and 1_000_000."""
    if text.strip().isdigit():
        return int(text)
    if not float(text).is_integer():
        raise ValueError("expected a whole number")
    return int(float(text))


def _json_or_text(text: str) -> Any:
    try:
        return json_text.parse(text.lower() if text in ("True", "False") else text)
    except json.JSONDecodeError:
        return text


def _mapping(text: str) -> Any:
    if text.lstrip().startswith("{"):
        return json_text.parse(text)
    pairs = [pair.partition("=") for pair in text.split(",") if pair]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("expected name=value,name=value or a JSON object")
    return {name.strip(): _json_or_text(value.strip()) for name, _, value in pairs}


_READERS: dict[Any, Any] = {
    int: _whole_number,
    float: float,
    str: str,
    dict: _mapping,
    Units: lambda text: tuple(_whole_number(part) for part in text.split(",") if part.strip()),
}
_LEFT_OUT: set[tuple[type[Config], str]] = set()


class _Parser(flags.ArgumentParser):
    def __init__(self, kind: Any) -> None:
        self._plain, *others = alternatives(kind)
        self._takes_none = type(None) in others and self._plain is not str

    def parse(self, argument: Any) -> Any:
        if not isinstance(argument, str):
            return argument
        if self._takes_none and argument.lower() == "none":
            return None
        return _READERS[self._plain](argument)


class _Serializer(flags.ArgumentSerializer):
    def serialize(self, value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def define(settings: type[Config]) -> None:
    """A flag for each field, listed by the running command's --help."""
    for name, (kind, option) in settings.options().items():
        if name == "address" and name in flags.FLAGS:
            # A sweep has its own, and its trials' environments join the cluster that they run on.
            _LEFT_OUT.add((settings, name))
            continue
        default = getattr(settings, name)
        doc = option.doc + (f" One of: {', '.join(option.choices)}." if option.choices else "")
        if kind is bool:
            flags.DEFINE_boolean(name, default, doc, module_name=sys.argv[0])
        else:
            parser = _Parser(kind)
            flags.DEFINE(
                parser, name, default, doc, serializer=_Serializer(), module_name=sys.argv[0]
            )


def given(settings: type[Config]) -> dict[str, Any]:
    """The fields that the command line set."""
    names = (name for name in settings.options() if (settings, name) not in _LEFT_OUT)
    return {name: flags.FLAGS[name].value for name in names if flags.FLAGS[name].present}


def define_for_algo(argv: list[str]) -> None:
    """Define the flags of the algorithm that --algo names, which has to be read ahead for that."""
    early = flags.FlagValues()
    algo = flags.DEFINE_string("algo", None, "The algorithm.", flag_values=early)
    try:
        early(argv, known_only=True)
        if algo.value is not None:
            define(agent_class(algo.value).config_class)
    except (flags.Error, InputError) as error:
        _program.fail(error, status=2)
