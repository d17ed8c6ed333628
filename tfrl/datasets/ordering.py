"""Putting a log's rows in order of stream, episode and step, or saying why that is in doubt."""

import contextlib
import dataclasses
from collections.abc import Collection

import numpy as np

from tfrl.datasets.columns import CLOCKS, ID_ROLES
from tfrl.datasets.dataset import RowError
from tfrl.datasets.dates import count_skipped, runs_backwards
from tfrl.datasets.names import normalize
from tfrl.datasets.role_values import END_FLAGS, RoleValues
from tfrl.datasets.tables import Table
from tfrl.errors import InputError, argument


@dataclasses.dataclass(frozen=True)
class Order:
    """`rows` lists the table's rows in order. The other arrays hold a value for each of those."""

    rows: np.ndarray
    stream_ends: np.ndarray  # The last row of a stream, where the log stops, come what may.
    episode_ends: np.ndarray  # Within a stream, the next row has another id, or steps start again.
    skipped: np.ndarray  # How many steps are missing before the next row.
    notes: list[str]


def order_rows(
    table: Table, values: RoleValues, named: Collection[str], step_gaps: str | None
) -> Order:
    """`named` are the roles that the user gave, or gave no column."""
    streams, episodes = (_joined_ids(values, role) for role in ID_ROLES)
    rows, keys = np.lexsort((episodes, streams)), [role for role in ID_ROLES if role in values]
    stream_ends = np.r_[np.diff(streams[rows]) != 0, True]
    episode_ends = np.r_[np.diff(episodes[rows]) != 0, False] & ~stream_ends
    same = ~(stream_ends | episode_ends)[:-1]
    if "step" in values:
        by_step = np.lexsort((values["step"], episodes, streams))  # An empty step sorts last.
        # Steps that repeat give no order. They must then confirm the file's.
        if not (same & (np.diff(values["step"][by_step]) == 0)).any():
            rows, keys = by_step, [*keys, "step"]
    flagged = _flagged_ends(values, rows)

    skipped, notes = np.zeros(len(rows), np.int64), []
    if "step" in values:
        restarts = _find_restarts(values, rows, same, flagged)
        episode_ends[:-1] |= restarts
        if step_gaps != "join":
            skipped[:-1] = _find_gaps(values, rows, same & ~restarts & ~flagged, step_gaps)
    else:
        _check_files(table, values, rows, same & ~flagged, episodes)
        if "step" not in named:
            _check_clocks(table, values, rows, same & ~flagged)
    if (np.diff(rows) < 0).any():
        notes.append(f"the rows were sorted by {', then '.join(map(values.name, keys))}")
    return Order(rows, stream_ends, episode_ends, skipped, notes)


def _joined_ids(values: RoleValues, role: str) -> np.ndarray:
    """One id a row, from a role's columns of ids: the row where that id first appears."""
    if role not in values:
        return np.zeros(len(values.final), np.int8)
    first, *others = values.columns[role]
    ids = first.values
    for more in others:
        ids = ids * np.int64(more.values.max() + 1) + more.values
        _, firsts, places = np.unique(ids, return_index=True, return_inverse=True)
        ids = firsts[places]
    return ids


def _flagged_ends(values: RoleValues, rows: np.ndarray) -> np.ndarray:
    """For each row but the last, whether a flag parts it from the next."""
    flagged = np.zeros(len(rows) - 1, bool)
    for role in END_FLAGS:
        if role in values:
            flagged |= (values[role] == 1)[rows[:-1]]
    if "episode_starts" in values:
        flagged |= (values["episode_starts"] == 1)[rows[1:]]
    return flagged


def _find_restarts(
    values: RoleValues, rows: np.ndarray, same: np.ndarray, flagged: np.ndarray
) -> np.ndarray:
    """Where steps stop rising, which only a new episode explains."""
    steps, final = values["step"][rows], values.final[rows]
    intervals = np.diff(steps)
    restarts = same & (intervals <= 0) & ~final[1:]
    flagged = flagged | final[:-1]
    from_first = steps[1:] == np.fmin.reduce(steps)
    unexplained = restarts & ~(flagged & ((intervals < 0) | from_first))
    # With no ids, a count that always goes back to its first value marks episodes by itself.
    counts_anew = from_first & ((intervals < 0) | flagged)
    if not unexplained.any() or ("episode" not in values and counts_anew[restarts].all()):
        return restarts
    ids = values.name("episode") if "episode" in values else "NAME"
    raise RowError(
        values.name("step"),
        int(rows[unexplained.argmax() + 1]),
        "the step repeats or goes back within an episode. Remove a doubled row; or give each "
        f"episode its own id, as in {argument('columns', f'episode=file+{ids}')} or with another "
        'column in place of file; or name interleaved environments by `columns="stream=NAME"`; '
        'or keep the file\'s order by `columns="step="`',
    )


def _find_gaps(
    values: RoleValues, rows: np.ndarray, joined: np.ndarray, step_gaps: str | None
) -> np.ndarray:
    steps = values["step"]
    skipped = count_skipped(np.where(joined, np.diff(steps[rows]), np.nan))
    # One counter over all the streams skips in each, though no row is missing.
    if skipped.any() and (np.diff(np.sort(steps)) == 1).all():
        return np.zeros_like(skipped)
    if skipped.any() and step_gaps is None and "next_observations" not in values:
        raise RowError(
            values.name("step"),
            int(rows[(skipped > 0).argmax() + 1]),
            f"the step jumps here, in one of {np.count_nonzero(skipped):,} gaps. If rows are "
            'missing, pass `step_gaps="cut"`; if steps are uneven, pass `step_gaps="join"`',
        )
    return skipped


def _check_files(
    table: Table, values: RoleValues, rows: np.ndarray, joined: np.ndarray, episodes: np.ndarray
) -> None:
    """With no steps, an episode goes on into another file only if the ids plainly do."""
    if len(table.parts) == 1:
        return
    crossing = joined & (np.diff(table.part_of_row()[rows]) != 0)
    ids = "file"
    if "episode" in values:
        crossing &= (np.diff(rows) != 1) | (episodes[rows[1:]] == episodes[0])
        ids += "+" + values.name("episode")
    elif "next_observations" in values:
        return
    if crossing.any():
        raise RowError(
            values.name("episode" if "episode" in values else "actions"),
            int(rows[crossing.argmax() + 1]),
            "this row may go on with an episode of an earlier file, or start one. If files never "
            f"share an episode, pass {argument('columns', f'episode={ids}')}; if they do, name the "
            'column that orders the rows by `columns="step=NAME"`',
        )


def _check_clocks(table: Table, values: RoleValues, rows: np.ndarray, joined: np.ndarray) -> None:
    """Refuse the file's order where a column of times, which has no role, speaks against it."""
    used = {column.name for group in values.columns.values() for column in group}
    for name in table.names:
        if normalize(name) not in CLOCKS or name in used:
            continue
        backwards = np.zeros(0, bool)
        with contextlib.suppress(InputError, IndexError):  # It need not be a column of times.
            intervals = np.where(joined, np.diff(table.times(name).ravel()[rows]), np.nan)
            # Numbers may be durations, which fall now and then.
            if runs_backwards(intervals) or ((intervals < 0).any() and _has_dates(table, name)):
                backwards = intervals < 0
        if backwards.any():
            raise RowError(
                name,
                int(rows[backwards.argmax() + 1]),
                f"time goes back within an episode. Sort the rows by "
                f"{argument('columns', f'step={name}')}, or keep the file's order by "
                '`columns="step="`',
            )


def _has_dates(table: Table, name: str) -> bool:
    return not np.isnan(table.dates(name)).all()
