"""Tuned settings for pairs of algorithm and environment, read from presets.toml."""

import tomllib
from importlib import resources
from typing import Any

_FILE = resources.files("tfrl") / "algorithms" / "presets.toml"
_TABLE = tomllib.loads(_FILE.read_text(encoding="utf-8"))


def default_env(algo: str) -> str | None:
    return _TABLE.get(algo, {}).get("env")


def tasks(algo: str) -> list[str]:
    return [task for task, entry in _TABLE.get(algo, {}).items() if isinstance(entry, dict)]


def find(algo: str, task: str | None) -> dict[str, Any]:
    """The agent's settings and the run's. `task` is an environment's id, or "series"."""
    table = _TABLE.get(algo, {})
    steps = {"steps": table["steps"]} if "steps" in table else {}
    return steps | (table[task] if task in tasks(algo) else {})
