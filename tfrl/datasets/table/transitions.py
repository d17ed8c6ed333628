"""From a table of steps to transitions: the one path that every tabular format takes."""

import functools

import numpy as np

from tfrl.datasets.dataset import Dataset, RowError, find_jumps, sum_by_episode
from tfrl.datasets.metadata import Metadata, column_names, read_metadata
from tfrl.datasets.names import places_of
from tfrl.datasets.table.actions import Actions
from tfrl.datasets.table.episodes import EpisodeEnds, find_episode_ends, is_one_row_a_decision
from tfrl.datasets.table.observations import read_observations
from tfrl.datasets.table.ordering import file_order, order_rows
from tfrl.datasets.table.role_columns import RoleColumns
from tfrl.datasets.table.roles import SPACE_ROLES, Columns, assign_roles
from tfrl.datasets.table.spaces import LoadOptions
from tfrl.datasets.table.table import Table
from tfrl.errors import InputError
from tfrl.spaces.leaves import map_leaves
from tfrl.spaces.spaces import Spaces

_FEW_ROWS = 10
_IF_DECISIONS = (
    "If each row is a decision by itself, give `max_episode_steps=1`, and otherwise check which "
    "column is the episode's"
)


def load_table(table: Table, patterns: Columns, options: LoadOptions) -> Dataset:
    metadata = read_metadata({part.source: part.metadata for part in table.parts})
    # Metadata describes the columns that tfrl saved, and no others that the user names.
    if metadata and not patterns.keys() & {*SPACE_ROLES, "rewards"}:
        return metadata.restore(functools.partial(_read, table, patterns, metadata), options)
    if metadata and not metadata.numbers_labels_as(options):
        raise InputError(
            f"{table.source} numbers its labels otherwise than {options.source} does; leave its "
            "observations, actions and rewards out of `columns`, and they are matched by name"
        )
    return _read(table, patterns, None, options)


def infer_spaces(table: Table, patterns: Columns, options: LoadOptions) -> Spaces:
    """The spaces that these rows call for, whatever their order."""
    metadata = read_metadata({part.source: part.metadata for part in table.parts})
    roles = assign_roles(table, (_saved_columns(table, metadata) if metadata else {}) | patterns)
    log = RoleColumns(table, roles, patterns, options)
    seen = read_observations(log, metadata.observation_space if metadata else None)[0]
    actions = Actions(log, metadata.action_space if metadata else None).space
    return Spaces(seen, actions, columns={k: roles[k] for k in ("observations", "actions")})


def _read(
    table: Table, patterns: Columns, metadata: Metadata | None, options: LoadOptions
) -> Dataset:
    roles = assign_roles(table, (_saved_columns(table, metadata) if metadata else {}) | patterns)
    for role, known in options.known_columns.items():
        if (order := places_of(known, roles[role])) and order != sorted(order):
            patterns = patterns | {role: tuple(roles[role][place] for place in order)}
            roles = assign_roles(table, patterns)
    log = RoleColumns(table, roles, patterns, options)
    try:
        return _to_dataset(log, metadata)
    except RowError as error:  # From code that sees only arrays, and no file or row number.
        raise table.cell_error(error.field, error.row, error.problem) from error
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from error


def _saved_columns(table: Table, metadata: Metadata) -> Columns:
    flat, saved = table.parts[0].row_numbers is not None, {}
    for role in SPACE_ROLES:
        space = metadata.action_space if role == "actions" else metadata.observation_space
        names = [name for leaf in column_names(role, space, flat=flat).values() for name in leaf]
        if set(table.names) >= set(names):
            saved[role] = tuple(names)
    return saved


def _to_dataset(log: RoleColumns, metadata: Metadata | None) -> Dataset:
    order = file_order(log) if is_one_row_a_decision(log) else order_rows(log)
    has_next = "next_observations" in log
    final, jumps = log.final[order.rows], None
    space, seen, reached = read_observations(log, metadata.observation_space if metadata else None)
    if has_next:  # What tfrl saved marks every end already.
        jumps = np.zeros_like(final) if metadata else find_jumps(space, seen, reached, order.rows)
    episodes = find_episode_ends(log, order, jumps)
    if (stray := final & ~episodes.ends).any():
        raise RowError(log.name("actions"), order.rows[stray.argmax()], "the value is missing")
    kept, following, ends = _pair_rows(episodes, final, has_next)
    if 2 * len(kept) + _FEW_ROWS < np.count_nonzero(~final) and log.options.has_new_rules:
        raise InputError(
            f"only {len(kept):,} of its {len(final):,} rows are followed by another of the same "
            f"episode, so the others could not be learned from. {_IF_DECISIONS}"
        )
    rows, next_rows = order.rows[kept], order.rows[following]
    reached_in = rows if has_next else next_rows  # The rows that hold the next observations.

    actions = Actions(log, metadata.action_space if metadata else None)
    masks = next_masks = None
    if "action_mask" in log:
        allowed = actions.mask("action_mask")
        masks, next_masks = allowed[rows], allowed[next_rows] | (next_rows == rows)[:, None]
    if "next_action_mask" in log:
        next_masks = actions.mask("next_action_mask")[rows]
    chances = actions.probabilities()
    rewards = log["rewards"] if "rewards" in log else np.zeros(len(final), np.float32)
    if "rewards" not in log:
        log.notes.append(
            "no column was read as rewards, so the log serves only for cloning; "
            '`columns="rewards=NAME"` names one'
        )
    lasts = episodes.ends if episodes.cuts is None else episodes.ends | episodes.cuts
    returns = sum_by_episode(np.where(final, 0, rewards[order.rows]), lasts)
    try:
        return Dataset(
            observations=map_leaves(lambda array: array[rows], space, seen),
            actions=map_leaves(lambda part: part[rows], actions.space, actions.values),
            rewards=rewards[rows],
            next_observations=map_leaves(lambda array: array[reached_in], space, reached),
            terminated=episodes.terminated[kept] | (episodes.terminated & final)[following],
            truncated=ends,
            observation_space=space,
            action_space=actions.space,
            action_masks=masks,
            next_action_masks=next_masks,
            action_probabilities=None if chances is None else chances[rows],
            has_rewards="rewards" in log,
            episode_returns=returns[sum_by_episode(~final, lasts) > 0],
            columns=log.names(),
            notes=tuple(log.notes),
        )
    except RowError as error:
        name = log.name("action_mask") if "mask" in error.field else error.field
        raise RowError(name, rows[error.row], error.problem) from error


def _pair_rows(episodes: EpisodeEnds, final: np.ndarray, has_next: bool) -> tuple[np.ndarray, ...]:
    """The rows that make transitions, the row after each, and which are last before a break."""
    stops = episodes.ends | episodes.gaps
    # A terminal step needs no next observation, so its own stands in. A timed-out one is lost.
    rows = np.flatnonzero(~final & (has_next | ~stops | episodes.terminated))
    if not len(rows):
        raise InputError(
            f"no transitions: no row is followed by another of the same episode. {_IF_DECISIONS}"
        )
    stops_before = (np.cumsum(stops) - stops)[rows]
    is_last = np.r_[np.diff(stops_before) != 0, True]
    return (
        rows,
        rows + ~stops[rows],
        is_last if episodes.cuts is None else is_last | episodes.cuts[rows],
    )
