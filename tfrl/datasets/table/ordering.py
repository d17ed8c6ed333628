"""Putting a log's rows in order of stream, episode and step, or saying why that is in doubt."""

import contextlib
import dataclasses

import numpy as np
import pandas as pd

from tfrl.datasets.dataset import RowError
from tfrl.datasets.names import normalize
from tfrl.datasets.table.role_columns import RoleColumns
from tfrl.datasets.table.roles import END_FLAGS, ID_ROLES
from tfrl.datasets.table.times import CLOCKS, count_skipped, runs_backwards
from tfrl.errors import InputError, argument


@dataclasses.dataclass(frozen=True)
class Order:
    """`rows` lists the table's rows in order. The other arrays hold a value for each of those."""

    rows: np.ndarray
    stream_ends: np.ndarray  # The last row of a stream, whether or not its episode is over.
    episode_ends: np.ndarray  # Within a stream, the next row has another id, or steps start again.
    skipped: np.ndarray  # How many steps are missing before the next row.


def file_order(log: RoleColumns) -> Order:
    """For rows that have nothing to do with each other."""
    rows = np.arange(len(log.final))
    if "episode" in log and (again := pd.Index(_ids(log, "episode")).duplicated()).any():
        problem = (
            "the episode has an earlier row, but the time limit is 1. If each row is a decision "
            'by itself, pass `columns="episode="`'
        )
        raise RowError(log.name("episode"), again.argmax(), problem)
    if log.final.any():
        raise RowError(log.name("actions"), log.final.argmax(), "the value is missing")
    return Order(rows, rows == rows[-1], rows < rows[-1], np.zeros_like(rows))


def order_rows(log: RoleColumns) -> Order:
    streams, episodes = (_ids(log, role) for role in ID_ROLES)
    rows, keys = np.lexsort((episodes, streams)), [role for role in ID_ROLES if role in log]
    stream_ends = np.r_[np.diff(streams[rows]) != 0, True]
    episode_ends = np.r_[np.diff(episodes[rows]) != 0, False] & ~stream_ends
    # `same` and `flagged` hold a value for each row and the one after it.
    same = ~(stream_ends | episode_ends)[:-1]
    if "step" in log:
        by_step = np.lexsort((log["step"], episodes, streams))  # An empty step sorts last.
        # Steps that repeat give no order, so the file's is kept, and they are checked against it.
        if not (same & (np.diff(log["step"][by_step]) == 0)).any():
            rows, keys = by_step, [*keys, "step"]
    flags = [(log[role] == 1)[rows[:-1]] for role in END_FLAGS if role in log]
    starts = (log["episode_starts"] == 1)[rows[1:]] if "episode_starts" in log else same & False
    flagged = np.logical_or.reduce([starts, *flags])

    skipped = np.zeros(len(rows), np.int64)
    if "step" in log:
        restarts = _find_restarts(log, rows, same, flagged)
        episode_ends[:-1] |= restarts
        if log.options.step_gaps != "join":
            skipped[:-1] = _find_gaps(log, rows, same & ~restarts & ~flagged)
    else:
        if len(log.table.parts) > 1:
            _check_files(log, rows, same & ~flagged, episodes)
        if "step" not in log.named:
            _check_clocks(log, rows, same & ~flagged)
    if (np.diff(rows) < 0).any():
        log.notes.append(f"the rows were sorted by {', then '.join(map(log.name, keys))}")
    return Order(rows, stream_ends, episode_ends, skipped)


def _ids(log: RoleColumns, role: str) -> np.ndarray:
    """One id a row from all of a role's columns, counted in order of first appearance."""
    ids = np.zeros(len(log.final), np.int32)
    for column in log.columns.get(role, []):
        ids = pd.factorize(ids * np.int64(column.values.max() + 1) + column.values)[0]
    return ids


def _find_restarts(
    log: RoleColumns, rows: np.ndarray, same: np.ndarray, flagged: np.ndarray
) -> np.ndarray:
    """Where steps stop rising, which only a new episode explains."""
    steps, final = log["step"][rows], log.final[rows]
    intervals = np.diff(steps)
    restarts = same & (intervals <= 0) & ~final[1:]
    flagged = flagged | final[:-1]
    from_first = steps[1:] == np.fmin.reduce(steps)
    unexplained = restarts & ~(flagged & ((intervals < 0) | from_first))
    # With no ids, a count that always goes back to its first value marks episodes by itself.
    counts_anew = from_first & ((intervals < 0) | flagged)
    if not unexplained.any() or ("episode" not in log and counts_anew[restarts].all()):
        return restarts
    ids = log.name("episode") if "episode" in log else "NAME"
    raise RowError(
        log.name("step"),
        rows[unexplained.argmax() + 1],
        "the step repeats or goes back within an episode. Remove a doubled row; or give each "
        f"episode its own id, as in {argument('columns', f'episode=file+{ids}')} or with another "
        'column in place of file; or name interleaved environments by `columns="stream=NAME"`; '
        'or keep the file\'s order by `columns="step="`',
    )


def _find_gaps(log: RoleColumns, rows: np.ndarray, joined: np.ndarray) -> np.ndarray:
    skipped = count_skipped(np.where(joined, np.diff(log["step"][rows]), np.nan))
    # One counter over all the streams skips in each, though no row is missing.
    if not skipped.any() or (np.diff(np.sort(log["step"])) == 1).all():
        return np.zeros_like(skipped)
    if log.options.step_gaps is None and "next_observations" not in log:
        raise RowError(
            log.name("step"),
            rows[(skipped > 0).argmax() + 1],
            f"the step jumps here, in one of {np.count_nonzero(skipped):,} gaps. If rows are "
            'missing, pass `step_gaps="cut"`; if steps are uneven, pass `step_gaps="join"`',
        )
    return skipped


def _check_files(
    log: RoleColumns, rows: np.ndarray, joined: np.ndarray, episodes: np.ndarray
) -> None:
    """With no steps, an episode goes on into another file only if its id plainly does."""
    crossing = joined & (np.diff(log.table.part_of_row()[rows]) != 0)
    ids = "file"
    if "episode" in log:
        crossing &= (np.diff(rows) != 1) | (episodes[rows[1:]] == episodes[0])
        ids += "+" + log.name("episode")
    if crossing.any() and ("episode" in log or "next_observations" not in log):
        raise RowError(
            log.name("episode" if "episode" in log else "actions"),
            rows[crossing.argmax() + 1],
            "this row may go on with an episode of an earlier file, or start one. If files never "
            f"share an episode, pass {argument('columns', f'episode={ids}')}; if they do, name the "
            'column that orders the rows by `columns="step=NAME"`',
        )


def _check_clocks(log: RoleColumns, rows: np.ndarray, joined: np.ndarray) -> None:
    """Refuse the file's order where a column of times, which has no role, speaks against it."""
    used = {name for names in log.names().values() for name in names}
    for name in log.table.names:
        if normalize(name) not in CLOCKS or name in used:
            continue
        backwards = np.zeros(0, bool)
        with contextlib.suppress(InputError, IndexError):  # It need not be a column of times.
            intervals = np.where(joined, np.diff(log.table.times(name).ravel()[rows]), np.nan)
            falls = intervals < 0
            # Numbers may be durations, which fall now and then.
            has_dates = falls.any() and np.isfinite(log.table.dates(name)).any()
            if has_dates or runs_backwards(intervals):
                backwards = falls
        if backwards.any():
            raise RowError(
                name,
                rows[backwards.argmax() + 1],
                "time goes back within an episode. Sort the rows by "
                f"{argument('columns', f'step={name}')}, or keep the file's order by "
                '`columns="step="`',
            )
