"""Telling whether two columns' names are the same, within a log or from one log to the next."""

import re
from collections.abc import Mapping, Sequence

from tfrl.errors import InputError, argument

Names = Mapping[str, Sequence[str]]


def normalize(name: str) -> str:
    """A name without its letter case, spaces and punctuation. s' is s_prime."""
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\w)'(?![^\W\d_])", "prime", name.casefold()))


def worth_keeping(columns: Names | None) -> dict[str, list[str]]:
    """The names that an agent must remember. Numbered columns are read in order anyway."""
    return {
        role: list(names)
        for role, names in (columns or {}).items()
        if role in ("observations", "actions")
        and len({re.sub(r"\d+", "", normalize(name)) for name in names}) > 1
    }


def in_order_of(known: Sequence[str], names: Sequence[str]) -> tuple[str, ...] | None:
    """`names` in the order of `known`, if they are the same names."""
    spellings, keys = {normalize(name): name for name in names}, list(map(normalize, known))
    same = len(spellings) == len(names) and sorted(spellings) == sorted(keys)
    return tuple(spellings[key] for key in keys) if same else None


def require_same_places(known: Names, columns: Names | None) -> None:
    """Refuse a log that has one of an agent's columns in another place. New names are taken."""
    for role, before in known.items():
        names, keys = (columns or {}).get(role, ()), list(map(normalize, before))
        pairs = zip(keys, map(normalize, names), strict=False)
        if any(key != found and found in keys for key, found in pairs):
            wanted = "+".join(before)
            raise InputError(
                f"The agent learned its {role} from the columns {wanted}, but this log gives "
                f"{'+'.join(names)}. List them in the agent's order, as in "
                f"{argument('columns', f'{role}={wanted}')}."
            )
