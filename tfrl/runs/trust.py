"""Which of the flags that a model, a run or a sweep records may be used on its word alone."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tfrl.envs import trust, wrappers
from tfrl.envs.config import EnvConfig
from tfrl.envs.players.seats import NAMED_OPPONENTS, UNNAMED
from tfrl.errors import InputError

# The flags that can lead to code, which a user may repeat in place of giving `trust`.
CODE_FLAGS = ("algo", "env", "env_kwargs", "wrappers", "training_wrappers", "opponent")


def untrusted_parts(recorded: Mapping[str, Any]) -> dict[str, list[str]]:
    """By flag, what would be imported, called or contacted."""
    # Whether an argument is harmless depends on whose environment takes it.
    kind = "envpool" if recorded.get("vectorization") == "envpool" else "sync"
    env = EnvConfig(recorded.get("env"), recorded.get("env_kwargs") or {}, vectorization=kind)
    opponent = recorded.get("opponent")
    found = {
        "algo": [recorded["algo"]] if ":" in recorded.get("algo", "") else [],
        "env": [env.env] if env.env and not trust.is_stock(env) else [],
        "env_kwargs": trust.private_arguments(env),
        "opponent": [opponent] if opponent not in (None, UNNAMED, *NAMED_OPPONENTS) else [],
        "address": [recorded["address"]] if recorded.get("address") else [],
        "wrappers": trust.foreign_wrappers(_value(recorded, "wrappers")),
        "training_wrappers": trust.foreign_wrappers(_value(recorded, "training_wrappers")),
    }
    return {flag: names for flag, names in found.items() if names}


def require_trusted(source: object, recorded: Mapping[str, Any], given: Collection[str]) -> None:
    """The flags in `given` are the user's own word, and so need no trust."""
    parts = untrusted_parts(recorded)
    listed = [f"{', '.join(map(repr, parts[k]))} in `{k}`" for k in parts if k not in given]
    if listed:
        raise InputError(
            f"{source} names {' and '.join(listed)}, and a file alone may not choose what code "
            "runs. Give the same again, or give `trust=True` if you trust the file."
        )


def require_agreement(folder: Path, recorded: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for flag in CODE_FLAGS:
        if flag in given and _value(given, flag) != _value(recorded, flag):
            raise InputError(
                f"{folder} was started with another `{flag}`, which a resume cannot change. "
                "To go on in another task, start a new run with `init_from`."
            )


def _value(flags: Mapping[str, Any], name: str) -> Any:
    value = flags.get(name) or None
    return wrappers.as_tuple(name, value) if name.endswith("wrappers") else value
