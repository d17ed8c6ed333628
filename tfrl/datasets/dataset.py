"""Logged transitions, held in memory."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from tfrl.errors import InputError
from tfrl.runtime.console import rounded
from tfrl.spaces.labels import labels_by_part
from tfrl.spaces.leaves import (
    LeafSpace,
    Nested,
    assemble,
    bounds,
    choices_of,
    leaves,
    map_leaves,
    pick,
    shape_of,
)
from tfrl.spaces.masks import choice_places, flatten_mask
from tfrl.spaces.readings import has_gaps


class RowError(InputError):
    """A fault in one transition, which a reader can trace back to its file's row."""

    def __init__(self, field: str, row: int | np.integer, problem: str) -> None:
        super().__init__(field, row, problem)
        self.field, self.row, self.problem = field, row, problem

    def __str__(self) -> str:
        return f"{self.field}, row {self.row} (from 0): {self.problem}"


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """What a part of a log keeps of the whole: its episodes' identities, and the rewards' range.

    `coin_span` holds the part's coins, so that `hold_out` can split it again.
    """

    episode_ids: np.ndarray
    reward_range: tuple[float, float]
    coin_span: tuple[float, float] = (0.0, 1.0)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Dataset:
    """N transitions in episode order. Building one checks the arrays and sets their dtypes.

    Attributes:
        observations: [N, ...] in the space's dtype; dicts and tuples of such arrays for Dict and
            Tuple spaces.
        actions: [N, ...] in the log's own units; [N] for a Discrete space.
        rewards: [N] float32.
        next_observations: like `observations`.
        terminated: [N] bool, true where nothing follows, so there is no value to bootstrap.
        truncated: [N] bool, true at the last transition of each episode that did not terminate.
            `terminated | truncated` marks every episode's end, the last row included.
        action_masks: [N, choices] bool, true for each choice that was allowed. The parts of an
            action lie side by side, with a Dict's keys sorted. It may be given in a dict or tuple.
        next_action_masks: the same for `next_observations`. By default it is the next row's mask,
            and allows everything after an episode's end.
        action_probabilities: [N] float64, the chance that the logging policy gave the logged
            action. For a Box it is a density, in the log's own units.
        has_rewards: false for demonstrations, whose `rewards` are zeros that mean nothing.
        episode_returns: each episode's return, by default the sum of its `rewards`. A reader also
            counts a last step that is no transition, for lack of a next observation.
        columns: the names of the columns that were read, by role.
        notes: what the reader had to assume, for `describe`.
        origin: set by `hold_out`.
    """

    observations: Nested
    actions: Nested
    rewards: np.ndarray
    next_observations: Nested
    terminated: np.ndarray
    truncated: np.ndarray
    observation_space: spaces.Space
    action_space: spaces.Space
    action_masks: np.ndarray | None = None
    next_action_masks: np.ndarray | None = None
    action_probabilities: np.ndarray | None = None
    has_rewards: bool = True
    episode_returns: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    columns: Mapping[str, Sequence[str]] | None = None
    notes: Sequence[str] = ()
    origin: Origin | None = None

    def __post_init__(self) -> None:
        leaves(self.action_space, role="action")
        count = len(np.atleast_1d(self.rewards))
        if count == 0:
            raise InputError("the dataset has no transitions")
        number, flag = spaces.Box(-np.inf, np.inf, ()), spaces.Discrete(2)
        fields = {
            name: _checked_batch(name, getattr(self, name), space, count)
            for name, space in [
                ("observations", self.observation_space),
                ("actions", self.action_space),
                ("rewards", number),
                ("next_observations", self.observation_space),
                ("terminated", flag),
                ("truncated", flag),
            ]
        }
        terminated = fields["terminated"].astype(bool)
        ends = terminated | fields["truncated"].astype(bool)
        ends[-1] = True
        returns = np.ravel(self.episode_returns)
        if not len(returns):
            returns = sum_by_episode(fields["rewards"], ends)
        double = spaces.Box(-np.inf, np.inf, (), np.float64)
        fields.update(
            terminated=terminated,
            truncated=ends & ~terminated,
            episode_returns=_checked("episode_returns", returns, double, len(returns)),
        )
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        self._check_masks(ends)
        if self.action_probabilities is not None:
            chances = _checked("action_probabilities", self.action_probabilities, double, count)
            check_probabilities("action_probabilities", chances, self.action_space)
            object.__setattr__(self, "action_probabilities", chances)

    def _check_masks(self, ends: np.ndarray) -> None:
        if self.action_masks is None:
            if self.next_action_masks is not None:
                raise InputError("`next_action_masks` needs `action_masks`")
            return
        if not choices_of(self.action_space):
            raise InputError(f"only discrete actions can be masked, and not {self.action_space}")
        counts = np.array(choices_of(self.action_space))
        masks = self._flags("action_masks")
        taken = choice_places(self.action_space, self.actions)
        if (forbidden := ~np.take_along_axis(masks, taken, axis=1).all(axis=1)).any():
            row = forbidden.argmax()
            action = map_leaves(lambda part: part[row].tolist(), self.action_space, self.actions)
            raise RowError("action_masks", row, f"it forbids the action taken, {action}")
        if self.next_action_masks is None:
            following = np.roll(masks, -1, axis=0) | ends[:, None]
        else:
            following = self._flags("next_action_masks")
        stuck = ~np.logical_or.reduceat(following, np.cumsum(counts) - counts, axis=1).all(axis=1)
        if (stuck & ~ends).any():
            raise RowError("next_action_masks", (stuck & ~ends).argmax(), "it allows nothing")
        following[stuck] = True  # A finished game allows nothing, but a maximum needs an action.
        object.__setattr__(self, "action_masks", masks)
        object.__setattr__(self, "next_action_masks", following)

    def _flags(self, field: str) -> np.ndarray:
        given, space = getattr(self, field), self.action_space
        if isinstance(given, Mapping | tuple):
            given = flatten_mask(space, given, (len(self),), is_sorted=True, name=field)
        return _checked(field, given, spaces.MultiBinary(sum(choices_of(space))), len(self)) == 1

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def episode_lengths(self) -> np.ndarray:
        """In transitions."""
        return np.diff(np.flatnonzero(self.terminated | self.truncated), prepend=-1)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} transitions in {len(self.episode_returns):,} episodes>"

    def describe(self) -> str:
        """What the dataset holds and how it was read, a fact a line."""
        used = [f"{role}={abbreviate(names, '+')}" for role, names in (self.columns or {}).items()]
        parts = {keys: pick(self.actions, keys) for keys in leaves(self.action_space)}
        ranges = [
            f"{low:g} to {high:g}"
            for part in parts.values()
            for low, high in zip(part.min(axis=0).flat, part.max(axis=0).flat, strict=True)
        ]
        kinds = (isinstance(leaf, spaces.Box) for leaf in leaves(self.action_space).values())
        kind = " and ".join(sorted({"continuous" if is_box else "discrete" for is_box in kinds}))
        facts = [
            ("columns", ", ".join(used)),
            ("episodes", f"{len(self.episode_returns):,}"),
            ("transitions", f"{len(self):,}"),
            ("terminals", f"{self.terminated.sum():,}"),
            ("mean return", rounded(self.episode_returns.mean()) if self.has_rewards else ""),
            ("action range", f"{abbreviate(ranges)} ({kind})"),
            *(("labels", line) for line in self._label_lines()),
            *(("note", note) for note in self.notes),
        ]
        return "\n".join(f"{label + ':':<14}{value}" for label, value in facts if value)

    def _label_lines(self) -> list[str]:
        named = [
            (".".join(map(str, keys)) or role, leaf)
            for role in ("action", "observation")
            for keys, leaf in leaves(getattr(self, f"{role}_space")).items()
        ]
        return [
            f"{name}: " + abbreviate([f"{i}={label!r}" for i, label in enumerate(labels)])
            for name, leaf in named
            for labels in labels_by_part(leaf)
        ]


def check_probabilities(name: str, chances: np.ndarray, space: spaces.Space) -> None:
    """A Box's are densities, which may pass 1."""
    has_box = any(isinstance(leaf, spaces.Box) for leaf in leaves(space).values())
    largest = np.finfo(np.float64).max if has_box else 1 + 1e-5
    if (wrong := ~((chances > 0) & (chances <= largest))).any():
        problem = f"{chances[wrong][0]:g} cannot be the probability of an action that was taken"
        raise RowError(name, wrong.argmax(), problem)


def any_in_row(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))


def find_jumps(
    space: spaces.Space, current: Nested, following: Nested, rows: np.ndarray
) -> np.ndarray:
    """For each of `rows`, whether its next observation differs from the observation of the next."""
    jumps = np.zeros(len(rows), bool)
    for keys in leaves(space):
        seen, reached = pick(current, keys), pick(following, keys)
        # In blocks, since comparing takes several copies.
        block = max(1, 2**18 // seen[0].size)
        for start in range(0, len(rows) - 1, block):
            part = rows[start : start + block + 1]
            differs = ~np.isclose(reached[part[:-1]], seen[part[1:]], rtol=1e-6, equal_nan=True)
            jumps[start : start + len(differs)] |= any_in_row(differs)
    return jumps


def sum_by_episode(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    starts = np.flatnonzero(np.r_[True, ends[:-1]])
    return np.add.reduceat(values, starts, dtype=np.float64)


def abbreviate(names: Sequence[str], separator: str = ", ", most: int = 12) -> str:
    # A command shows `name` as a flag, unless it is quoted.
    names = [repr(name) if "`" in name else name for name in names]
    if len(names) > most:
        names = [*names[: most - 2], f"({len(names) - most + 1} more)", names[-1]]
    return separator.join(names)


def outside(values: np.ndarray, leaf: LeafSpace) -> np.ndarray:
    """Which elements `leaf` cannot hold. Floats may pass its bounds, as many observations do."""
    dtype: np.dtype = np.dtype(leaf.dtype)
    if dtype.kind == "f":
        largest = np.finfo(dtype).max
        is_gap = np.isnan(values) if has_gaps(leaf) else False
        return ~((values >= -largest) & (values <= largest) | is_gap)
    low, high = bounds(leaf)
    wrong = (values < low) | (values > high)
    return wrong | (values != np.round(values)) if values.dtype.kind == "f" else wrong


def _checked_batch(name: str, batch: Nested, space: spaces.Space, count: int) -> Nested:
    arrays = []
    for keys, leaf in leaves(space).items():
        label = name + "".join(f"[{key!r}]" for key in keys)
        try:
            values = pick(batch, keys)
        except (LookupError, TypeError) as error:
            raise InputError(f"{label} is missing, but its space has it") from error
        arrays.append(_checked(label, values, leaf, count))
    return assemble(space, arrays)


def _checked(name: str, values: ArrayLike, leaf: LeafSpace, count: int) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"the rows of {name} differ in length") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {array.dtype}")
    expected = (count, *shape_of(leaf))
    if array.shape != expected:
        raise InputError(
            f"{name} has shape {array.shape}, but {count} transitions need shape {expected}"
        )
    wrong = outside(array, leaf)
    if wrong.any():
        row = any_in_row(wrong).argmax()
        value = array[wrong][0]
        reason = f"does not fit {leaf}" if np.isfinite(value) else "is not finite"
        raise RowError(name, row, f"{value} {reason}")
    return array.astype(leaf.dtype, copy=False)
