"""Which of a log's columns holds each number of an agent's observations and actions."""

from collections.abc import Sequence
from typing import NamedTuple

from gymnasium import Space

from tfrl.spaces.labels import labels_by_part, numeric_by_part
from tfrl.spaces.leaves import LeafSpace, flat_size, input_name, leaves
from tfrl.spaces.readings import Readings
from tfrl.spaces.spaces import Spaces


class Field(NamedTuple):
    """A column, and the place that it has in the leaf of this name."""

    column: str
    leaf: str
    space: LeafSpace
    place: int

    @property
    def labels(self) -> list[str]:
        return parts[self.place] if (parts := labels_by_part(self.space)) else []

    @property
    def is_answer(self) -> bool:
        return isinstance(self.space, Readings) and self.place in self.space.answers

    @property
    def is_text(self) -> bool:
        is_label = bool(self.labels) and not numeric_by_part(self.space)[self.place]
        return is_label or self.is_answer


class Layout(NamedTuple):
    observations: list[Field]
    actions: list[Field]


def layout_of(spaces: Spaces) -> Layout | None:
    """Of what the policy reads and answers. None unless each number came from a named column."""
    seen = fields_of(spaces.observation, spaces.columns.get("observations", ()), "observation")
    taken = fields_of(spaces.action, spaces.columns.get("actions", ()), "action")
    read = [field for field in seen if field.leaf in spaces.acting.leaves]
    return Layout(read, taken) if read and taken else None


def fields_of(space: Space, columns: Sequence[str], role: str) -> list[Field]:
    """A column fills the key that it is named after, and the others fill the one leaf left."""
    unfilled, fields, others = leaves(space, role=role), [], []
    for column in columns:
        paths = [(name,) for name in (column, short_name(column)) if (name,) in unfilled]
        if paths and flat_size(unfilled[paths[0]]) == 1:
            fields.append(Field(column, input_name(paths[0], role), unfilled.pop(paths[0]), 0))
        else:
            others.append(column)
    if len(unfilled) > 1 or sum(map(flat_size, unfilled.values())) != len(others):
        return []
    for path, leaf in unfilled.items():
        fields += [Field(each, input_name(path, role), leaf, at) for at, each in enumerate(others)]
    return sorted(fields, key=lambda field: list(columns).index(field.column))


def short_name(column: str) -> str:
    """Its key in a Dict that is made for it: stock, for stock or obs.stock."""
    return column.replace("/", ".").split(".", 1)[-1]
