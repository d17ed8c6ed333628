"""Telling whether two columns' names are the same, within a log or from one log to the next."""

import re
from collections.abc import Sequence

_ROLE_WORD = re.compile(r"^(observations?|obs|states?|actions?|act|[osa])(?=$|[\W_\d])", re.I)


def normalize(name: str) -> str:
    """A name without its letter case, spaces and punctuation. s' is s_prime."""
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\w)'(?![^\W\d_])", "prime", name.casefold()))


def meaning(name: str) -> str:
    """A name without any word for its role, which says nothing of what `obs.flow` holds."""
    return normalize(_ROLE_WORD.sub("", name.strip()))


def places_of(known: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """Where each of `known` is among `names`, if they name the same things."""
    # Whole names go first, since `obs.valve` and `act.valve` have one meaning.
    for key in (normalize, meaning):
        wanted, places = list(map(key, known)), {key(name): i for i, name in enumerate(names)}
        if len(places) == len(names) and sorted(places) == sorted(wanted):
            return [places[each] for each in wanted]
    return None
