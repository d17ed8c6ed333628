"""The spaces of a log: taken from an environment, the file, the user or the data."""

import contextlib
import dataclasses
import functools
import math
import numbers
from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from tfrl.datasets.matching import require_near_bounds
from tfrl.datasets.names import normalize
from tfrl.errors import InputError
from tfrl.spaces.labels import key_of, labels_by_part
from tfrl.spaces.leaves import KeyPath, Nested, assemble, bounds, flat_size, leaves, pick, shape_of
from tfrl.spaces.readings import needs_float64
from tfrl.spaces.records import Field, fields_of

# (low, high), each one number or one for each dimension.
ActionRange = Sequence[ArrayLike]

AGENT, LABELS = "the agent", "`action_labels`"

NEWEST_RULES = 2
MAX_GUESSED_ACTIONS = 32
MAX_DISCRETE_ACTIONS = 100_000


@dataclasses.dataclass(frozen=True)
class LoadOptions:
    """What the caller knows of a log. `source` is what gave the spaces, in words for a message."""

    time_limit: int | None = None
    action_type: str | None = None
    action_range: ActionRange | None = None
    step_gaps: str | None = None
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    source: str = "`env`"
    known_columns: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    categories: Sequence[str] = ()
    rules: int = NEWEST_RULES

    def __post_init__(self) -> None:
        kind, limit = self.action_type, self.time_limit
        if kind not in (None, "discrete", "continuous", "mixed"):
            raise InputError(f"`action_type` must be discrete, continuous or mixed, not {kind!r}")
        if self.step_gaps not in (None, "cut", "join"):
            raise InputError(f"`step_gaps` must be cut or join, not {self.step_gaps!r}")
        if limit is not None and not (isinstance(limit, numbers.Integral) and limit > 0):
            raise InputError(f"`max_episode_steps` must be a whole number above 0, not {limit!r}")
        if self.rules not in range(1, NEWEST_RULES + 1):
            raise InputError(f"`reading_rules` must be 1 or {NEWEST_RULES}, not {self.rules!r}")

    @property
    def has_new_rules(self) -> bool:
        """A stored run must read its log as it did when it began."""
        return self.rules > 1

    @property
    def may_grow(self) -> bool:
        """Whether the given spaces hold only what an earlier log happened to show."""
        return self.source == AGENT and bool(self.known_columns)

    @functools.cached_property
    def known_fields(self) -> dict[str, Field]:
        """The place that an agent has for each column, by the column's plain name."""
        roles = (("observation", self.observation_space), ("action", self.action_space))
        return {
            normalize(field.column): field
            for role, space in roles
            if space is not None
            for field in fields_of(space, self.known_columns.get(f"{role}s", ()), role)
        }

    @functools.cached_property
    def labels(self) -> set[str]:
        """Every label of the given spaces, in lower case."""
        parts = [
            *all_labels(self.observation_space).values(),
            *all_labels(self.action_space).values(),
        ]
        return {key_of(label) for part in parts for label in part}


def all_labels(space: spaces.Space | None) -> dict[tuple[KeyPath, int], list[str]]:
    """The labels of each part of each leaf that has them."""
    by_path = {} if space is None else leaves(space)
    return {
        (path, number): labels
        for path, leaf in by_path.items()
        for number, labels in enumerate(labels_by_part(leaf))
    }


def fit_actions(
    actions: np.ndarray,
    options: LoadOptions,
    stored: spaces.Space | None,
    stated_type: str | None = None,
) -> tuple[spaces.Space, Nested, list[str]]:
    """The space of N actions, the actions in it, and a note if any were clipped.

    `stored` and `stated_type` are what the file itself says of its actions.
    """
    actions = actions.reshape(len(actions), -1)
    space = _choose_action_space(actions, options, stored, stated_type)
    source = "the file" if options.action_range is None else "`action_range`"
    source = source if options.action_space is None else options.source
    actions = unflatten_columns(space, "actions", [actions], source)
    check_scale("actions", actions, space, source)
    if source == AGENT:  # An agent has no environment that would have clipped them.
        for keys, leaf in leaves(space).items():
            require_near_bounds(pick(actions, keys), leaf)
    parts, count = [], 0
    for keys, leaf in leaves(space).items():
        part = logged = pick(actions, keys)
        # Logs of Gaussian policies hold the actions as they were before the environment's clip.
        if isinstance(leaf, spaces.Box):
            part = np.clip(logged, leaf.low, leaf.high)
            count += int(np.count_nonzero(part.astype(leaf.dtype) != logged.astype(leaf.dtype)))
        parts.append(part)
    note = f"{count:,} action values were clipped to the bounds from {source}"
    return space, assemble(space, parts), [note] if count else []


def unflatten_columns(
    space: spaces.Space, role: str, arrays: Sequence[np.ndarray], source: str
) -> Nested:
    """Assign the numbers of a role's columns, in order, to the leaves of `space`."""
    blocks = [array.reshape(len(array), -1) for array in arrays]
    offsets = np.cumsum([0, *(block.shape[1] for block in blocks)])
    shapes = [shape_of(leaf) for leaf in leaves(space).values()]
    # Equal sizes are not enough for grids: channels may come first in one and last in the other.
    grids = [array.shape[1:] for array in arrays if np.squeeze(array[0]).ndim > 1]
    if offsets[-1] != flat_size(space) or any(grid not in shapes for grid in grids):
        found = f"shape {grids[0]}" if grids else f"{offsets[-1]} numbers a row"
        raise InputError(f"{role} have {found}, but {source} gives {space}")
    arrays_by_leaf, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts = [
            block[:, max(start - offset, 0) : stop - offset]
            for block, offset in zip(blocks, offsets, strict=False)
            if offset < stop and offset + block.shape[1] > start
        ]
        joined = np.hstack(parts) if len(parts) > 1 else parts[0]  # Images are not copied.
        arrays_by_leaf.append(joined.reshape(-1, *shape))
        start = stop
    return assemble(space, arrays_by_leaf)


def check_scale(role: str, batch: Nested, space: spaces.Space, source: str) -> None:
    """Refuse values so far out of bounds that they must be in other units, or of another task."""
    for keys, leaf in leaves(space).items():
        values, (low, high) = pick(batch, keys), bounds(leaf)
        if np.dtype(leaf.dtype).kind != "f":
            fits = (values.min(axis=0) >= low).all() and (values.max(axis=0) <= high).all()
        else:
            excess = np.nan_to_num(np.abs(values - np.clip(values, low, high)))
            span = high.astype(np.float64) - low + 1e-6
            fits = ((excess.mean(axis=0) <= span / 2) & (excess.max(axis=0) <= 5 * span)).all()
        if not fits:
            raise InputError(
                f"{role} run from {values.min():g} to {values.max():g}, but {source} gives {leaf}"
            )


def _choose_action_space(
    actions: np.ndarray, options: LoadOptions, stored: spaces.Space | None, stated_type: str | None
) -> spaces.Space:
    """The environment's, the user's, the file's or the data's, in that order."""
    known = options.action_space or stored
    if known is not None:
        are_amounts = {isinstance(leaf, spaces.Box) for leaf in leaves(known).values()}
        stated_type = "continuous" if all(are_amounts) else "discrete"
        stated_type = "mixed" if len(are_amounts) > 1 else stated_type
        if options.action_range is None and options.action_type in (None, stated_type):
            return known
    if options.action_space is not None:
        needless = "`action_type`" if options.action_range is None else "`action_range`"
        raise InputError(f"{options.source} gives the actions as {known}; leave out {needless}")

    action_type = options.action_type or stated_type or _guess_action_type(actions, options)
    if action_type == "mixed":
        needless = "`action_type`" if options.action_range is None else "`action_range`"
        raise InputError(f"the file gives the actions as {known}; leave out {needless}")
    low, high = action_bounds(actions, options.action_range)
    if action_type == "continuous":
        is_precise = options.has_new_rules and needs_float64(np.array([low, high]))
        dtype = np.float64 if is_precise else np.float32
        low, high = low.astype(dtype), high.astype(dtype)
        margin = np.where(low == high, np.maximum(np.abs(low) / 10, 1), 0)
        return spaces.Box(low - margin, high + margin, dtype=dtype)
    if not (is_integral(actions) and is_integral(low) and is_integral(high)):
        raise InputError('discrete actions are whole numbers; pass `action_type="continuous"`')
    counts, start = (high - low + 1).astype(np.int64), low.astype(np.int64)
    if (high - low).max() >= MAX_DISCRETE_ACTIONS:
        raise InputError(
            f"actions from {low.min():g} to {high.max():g} are more than "
            f'{MAX_DISCRETE_ACTIONS:,} choices; renumber them or pass `action_type="continuous"`'
        )
    if len(counts) == 1:
        return spaces.Discrete(counts[0], start=start[0])
    return spaces.MultiDiscrete(counts, start=start)


def _guess_action_type(actions: np.ndarray, options: LoadOptions) -> str:
    if actions.shape[1] > 1 or not is_integral(actions):
        return "continuous"
    seen = np.unique(actions).astype(np.float64)
    # Choices are numbered from 0, and a log uses most of them. Quantities may be whole by chance.
    numbered = seen[0] == 0 and seen[-1] < min(2 * len(seen), MAX_GUESSED_ACTIONS)
    if numbered and actions.dtype.kind != "f":
        return "discrete"
    if options.action_range is not None:
        return "continuous"
    raise InputError(
        f"the actions are whole numbers from {seen[0]:g} to {seen[-1]:g}, which may be choices or "
        'quantities; pass `action_type="discrete"` or `action_type="continuous"`'
    )


def action_bounds(actions: np.ndarray, given: ActionRange | None) -> tuple[np.ndarray, np.ndarray]:
    if given is None:
        return actions.min(axis=0).astype(np.float64), actions.max(axis=0).astype(np.float64)
    with contextlib.suppress(TypeError, ValueError):
        low, high = (np.full(actions.shape[1], bound, np.float64) for bound in given)
        if np.isfinite([low, high]).all() and (low < high).all():
            return low, high
    # Python takes the lows and then the highs, and the flag takes pairs, so no layout is named.
    raise InputError(
        "`action_range` needs a finite low below a finite high, as in `action_range=(0, 100)`, "
        f"for all actions or for each of their {actions.shape[1]} dimensions"
    )


def is_integral(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool((values == np.round(values)).all())
