"""Tuned settings for pairs of algorithm and environment, read from presets.toml."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.runs.settings import RunSettings

_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


class Preset(NamedTuple):
    run: dict[str, Any]
    settings: dict[str, Any]


def default_env(algo: str) -> str | None:
    return _TABLE.get(algo, {}).get("env")


def find(algo: str, task: str | None) -> Preset:
    """`task` is an environment's id, or "series". Without a preset, only the steps are given."""
    table = _TABLE.get(algo, {})
    entry = table.get(task) if isinstance(table.get(task), dict) else {}
    values = {"steps": table.get("steps", RunSettings.steps), **entry}
    run = {name: value for name, value in values.items() if name in RunSettings.options()}
    return Preset(run, {name: value for name, value in values.items() if name not in run})
