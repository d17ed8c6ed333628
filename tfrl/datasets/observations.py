"""From a log's columns to observations in a space: one that is given, or one made for them."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import RowError, abbreviate
from tfrl.datasets.names import normalize
from tfrl.datasets.role_values import Column
from tfrl.datasets.space_inference import unflatten_columns
from tfrl.errors import InputError
from tfrl.spaces.labels import LabelledDiscrete, labels_by_part
from tfrl.spaces.leaves import Nested, flat_size, leaves

NUMBERS = "numbers"  # The key of the numeric columns, where there is text beside them.


def infer_space(
    current: Sequence[Column], following: Sequence[Column]
) -> tuple[spaces.Space, list[int]]:
    """One float32 vector, unless there is text or a grid; and the columns in the space's order."""
    has_grid = any(column.values.ndim > 2 for column in current)
    apart = [i for i, column in enumerate(current) if has_grid or column.labels]
    joined = [i for i in range(len(current)) if i not in apart]
    parts: list[tuple[str, spaces.Space]] = []
    if joined:
        width = sum(current[i].width for i in joined)
        parts.append((NUMBERS, spaces.Box(-np.inf, np.inf, (width,), np.float32)))
    for i in apart:
        key = current[i].name.replace("/", ".").split(".", 1)[-1]
        parts.append((key, _leaf_for(current[i], following[i : i + 1])))
    return parts[0][1] if len(parts) == 1 else spaces.Dict(parts), joined + apart


def sorted_labels(labels: Sequence[str]) -> list[str]:
    """In alphabetical order, so that the rows' order does not matter. Case does not count."""
    spellings = {label.casefold(): label for label in sorted(labels)}
    return [spellings[key] for key in sorted(spellings)]


def order_by_keys(
    columns: Sequence[Column], space: spaces.Space, source: str
) -> tuple[list[int], list[str]]:
    """The columns in the order of a Dict's keys, by their names; and a note if names don't tell."""
    listed = list(range(len(columns)))
    sizes = {".".join(map(str, path)): flat_size(leaf) for path, leaf in leaves(space).items()}
    fits = sum(column.width for column in columns) == flat_size(space)
    if not isinstance(space, spaces.Dict) or len(sizes) == 1 or not fits:
        return listed, []
    keys = list(sizes)
    named = _keys_named(columns, keys)
    slots = [key for key in keys for _ in range(sizes[key])]
    starts = itertools.accumulate((column.width for column in columns), initial=0)
    in_turn = [slots[start] for start, _ in zip(starts, columns, strict=False)]

    spare = [key for key in keys if key not in named]
    chosen = [key or (spare[0] if len(spare) == 1 else "") for key in named]
    widths = {key: sum(columns[i].width for i in listed if chosen[i] == key) for key in keys}
    if widths == sizes:
        return sorted(listed, key=lambda i: keys.index(chosen[i])), []
    if all(key in ("", turn) for key, turn in zip(named, in_turn, strict=True)):
        return listed, [f"the columns of observations fill the keys {abbreviate(keys)}, in turn"]
    wanted = abbreviate([f"{key} ({size})" for key, size in sizes.items()])
    raise InputError(
        f"the columns {abbreviate([column.name for column in columns], '+')} do not match the "
        f"keys that {source} gives, {wanted}; list them in that order, as in "
        '`columns="observations=NAME+NAME"`, or name each after its key'
    )


def fill_space(
    space: spaces.Space, role: str, columns: Sequence[Column], needed: np.ndarray, source: str
) -> Nested:
    """A batch in `space`, from columns in its order. Only the `needed` rows must hold values."""
    arrays = [column.values for column in columns]
    if any(column.labels for column in columns):
        labels = [
            part for leaf in leaves(space).values()
            for part in labels_by_part(leaf) or [[]] * flat_size(leaf)
        ]  # fmt: skip
        starts = itertools.accumulate((column.width for column in columns), initial=0)
        for i, (column, start) in enumerate(zip(columns, starts, strict=False)):
            if column.labels and start < len(labels):
                if not labels[start]:
                    problem = f"{column.labels[0]!r} is text, where {source} gives numbers"
                    raise RowError(column.name, 0, problem)
                arrays[i] = column.in_terms_of(labels[start], source, needed)
    return unflatten_columns(space, role, arrays, source)


def _leaf_for(column: Column, following: Sequence[Column]) -> spaces.Space:
    values = column.values
    if column.labels:
        if not all(each.labels for each in following):
            raise RowError(following[0].name, 0, f"it holds numbers, but {column.name!r} text")
        labels = [label for each in (column, *following) for label in each.labels]
        return LabelledDiscrete(sorted_labels(labels))
    if values.dtype == np.uint8 and values.ndim > 2:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, values.shape[1:] or (1,), np.float32)


def _keys_named(columns: Sequence[Column], keys: Sequence[str]) -> list[str]:
    """The key that each column is named after, as stock, stock_2 or obs.stock are, or else ""."""

    def words_before(name: str, key: str) -> int | None:
        words = re.findall(r"[^\W_]+", name)
        for count in range(len(words)):
            rest = normalize("".join(words[count:]))
            if normalize(key) in (rest, rest.rstrip("0123456789")):
                return count
        return None

    found = [
        {key: count for key in keys if (count := words_before(column.name, key)) is not None}
        for column in columns
    ]
    # Beside a column named stock, max_stock is something else.
    closest = {key: min((each[key] for each in found if key in each), default=0) for key in keys}
    return [
        max((key for key in each if each[key] == closest[key]), key=len, default="")
        for each in found
    ]
