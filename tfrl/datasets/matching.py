"""Putting logged steps in an agent's own terms, by name, or saying why that cannot be done."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from tfrl.datasets.dataset import Dataset, abbreviate, outside
from tfrl.datasets.names import meaning, places_of
from tfrl.datasets.retyping import retyped
from tfrl.errors import InputError, argument
from tfrl.spaces.comparison import same_units
from tfrl.spaces.labels import LabelledDiscrete, key_of, labels_by_part, numbered
from tfrl.spaces.leaves import (
    MASK,
    LeafSpace,
    Nested,
    assemble,
    bounds,
    choices_of,
    input_name,
    is_image,
    leaves,
    pick,
    written,
)
from tfrl.spaces.masks import choice_leaves, choice_places, mask_spans
from tfrl.spaces.spaces import Spaces

# A second log of one plant passes the first one's range a little. This is the mean excess that
# may be clipped away, as a share of the narrower range.
_MOST_EXCESS = 0.05
LACKS_MASKS = (
    "The agent obeys action masks, which this log does not hold. If it has them, name them "
    'as in `columns="action_mask=NAME"`.'
)


def spaces_of(dataset: Dataset) -> Spaces:
    names = dataset.columns or {}
    columns = {role: list(names[role]) for role in ("observations", "actions") if role in names}
    masked = dataset.action_masks is not None
    spaces = Spaces(dataset.observation_space, dataset.action_space, masked, columns)
    return with_observed_mask(spaces, vars(dataset))


def with_observed_mask(spaces: Spaces, logged: Mapping[str, Nested]) -> Spaces:
    """`spaces`, obeying a mask in the observation if the log did and has no other."""
    if not spaces.mask_leaves:
        return spaces
    obeying = dataclasses.replace(spaces, masked=False).obeying_observed_mask()
    masks = obeying.with_mask(spaces.flatten(logged["observations"]), np)[MASK]
    if spaces.masked:
        return obeying if np.array_equal(masks, logged["action_masks"]) else spaces
    taken = choice_places(spaces.action, logged["actions"])
    return obeying if np.take_along_axis(masks, taken, axis=1).all() else spaces


def conform(dataset: Dataset, spaces: Spaces) -> Dataset:
    """`dataset` in `spaces`: its columns in their order, and its labels with their numbers."""
    theirs = spaces_of(dataset := retyped(dataset, spaces))
    if spaces.mask_observed and theirs.mask_leaves and not theirs.mask_observed:
        raise InputError(f'The agent obeys observation["{MASK}"], which the log does not.')
    if spaces.given.masked and dataset.action_masks is None:
        raise InputError(LACKS_MASKS)
    if spaces.leaves.keys() != theirs.leaves.keys():
        raise InputError(f"The agent observes {spaces.observation}, not {theirs.observation}.")
    seen, reached = (
        _observations(batch, spaces, theirs)
        for batch in (dataset.observations, dataset.next_observations)
    )
    order = column_order("actions", spaces, theirs)
    changes = {"actions": _actions(dataset.actions, spaces, theirs, order)}
    for field in ("action_masks", "next_action_masks") if dataset.action_masks is not None else ():
        changes[field] = _masks(getattr(dataset, field), spaces.action, theirs.action, order)
    return dataclasses.replace(
        dataset,
        observations=seen,
        next_observations=reached,
        observation_space=spaces.observation,
        action_space=spaces.action,
        columns={**(dataset.columns or {}), **spaces.columns},
        **changes,
    )


def check_batch(batch: Mapping[str, Nested], spaces: Spaces) -> None:
    """Raise unless `spaces` can hold a batch from a stream, which has no names to match by."""
    for field in ("observations", "next_observations", "actions"):
        role = "action" if field == "actions" else "observation"
        for path, leaf in leaves(getattr(spaces, role)).items():
            what = "the stream's " + role + "".join(f"[{key!r}]" for key in path)
            try:
                values = pick(batch[field], path)
            except (LookupError, TypeError) as error:
                raise InputError(f"The agent needs {what}, which is missing.") from error
            _require_held(what, values, leaf)
            if role == "action":
                require_near_bounds(values, leaf)
    width = spaces.actions.mask_width
    if spaces.given.masked and (shape := batch["action_masks"].shape[1:]) != (width,):
        raise InputError(
            f"The stream's masks have the shape {shape}, but {spaces.action} has {width} choices. "
            "If the stream does not show them all, call `build` with the spaces first."
        )
    if not np.isfinite(batch["rewards"]).all():
        raise InputError("The stream holds a reward that is not finite.")


def require_near_bounds(actions: np.ndarray, space: LeafSpace) -> None:
    """Raise if clipping logged `actions` to an agent's Box would change what they say."""
    if not isinstance(space, Box):
        return
    excess = np.abs(actions - np.clip(actions, space.low, space.high)).mean(axis=0)
    own, logged = space.high.astype(np.float64) - space.low, np.ptp(actions, axis=0)
    if (excess > _MOST_EXCESS * np.where(logged > 0, np.minimum(own, logged), own)).any():
        raise InputError(
            f"The agent acts in {space}, but the logged actions run from {actions.min():g} to "
            f"{actions.max():g}. If the units are the same, clip them, as `action_range` does."
        )


def _observations(batch: Nested, ours: Spaces, theirs: Spaces) -> Nested:
    given, order = theirs.flatten(batch), column_order("observations", ours, theirs)
    arrays = []
    for path, leaf in leaves(ours.observation).items():
        values, other = given[input_name(path)], theirs.leaves[input_name(path)]
        alike = isinstance(leaf, Box) == isinstance(other, Box)
        if not alike or (isinstance(leaf, Box) and not same_units(leaf, other)):
            raise InputError(f"The agent observes {ours.observation}, not {theirs.observation}.")
        if order is not None and leaf.shape:
            values = values[:, order]
        values = _relabelled(written(path), values, labels_by_part(leaf), labels_by_part(other))
        _require_held(f"the log's {written(path)}", values, leaf)
        arrays.append(values)
    return assemble(ours.observation, arrays)


def _actions(actions: Nested, ours: Spaces, theirs: Spaces, order: list[int] | None) -> Nested:
    mine, others = ours.actions.leaves, theirs.actions.leaves
    if mine.keys() != others.keys():
        raise InputError(f"The agent acts in {ours.action}, not {theirs.action}.")
    parts = theirs.actions.flatten(actions).items()
    return ours.actions.unflatten({k: _part(rows, mine[k], others[k], order) for k, rows in parts})


def _part(
    actions: np.ndarray, mine: LeafSpace, other: LeafSpace, order: list[int] | None
) -> Nested:
    refusal = InputError(f"The agent acts in {mine}, not {other}.")
    if isinstance(mine, Box) != isinstance(other, Box) or mine.shape != other.shape:
        raise refusal
    order = order if mine.shape else None
    actions = actions if order is None else actions[:, order]
    if not (isinstance(mine, Box) and isinstance(other, Box)):
        if isinstance(other, LabelledDiscrete) and other.numeric and not labels_by_part(mine):
            actions = np.array(other.labels, float)[actions]
        elif (named := as_labelled(other, like=mine)) is not other:
            actions, other = actions - bounds(other)[0], named
        labels = labels_by_part(other)
        labels = [labels[part] for part in order] if labels and order else labels
        actions = _relabelled("action", actions, labels_by_part(mine), labels)
        _require_held("the log's action", actions, mine)
        return actions
    if order is not None:
        other = Box(other.low[order], other.high[order], dtype=other.low.dtype.type)
    # A log's bounds may be only the range of what it happened to hold, so they need not be equal.
    if mine != other:
        require_near_bounds(actions, mine)
        if not same_units(mine, other):
            raise InputError(f"{refusal} If the units are the same, give `action_range`.")
    return actions


def as_labelled(space: Any, like: Space) -> Any:
    """Plain choices as labels, if `like` has numbers for labels: 1, 2 and 3 beside 1 and 3."""
    if type(space) is not Discrete or not (isinstance(like, LabelledDiscrete) and like.numeric):
        return space
    return LabelledDiscrete([str(space.start + each) for each in range(space.n)], numeric=True)


def _masks(masks: np.ndarray, ours: Space, theirs: Space, order: list[int] | None) -> np.ndarray:
    """The log's masks with a column for each of our choices. One that it lacks is forbidden."""
    triples = zip(
        mask_spans(theirs).values(),
        choice_leaves(ours).values(),
        choice_leaves(theirs).values(),
        strict=True,
    )
    return np.hstack([_part_masks(masks[:, at], mine, other, order) for at, mine, other in triples])


def _part_masks(
    masks: np.ndarray, ours: LeafSpace, theirs: LeafSpace, order: list[int] | None
) -> np.ndarray:
    order, theirs = order if ours.shape else None, as_labelled(theirs, like=ours)
    by_label = bool(labels_by_part(ours) and labels_by_part(theirs))
    parts = np.split(masks, np.cumsum(choices_of(theirs))[:-1], axis=1)
    mine, others = (_choice_names(space, by_label) for space in (ours, theirs))
    columns = []
    for names, place in zip(mine, order or range(len(parts)), strict=True):
        found = dict(zip(others[place], parts[place].T, strict=True))
        columns += [found.get(name, np.zeros(len(masks), bool)) for name in names]
    return np.stack(columns, axis=1)


def _choice_names(space: LeafSpace, by_label: bool) -> list[Sequence[str | int]]:
    if by_label:
        return [list(map(key_of, part)) for part in labels_by_part(space)]
    low, high = map(np.ravel, bounds(space))
    return [range(first, last + 1) for first, last in zip(low, high, strict=True)]


def _relabelled(
    what: str, choices: np.ndarray, ours: list[list[str]], theirs: list[list[str]]
) -> np.ndarray:
    """Numbers that stand for the labels `theirs`, as those that stand for the same in `ours`."""
    if not ours or not theirs or ours == theirs or len(ours) != len(theirs):
        return choices
    parts = []
    for column, mine, others in zip(choices.reshape(len(choices), -1).T, ours, theirs, strict=True):
        parts.append(numbered(others, mine)[column])
        if (unknown := parts[-1] < 0).any():
            raise InputError(
                f"The log's {what} holds {others[column[unknown][0]]!r}, which the agent does not "
                f"know. It knows {abbreviate(list(map(repr, mine)))}."
            )
    return np.stack(parts, axis=1).reshape(choices.shape)


def _require_held(what: str, values: np.ndarray, leaf: LeafSpace) -> None:
    if values.shape[1:] != leaf.shape or (is_image(leaf) and values.dtype.kind == "f"):
        found = f"{values.dtype} of shape {values.shape[1:]}"
        raise InputError(f"The agent expects {leaf}, but {what} is {found}.")
    if (wrong := outside(values, leaf)).any():
        raise InputError(f"The agent expects {leaf}, but {what} holds {values[wrong][0]}.")


def column_order(role: str, ours: Spaces, theirs: Spaces) -> list[int] | None:
    """Where the log has each of the agent's numbers, or None if they are in their places."""
    known, names = (_vector_columns(role, spaces) for spaces in (ours, theirs))
    wanted, found = (list(map(meaning, each)) for each in (known, names))
    if (order := places_of(known, names)) is None:
        # Numbers that skip, or start elsewhere, are names: sensors 2 and 3 are not 0 and 1.
        is_named = not all(each.isdecimal() for each in found)
        if wanted == found or _only_count(found) or (_only_count(wanted) and is_named):
            return None
    elif order == sorted(order):
        return None
    parts = leaves(ours.action if role == "actions" else ours.observation).values()
    if order and [leaf.shape for leaf in parts if leaf.shape] == [(len(order),)]:
        return order
    listed = "+".join(known)
    raise InputError(
        f"The agent learned its {role} from the columns {abbreviate(known, '+')}, but this log "
        f"gives {abbreviate(names, '+')}. Give the columns those names, and list them as in "
        f"{argument('columns', f'{role}={listed}')}."
    )


def _vector_columns(role: str, spaces: Spaces) -> list[str]:
    """The columns, less those that are a Dict's keys and so are already matched by name."""
    paths = leaves(spaces.observation if role == "observations" else spaces.action)
    keys = {meaning(str(path[-1])) for path in paths if path}
    return [name for name in spaces.columns.get(role, ()) if meaning(name) not in keys]


def _only_count(meanings: Sequence[str]) -> bool:
    """Whether these columns are nameless, or just numbered from zero, as `collect` writes them."""
    numbers = [int(each) if each.isdecimal() else None for each in meanings]
    return list(meanings) == [""] or numbers == list(range(len(meanings)))
