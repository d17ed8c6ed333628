"""Writing settings as the flags of a command."""

import json
import shlex
from collections.abc import Mapping
from typing import Any


def command_line(program: str, flags: Mapping[str, Any]) -> str:
    """A line that is safe to paste into a shell."""
    words = (
        f"--{name}" if value is True else f"--{name}={shlex.quote(flag_text(value))}"
        for name, value in flags.items()
    )
    return " ".join([f"python -m apps.{program}", *words])


def flag_text(value: Any) -> str:
    """A setting's value as a flag reads it."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value)
