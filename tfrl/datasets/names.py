"""Telling whether two columns' names are the same, within a log or from one log to the next."""

import re
from collections.abc import Mapping, Sequence

Names = Mapping[str, Sequence[str]]


def normalize(name: str) -> str:
    """A name without its letter case, spaces and punctuation. s' is s_prime."""
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\w)'(?![^\W\d_])", "prime", name.casefold()))


def in_order_of(known: Sequence[str], names: Sequence[str]) -> tuple[str, ...] | None:
    """`names` in the order of `known`, if they are the same names."""
    spellings, keys = {normalize(name): name for name in names}, list(map(normalize, known))
    same = len(spellings) == len(names) and sorted(spellings) == sorted(keys)
    return tuple(spellings[key] for key in keys) if same else None
