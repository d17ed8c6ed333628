"""Flags made from the fields of a settings class."""

import json
import re
import sys
from typing import Annotated, Any

from absl import flags

from apps import _program
from tfrl.agent.registry import AGENTS, agent_class
from tfrl.errors import InputError
from tfrl.runs.settings import ExecutionSettings, RunSettings
from tfrl.runtime import json_text
from tfrl.settings import Config, Names, Option, Schedule, Units, alternatives, parse_schedule

_OUTER_COMMA = re.compile(r",(?![^()]*\))")


def _whole_number(text: str) -> int:
    """Also reads 1e6 and 1_000_000."""
    if text.strip().isdigit():
        return int(text)
    if not float(text).is_integer():
        raise ValueError("expected a whole number")
    return int(float(text))


def _number_or_schedule(text: str) -> Any:
    """A schedule is written as a call, or as the JSON that a run folder holds."""
    if text.lstrip().startswith("{"):
        return json_text.parse(text)
    return parse_schedule(text) if "(" in text else float(text)


def _json_or_text(text: str) -> Any:
    try:
        return json_text.parse(text.lower() if text in ("True", "False") else text)
    except json.JSONDecodeError:
        return text


def _mapping(text: str) -> Any:
    if text.lstrip().startswith("{"):
        return json_text.parse(text)
    pairs = [pair.partition("=") for pair in _OUTER_COMMA.split(text) if pair]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("expected name=value,name=value or a JSON object")
    return {name.strip(): _json_or_text(value.strip()) for name, _, value in pairs}


_READERS: dict[Any, Any] = {
    int: _whole_number,
    float: float,
    str: str,
    dict: _mapping,
    Units: lambda text: tuple(_whole_number(part) for part in text.split(",") if part.strip()),
    Names: lambda text: tuple(part.strip() for part in text.split(",") if part.strip()),
}


class _Parser(flags.ArgumentParser, flags.ArgumentSerializer):
    def __init__(self, kind: Any) -> None:
        self._plain, *others = alternatives(kind)
        self._takes_none = type(None) in others and self._plain is not str
        self._takes_schedule = Schedule in others

    def parse(self, argument: Any) -> Any:
        if not isinstance(argument, str):
            return argument
        if self._takes_none and argument.lower() == "none":
            return None
        return (_number_or_schedule if self._takes_schedule else _READERS[self._plain])(argument)

    def serialize(self, value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def define(*groups: type[Config]) -> None:
    """A flag for each field, listed by the running command's --help. Groups may share a field."""
    owners = {name: group for group in groups for name in group.options()}
    for name, group in owners.items():
        (kind, option), default = group.options()[name], getattr(group, name)
        doc = option.doc + (f" One of: {', '.join(option.choices)}." if option.choices else "")
        doc += " It takes a schedule." * (name in group.adjustable())
        if kind is bool:
            flags.DEFINE_boolean(name, default, doc, module_name=sys.argv[0])
        else:
            parser = _Parser(kind)
            flags.DEFINE(parser, name, default, doc, serializer=parser, module_name=sys.argv[0])


def given(*groups: type[Config]) -> dict[str, Any]:
    """The fields that the command line set."""
    names = (name for group in groups for name in group.options())
    return {name: flags.FLAGS[name].value for name in names if flags.FLAGS[name].present}


class _Training(Config):
    algo: Annotated[str | None, Option(f"One of: {', '.join(AGENTS)}; or module:Class.")] = None
    resume: Annotated[str | None, Option("The folder of a run or a sweep to go on with.")] = None
    trust: Annotated[bool, Option("Let --resume or --init_from name code to run.")] = False


def define_for_training(*more: type[Config]) -> None:
    """The flags of a run. Those of its algorithm depend on --algo, so that is read ahead."""
    define(_Training, RunSettings, ExecutionSettings, *more)
    early = flags.FlagValues()
    algo = flags.DEFINE_string("algo", None, "The algorithm.", flag_values=early)
    try:
        others = early(sys.argv, known_only=True)
        if algo.value is not None:
            define(agent_class(algo.value).config_class)
        _refuse_settings_of_others(algo.value, others)
    except (flags.Error, InputError) as error:
        _program.fail(error, status=2)


def _refuse_settings_of_others(algo: str | None, arguments: list[str]) -> None:
    for name in (word[2:].partition("=")[0] for word in arguments if word.startswith("--")):
        owners = [other for other, kind in AGENTS.items() if name in kind.config_class.options()]
        if not owners or name in flags.FLAGS:
            continue
        if algo is None:
            raise InputError(
                f"--{name} is an agent's setting, so it needs --algo. --resume keeps a run's "
                "settings. To change one, start a new run with --init_from=RUN_DIR/final.keras."
            )
        raise InputError(f"--{name} is no setting of {algo}. It is for: {', '.join(owners)}.")


def given_for_training() -> dict[str, Any]:
    """The algorithm and the settings of a run that the command line set."""
    chosen = given(RunSettings, ExecutionSettings)
    if algo := flags.FLAGS.algo:
        return {"algo": algo} | chosen | given(agent_class(algo).config_class)
    if not flags.FLAGS.resume:
        raise InputError(f"--algo is needed. Choose one of: {', '.join(AGENTS)}.")
    return chosen
