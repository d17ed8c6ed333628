"""Finding where a log's episodes end, and whether each terminated or was cut short."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfrl.datasets.table.ordering import Order
from tfrl.datasets.table.role_columns import RoleColumns
from tfrl.datasets.table.roles import END_FLAGS
from tfrl.errors import InputError


class EpisodeEnds(NamedTuple):
    """A flag for each row, with the rows in order."""

    ends: np.ndarray  # The last row of an episode.
    terminated: np.ndarray  # The last row of an episode that terminated.
    gaps: np.ndarray  # The episode goes on after this row, but its next step is missing.
    cuts: np.ndarray | None = None  # An episode ends here, but the next row does follow.


def is_one_row_a_decision(log: RoleColumns) -> bool:
    marks = ("next_observations", "terminals", "timeouts")
    return log.options.time_limit == 1 and not any(role in log for role in marks)


def find_episode_ends(log: RoleColumns, order: Order, jumps: np.ndarray | None) -> EpisodeEnds:
    """In a log with next observations, `jumps` are the rows that do not lead to the next row."""
    final, time_limit = log.final[order.rows], log.options.time_limit
    if is_one_row_a_decision(log):
        return EpisodeEnds(~final, ~final, np.zeros_like(final))
    marked = order.episode_ends.copy()  # The ends that the log itself shows.
    if "episode_starts" in log:
        marked[:-1] |= (log["episode_starts"] == 1)[order.rows[1:]] & ~order.stream_ends[:-1]
    # A flag on the last step belongs to the final observation after it, if there is one.
    followed = np.r_[final[1:], False] & ~marked & ~order.stream_ends
    flags = {role: (log[role] == 1)[order.rows] for role in END_FLAGS if role in log}
    flags = {role: (flag & ~followed) | np.roll(flag & followed, 1) for role, flag in flags.items()}
    for role in flags.keys() & {"episode_ends", "final_rows"}:
        marked |= flags[role]
    # Whether episodes are told apart by something other than how they ended.
    delimited = marked.any() or "episode" in log or "episode_starts" in log
    if delimited:
        _drop_early_flags(log, flags, marked | order.stream_ends)
    elif not flags and jumps is None and time_limit:
        return _cut_stream(log, order, final, time_limit)
    elif not flags and jumps is None:
        raise InputError(
            "the log does not say where episodes end. Any of these columns would do: terminals, "
            "timeouts or done (true on an episode's last row), episode (an id) or episode_starts; "
            'name yours as in `columns="episode=NAME"`, or make each file one episode by '
            '`columns="episode=file"`. If each row is a decision by itself, give '
            "`max_episode_steps=1`, and for one unbroken stream, the steps to cut it into. Its "
            f"columns are: {log.table.listing()}"
        )
    marked = np.logical_or.reduce([marked, *flags.values()])
    marks_timeouts = delimited or not flags.keys() <= {"terminals", "done"}
    if not (marks_timeouts or marked.any() or time_limit or jumps is not None):
        raise InputError(
            f"no episode ends: the {' and '.join(flags)} column is never true. Add a timeouts, "
            "episode or episode_starts column, or give their length by `max_episode_steps`"
        )

    ends = marked | order.stream_ends
    gaps = (order.skipped > 0) & ~ends
    if jumps is not None:
        gaps &= jumps
        unmarked = jumps & ~ends & ~gaps
        note = f"{unmarked.sum():,} rows do not lead to the next row's observation, and were "
        # Where few rows lead to the next, the log is noisy or shuffled, and jumps mark nothing.
        if unmarked.sum() > (~jumps & ~ends).sum() and (flags or delimited):
            remedy = '`columns="stream=NAME,step=NAME"` can put rows in order'
            log.notes.append(f"{note}kept in their episodes; {remedy}")
        elif marks_timeouts:
            gaps |= unmarked
        elif unmarked.any():
            ends |= unmarked
            log.notes.append(f"{note}read as time-outs")
    if gaps.any():
        log.notes.append(f"episodes were cut at {gaps.sum():,} gaps, which no transition crosses")

    counted = ~final + np.roll(order.skipped * gaps, 1)  # Missing steps count towards the limit.
    if time_limit and not (marks_timeouts or final.any()):
        cuts = (_steps_so_far(ends, counted) % time_limit == 0) & ~ends
        ends |= cuts
        if cuts.any():
            log.notes.append(f"nothing marks time-outs, so episodes end every {time_limit} steps")
    if not flags and not delimited:
        log.notes.append("no column marks an episode's end, so no step was read as a terminal")
        return EpisodeEnds(ends, np.zeros_like(ends), gaps)
    unfinished = _unfinished(log, order, ends) & ~final
    return EpisodeEnds(ends, _find_terminals(log, flags, marked, ends, counted, unfinished), gaps)


def _cut_stream(log: RoleColumns, order: Order, final: np.ndarray, length: int) -> EpisodeEnds:
    ends, gaps = order.stream_ends, (order.skipped > 0) & ~order.stream_ends
    log.notes.append(f"nothing marks episodes, so the rows were cut into ones of {length} steps")
    cuts = _steps_so_far(ends | gaps, ~final) % length == 0
    return EpisodeEnds(ends, np.zeros_like(ends), gaps, cuts)


def _unfinished(log: RoleColumns, order: Order, ends: np.ndarray) -> np.ndarray:
    """The ends of episodes whose next row would have come after the file's last one."""
    # Where episodes are interleaved, each one's rows lie some way apart.
    strides = np.diff(order.rows)[~ends[:-1]]
    if not log.options.has_new_rules or (strides < 0).any():  # Then the file's end is no time.
        return np.zeros_like(ends)
    stride = np.median(strides) if len(strides) else 1
    is_last = order.stream_ends if "stream" in log else order.rows + stride >= len(order.rows)
    return ends & is_last


def _drop_early_flags(log: RoleColumns, flags: dict[str, np.ndarray], ends: np.ndarray) -> None:
    """Some logs raise a flag on each of an episode's last few rows. It ends once, on the last."""
    for role in ("terminals", "done"):
        flag = flags.get(role, ends)
        early = flag & ~ends
        if early.any() and np.roll(flag, -1)[early].all() and not flag.all():
            flags[role] = flag & ends
            log.notes.append(
                f"{log.name(role)} is true on {early.sum():,} rows just before an episode's last, "
                "and was read on the last alone"
            )


def _find_terminals(
    log: RoleColumns,
    flags: Mapping[str, np.ndarray],
    marked: np.ndarray,
    ends: np.ndarray,
    counted: np.ndarray,
    unfinished: np.ndarray,
) -> np.ndarray:
    if "terminals" in flags:
        return flags["terminals"]
    if "timeouts" in flags:
        return flags.get("done", marked) & ~flags["timeouts"]
    if time_limit := log.options.time_limit:
        lengths = _steps_so_far(ends, counted)
        if lengths.max() > time_limit:
            raise InputError(
                f"an episode has {lengths.max()} steps, more than the time limit of {time_limit}; "
                "give the log's own limit by `max_episode_steps`"
            )
        return flags.get("done", ends & ~unfinished) & (lengths < time_limit)
    reading = "done was read as a terminal" if "done" in flags else "end was read as a time-out"
    log.notes.append(
        f"nothing tells terminals from time-outs, so every {reading}; "
        "`max_episode_steps` or `env` gives the time limit that tells them apart"
    )
    return flags.get("done", np.zeros_like(ends))


def _steps_so_far(ends: np.ndarray, counted: np.ndarray) -> np.ndarray:
    total = np.cumsum(counted)
    return total - np.maximum.accumulate(np.r_[0, (total * ends)[:-1]])
