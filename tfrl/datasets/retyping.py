"""A log whose columns were read as other types than an agent learned them in, in the agent's.

Types are guessed from what a file holds, so zip codes are numbers on a day with no leading zero.
"""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.names import normalize
from tfrl.errors import InputError, argument
from tfrl.spaces.labels import MISSING, LabelledDiscrete, label_of
from tfrl.spaces.leaves import Nested, assemble, input_name, leaves, pick, shape_of, with_leaf
from tfrl.spaces.readings import Readings
from tfrl.spaces.records import Field, fields_of
from tfrl.spaces.spaces import Spaces

_NUMBERS_OF = {MISSING: "nan", "na": "nan", "none": "nan", "no": "0", "yes": "1"}
_EXACT_IN_FLOAT32, _MOST_NEW_ACTIONS = 2**24, 100


def retyped(dataset: Dataset, spaces: Spaces) -> Dataset:
    """`dataset` itself, unless it has the agent's columns and some are of another kind or key."""
    for role, batches in (
        ("observation", ("observations", "next_observations")),
        ("action", ("actions",)),
    ):
        space, known = getattr(spaces, role), spaces.columns.get(f"{role}s", ())
        logged, columns = getattr(dataset, f"{role}_space"), dataset.columns or {}
        ours = fields_of(space, known, role)
        theirs = {
            normalize(f.column): f for f in fields_of(logged, columns.get(f"{role}s", ()), role)
        }
        if not ours or theirs.keys() != {normalize(field.column) for field in ours}:
            continue
        pairs = [(field, theirs[normalize(field.column)]) for field in ours]
        if all(_are_alike(mine, other) for mine, other in pairs):
            continue
        named = [_by_leaf(getattr(dataset, name), logged, role) for name in batches]
        space, arrays = _in_kinds_of(space, role, pairs, named)
        changes: dict[str, Any] = {
            f"{role}_space": space,
            **dict(zip(batches, arrays, strict=True)),
        }
        dataset = dataclasses.replace(dataset, **changes, columns={**columns, f"{role}s": known})
    return dataset


def _are_alike(mine: Field, other: Field) -> bool:
    return mine.leaf == other.leaf and isinstance(mine.space, Box) == isinstance(other.space, Box)


def _by_leaf(batch: Nested, space: Space, role: str) -> dict[str, np.ndarray]:
    return {input_name(path, role): pick(batch, path) for path in leaves(space)}


def _in_kinds_of(
    space: Space, role: str, pairs: list[tuple[Field, Field]], batches: list[dict[str, np.ndarray]]
) -> tuple[Space, list[Nested]]:
    """Each leaf is of the agent's kind, with the log's own labels and gaps."""
    arrays = []
    for path, leaf in leaves(space).items():
        own = sorted(
            (p for p in pairs if p[0].leaf == input_name(path, role)), key=lambda p: p[0].place
        )
        columns = [
            np.concatenate(
                [each[f.leaf].reshape(len(each[f.leaf]), -1)[:, f.place] for each in batches]
            )
            for _, f in own
        ]
        if isinstance(leaf, LabelledDiscrete):
            labels, values = _as_labels(own[0][1], columns[0], role)
            leaf = LabelledDiscrete(labels, leaf.numeric)
        else:
            numbers = [_as_numbers(f, column) for (_, f), column in zip(own, columns, strict=True)]
            values = np.column_stack(numbers).reshape(-1, *shape_of(leaf))
            if isinstance(leaf, Readings):
                gaps = np.flatnonzero(np.isnan(values).any(axis=0)).tolist()
                leaf = Readings(leaf.shape[0], str(leaf.dtype), gaps, leaf.answers)
        space = with_leaf(space, path, leaf)
        arrays.append(np.split(values, len(batches)))
    return space, [assemble(space, parts) for parts in zip(*arrays, strict=True)]


def _as_labels(field: Field, values: np.ndarray, role: str) -> tuple[list[str], np.ndarray]:
    if field.labels:
        return field.labels, values
    numbers, codes = np.unique(values, return_inverse=True)
    is_rounded = values.dtype == np.float32 and (np.abs(numbers) > _EXACT_IN_FLOAT32).any()
    if is_rounded or (role == "action" and len(numbers) > _MOST_NEW_ACTIONS):
        raise InputError(
            f"The agent learned {field.column!r} as labels, and this log has it as a quantity. "
            f"Load it with {argument('categories', field.column)}."
        )
    words = {"0": "no", "1": "yes"} if field.is_answer else {}
    labels = [MISSING if np.isnan(each) else label_of(float(str(each))) for each in numbers]
    return [words.get(label, label) for label in labels], codes


def _as_numbers(field: Field, values: np.ndarray) -> np.ndarray:
    if not field.labels:
        return values.astype(np.float64)
    try:
        return np.array([float(_NUMBERS_OF.get(k.casefold(), k)) for k in field.labels])[values]
    except ValueError as error:
        raise InputError(
            f"The agent learned {field.column!r} as a number, and this log has text there: {error}."
        ) from error
