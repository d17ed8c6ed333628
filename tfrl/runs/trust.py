"""What a run or a sweep folder may ask for on its own, when it is resumed.

`recorded` and `named` hold flags: those that the folder records, and those that the user has given.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.envs import trust, wrappers
from tfrl.envs.config import EnvConfig
from tfrl.errors import InputError

# The flags that can lead to code, which a user may repeat in place of giving `trust`.
NAMING = ("algo", "env", "env_kwargs", "wrappers", "training_wrappers")


def untrusted_parts(recorded: Mapping[str, Any], named: Mapping[str, Any]) -> dict[str, str]:
    """By flag, what would be imported, called or contacted on the folder's word alone."""
    # Whether an argument is harmless depends on whose environment takes it.
    kind = "envpool" if recorded.get("vectorization") == "envpool" else "sync"
    env = EnvConfig(recorded.get("env"), recorded.get("env_kwargs") or {}, vectorization=kind)
    found = {
        "algo": [recorded["algo"]] if ":" in recorded["algo"] else [],
        "env": [env.env] if env.env and not trust.is_stock(env) else [],
        "env_kwargs": trust.private_arguments(env),
        "address": [recorded["address"]] if recorded.get("address") else [],
    }
    for flag in ("wrappers", "training_wrappers"):
        foreign = (each for each in _value(recorded, flag) if not trust.is_harmless(each))
        found[flag] = [each.partition("(")[0] for each in foreign]
    return {
        flag: ", ".join(map(repr, names))
        for flag, names in found.items()
        if names and _value(named, flag) != _value(recorded, flag)
    }


def require_trusted(folder: Path, recorded: Mapping[str, Any], named: Mapping[str, Any]) -> None:
    if parts := untrusted_parts(recorded, named):
        listed = " and ".join(f"{names} in `{flag}`" for flag, names in parts.items())
        raise InputError(
            f"{folder} names {listed}, and a folder alone may not choose what code runs. "
            "Give the same again, or give `trust=True` if you trust the folder."
        )


def require_agreement(folder: Path, recorded: Mapping[str, Any], named: Mapping[str, Any]) -> None:
    for flag in NAMING:
        if flag in named and _value(named, flag) != _value(recorded, flag):
            raise InputError(
                f"{folder} was started with another `{flag}`, which a resume cannot change. "
                "To go on in another task, start a new run with `init_from`."
            )


def _value(flags: Mapping[str, Any], name: str) -> Any:
    value = flags.get(name) or None
    return wrappers.as_tuple(name, value) if name.endswith("wrappers") else value
