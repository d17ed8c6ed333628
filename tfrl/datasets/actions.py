"""A log's actions, with the masks and probabilities that came with them."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from tfrl.datasets import space_inference
from tfrl.datasets.dataset import RowError, abbreviate, choice_places, count_choices
from tfrl.datasets.names import normalize
from tfrl.datasets.observations import sorted_labels
from tfrl.datasets.role_values import Column, RoleValues
from tfrl.datasets.space_inference import LoadOptions
from tfrl.errors import InputError, argument
from tfrl.spaces.labels import LabelledDiscrete, LabelledMultiDiscrete, labels_by_part

_GIVE_LABELS = 'list the labels in the order of their numbers, as in `action_labels="left,right"`'


@dataclasses.dataclass(frozen=True)
class Actions:
    """`values` has a row for each of the table's. A final observation's row holds a filler."""

    space: spaces.Space
    values: np.ndarray
    notes: list[str]
    numbered_here: bool  # Whether labels got their numbers from the alphabet alone.


def read_actions(
    values: RoleValues, options: LoadOptions, stored: spaces.Space | None, discrete: bool | None
) -> Actions:
    """`stored` and `discrete` are what the file itself says of its actions."""
    columns, steps = values.columns["actions"], ~values.final
    if not steps.any():
        raise RowError(columns[0].name, 0, "the value is missing")
    known = options.action_space or stored
    numbered_here = known is None and any(column.labels for column in columns)
    if any(column.labels for column in columns):
        stored = _labelled_space(columns, steps, options, known)
        logged = np.column_stack(
            [
                column.in_terms_of(labels, options.source, steps)[steps]
                for column, labels in zip(columns, labels_by_part(stored), strict=True)
            ]
        )
    else:
        logged = values["actions"][steps]
        if not steps.all() and (logged % 1 == 0).all() and np.abs(logged).max() < 2**53:
            logged = logged.astype(np.int64)  # Gaps alone turn a column of integers into floats.
        if "action_mask" in values and stored is None and (logged % 1 == 0).all():
            discrete = True
            if logged.shape[1] == 1:  # The mask also counts the actions that were never taken.
                stored = spaces.Discrete(sum(each.width for each in values.columns["action_mask"]))
    stated = {True: "discrete", False: "continuous", None: None}[discrete]
    space, actions, notes = space_inference.fit_actions(logged, options, stored, stated)
    return Actions(space, actions[np.maximum(np.cumsum(steps) - 1, 0)], notes, numbered_here)


def read_mask(values: RoleValues, role: str, actions: Actions) -> np.ndarray:
    """[rows, choices] bool. A final observation's row allows whatever it leaves empty."""
    name = values.name(role)
    if isinstance(actions.space, spaces.Box):
        raise InputError(
            f"{name} is a mask, but the actions are continuous; leave it out by "
            + argument("columns", f"{role}=")
        )
    return _by_choice(values, role, actions) != 0


def read_probabilities(values: RoleValues, role: str, actions: Actions) -> np.ndarray:
    """[rows]: the probability of each row's action, from its own or from those of all choices."""
    chances = values[role].reshape(len(values.final), -1).astype(np.float64)
    is_box = isinstance(actions.space, spaces.Box)
    if role == "action_log_probability":
        chances = np.exp(np.minimum(chances, 700))
    elif chances.shape[1] > 1:
        if is_box:
            raise RowError(values.name(role), 0, "a continuous action has one density, not several")
        chances = _by_choice(values, role, actions).astype(np.float64)
        counts = count_choices(actions.space)
        totals = np.add.reduceat(chances, np.cumsum(counts) - counts, axis=1)
        if (wrong := (np.abs(totals - 1) > 0.05).any(axis=1) & ~values.final).any():
            problem = "the probabilities of all the choices do not add up to 1"
            raise RowError(values.name(role), int(wrong.argmax()), problem)
        chances = np.take_along_axis(chances, choice_places(actions.space, actions.values), axis=1)
    chances = chances.prod(axis=1)
    largest = np.finfo(np.float64).max if is_box else 1 + 1e-5
    if (wrong := ~((chances > 0) & (chances <= largest)) & ~values.final).any():
        problem = f"{chances[wrong][0]:g} cannot be the probability of an action that was taken"
        raise RowError(values.name(role), int(wrong.argmax()), problem)
    return chances


def _labelled_space(
    columns: Sequence[Column], steps: np.ndarray, options: LoadOptions, known: spaces.Space | None
) -> spaces.Space:
    if not all(column.labels for column in columns):
        names = abbreviate([column.name for column in columns], "+")
        raise InputError(f"the actions, {names}, mix text and numbers; make them all one or other")
    if options.action_type == "continuous" or options.action_range is not None:
        raise InputError("the actions are text; leave out `action_type` and `action_range`")
    if known is None:
        labels = [sorted_labels(column.used_labels(steps)) for column in columns]
        return LabelledDiscrete(labels[0]) if len(labels) == 1 else LabelledMultiDiscrete(labels)
    if len(labels_by_part(known)) != len(columns):
        raise InputError(
            f"the actions are text, such as {columns[0].labels[0]!r}, but {options.source} gives "
            f"{known}; {_GIVE_LABELS}"
        )
    return known


def _by_choice(values: RoleValues, role: str, actions: Actions) -> np.ndarray:
    """A role's values with a column for each choice, in the order of the choices' numbers."""
    array, width = values[role], count_choices(actions.space).sum()
    labels = [normalize(label) for part in labels_by_part(actions.space) for label in part]
    # A column such as can_go_left belongs to the longest label that ends its name.
    endings = [
        max(filter(normalize(column.name).endswith, labels), key=len, default="")
        for column in values.columns[role]
    ]
    if labels and sorted(endings) == sorted(set(labels)) and array.shape[1] == width:
        return array[:, [endings.index(label) for label in labels]]
    if actions.numbered_here:
        raise InputError(
            f"nothing says which action each of {values.name(role)} is for; {_GIVE_LABELS}"
        )
    if array.shape[1] != width:
        problem = f"{array.shape[1]} values, but {actions.space} has {width} choices"
        raise RowError(values.name(role), 0, problem)
    return array
