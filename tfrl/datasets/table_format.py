"""From a table of steps to transitions: the one path that every tabular format takes."""

import contextlib
from collections.abc import Collection, Iterator

import numpy as np
from gymnasium import spaces

from tfrl.datasets import observations
from tfrl.datasets.actions import Actions, read_actions, read_mask, read_probabilities
from tfrl.datasets.columns import SPACE_ROLES, Columns, assign_roles
from tfrl.datasets.dataset import Dataset, RowError, find_jumps
from tfrl.datasets.episodes import find_episodes, find_transitions, says_where_episodes_end
from tfrl.datasets.header import Header, column_names, join_headers, read_header
from tfrl.datasets.names import in_order_of
from tfrl.datasets.ordering import order_rows
from tfrl.datasets.role_values import PROBABILITY_ROLES, RoleValues, read_roles
from tfrl.datasets.space_inference import LoadOptions, check_scale
from tfrl.datasets.tables import Table
from tfrl.errors import InputError
from tfrl.spaces.labels import labels_by_part
from tfrl.spaces.leaves import Nested, leaves, map_leaves

_NO_REWARDS = (
    "no column was read as rewards, so the log serves only for cloning; "
    '`columns="rewards=NAME"` names one'
)


def load_table(table: Table, patterns: Columns, options: LoadOptions) -> Dataset:
    header = join_headers([read_header(part.source, part.header) for part in table.parts])
    if patterns.keys() & {*SPACE_ROLES, "rewards"}:
        header = None  # It describes other columns than the user's.
    roles = assign_roles(table, _saved_columns(table, header) | patterns)
    for role, known in options.known_columns.items():
        if (ordered := in_order_of(known, roles[role])) and ordered != roles[role]:
            patterns = patterns | {role: ordered}
            roles = assign_roles(table, patterns)
    values = read_roles(table, roles, patterns, _known_labels(options))
    with _locate_errors(table):
        dataset = _to_dataset(table, values, patterns, header, options)
    return header.restore_returns(dataset) if header else dataset


@contextlib.contextmanager
def _locate_errors(table: Table) -> Iterator[None]:
    """Put the file's name, and its own row number, on errors from code that sees only arrays."""
    try:
        yield
    except RowError as error:
        raise table.cell_error(error.field, error.row, error.problem) from error
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from error


def _to_dataset(
    table: Table,
    values: RoleValues,
    named: Collection[str],
    header: Header | None,
    options: LoadOptions,
) -> Dataset:
    order = order_rows(table, values, named, options.step_gaps)
    if not says_where_episodes_end(values, order):
        raise InputError(
            "the log does not say where episodes end. Any of these columns would do: terminals, "
            "timeouts or done (true on an episode's last row), episode (an id) or episode_starts; "
            'name yours as in `columns="episode=NAME"`, or make each file one episode by '
            f'`columns="episode=file"`. Its columns are: {table.listing()}'
        )
    used = {role: [column.name for column in group] for role, group in values.columns.items()}
    has_next, final = "next_observations" in values, values.final[order.rows]
    space, current, following = _read_observations(values, header, options)
    jumps = None
    if has_next:
        # What tfrl saved marks every end already.
        jumps = (
            np.zeros_like(final) if header else find_jumps(space, current, following, order.rows)
        )
    episodes = find_episodes(values, order, jumps, options.time_limit)
    if (stray := final & ~episodes.ends).any():
        raise RowError(used["actions"][0], int(order.rows[stray.argmax()]), "the value is missing")

    rewards = values["rewards"] if "rewards" in values else np.zeros(len(final), np.float32)
    found = find_transitions(episodes, final, rewards[order.rows], has_next=has_next)
    rows, next_rows = order.rows[found.rows], order.rows[found.next_rows]
    stored = header.action_space if header else None
    actions = read_actions(values, options, stored, table.parts[0].discrete_actions)
    masks, next_masks = _read_masks(values, actions, rows, next_rows)
    chances = _read_probabilities(values, named, actions, used)
    notes = [*table.notes, *values.notes, *order.notes, *episodes.notes, *actions.notes]
    try:
        return Dataset(
            observations=_take(space, current, rows),
            actions=actions.values[rows],
            rewards=rewards[rows],
            next_observations=_take(space, following, rows if has_next else next_rows),
            terminated=found.terminated,
            truncated=found.ends,
            observation_space=space,
            action_space=actions.space,
            action_masks=masks,
            next_action_masks=next_masks,
            action_probabilities=None if chances is None else chances[rows],
            has_rewards="rewards" in values,
            episode_returns=found.episode_returns,
            columns={role: tuple(names) for role, names in used.items()},
            notes=tuple(notes + [_NO_REWARDS] * ("rewards" not in values)),
        )
    except RowError as error:
        name = values.name("action_mask") if "mask" in error.field else error.field
        raise RowError(name, int(rows[error.row]), error.problem) from error


def _saved_columns(table: Table, header: Header | None) -> Columns:
    if header is None:
        return {}
    flat = table.parts[0].row_numbers is not None
    role_spaces = (header.observation_space, header.action_space, header.observation_space)
    saved = {
        role: tuple(name for leaf in column_names(role, space, flat=flat).values() for name in leaf)
        for role, space in zip(SPACE_ROLES, role_spaces, strict=True)
    }
    return {role: names for role, names in saved.items() if set(table.names) >= set(names)}


def _known_labels(options: LoadOptions) -> set[str]:
    given = [
        space for space in (options.observation_space, options.action_space) if space is not None
    ]
    parts = [
        part for space in given for leaf in leaves(space).values() for part in labels_by_part(leaf)
    ]
    return {label.casefold() for part in parts for label in part}


def _read_observations(
    values: RoleValues, header: Header | None, options: LoadOptions
) -> tuple[spaces.Space, Nested, Nested]:
    """The space, each row's observation, and its next one, or its own if the log has none."""
    current = values.columns["observations"]
    following = values.columns.get("next_observations", [])
    source = "the file" if options.observation_space is None else options.source
    stored = header.observation_space if header else None
    space, turns = options.observation_space or stored, list(range(len(current)))
    if space is None:
        space, turns = observations.infer_space(current, following)
    elif options.observation_space is not None:
        turns, notes = observations.order_by_keys(current, space, source)
        values.notes += notes
    if len(following) == len(current):
        following = [following[i] for i in turns]
    elif following and turns != sorted(turns):
        raise InputError(
            "the next observations are laid out in other columns than the observations; leave "
            'them out by `columns="next_observations="`'
        )
    every = np.ones_like(values.final)
    seen = observations.fill_space(
        space, "observations", [current[i] for i in turns], every, source
    )
    if options.observation_space not in (None, stored):
        check_scale("observations", seen, space, source)
    if not following:
        return space, seen, seen
    role = "next_observations"
    return space, seen, observations.fill_space(space, role, following, ~values.final, source)


def _take(space: spaces.Space, batch: Nested, rows: np.ndarray) -> Nested:
    return map_leaves(lambda array: array[rows], space, batch)


def _read_masks(
    values: RoleValues, actions: Actions, rows: np.ndarray, next_rows: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    if "action_mask" not in values:
        return None, None
    masks = read_mask(values, "action_mask", actions)
    if "next_action_mask" in values:
        return masks[rows], read_mask(values, "next_action_mask", actions)[rows]
    return masks[rows], masks[next_rows] | (next_rows == rows)[:, None]


def _read_probabilities(
    values: RoleValues, named: Collection[str], actions: Actions, used: dict[str, list[str]]
) -> np.ndarray | None:
    """From the first role that has them. The roles that were not read are taken out of `used`."""
    present = [role for role in PROBABILITY_ROLES if role in values]
    chosen = [role for role in present if role in named]
    if len(chosen) > 1:
        raise InputError(f"`columns` gives both {' and '.join(chosen)}; one is enough")
    names = {role: used.pop(role) for role in present}
    for role in chosen or present:
        try:
            chances = read_probabilities(values, role, actions)
        except InputError as error:
            if chosen:
                raise
            values.notes.append(f"a column was not read as {role}: {error}")
        else:
            used[role] = names[role]
            return chances
    return None
