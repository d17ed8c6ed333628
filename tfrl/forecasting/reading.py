"""Reading one column of a table as a series, oldest value first."""

import contextlib
import os
import re
import warnings
from pathlib import Path

import numpy as np

from tfrl.datasets.formats.files import read_table
from tfrl.datasets.names import normalize
from tfrl.datasets.table.roles import matching
from tfrl.datasets.table.table import Table
from tfrl.datasets.table.times import CLOCKS, count_skipped, runs_backwards
from tfrl.errors import InputError, argument

_COUNTERS = (*CLOCKS, "year", "month", "week", "day", "period", "step", "t")


def read_series(
    path: str | os.PathLike[str], column: str, encoding: str | None = None
) -> np.ndarray:
    """The column's values as float64. Each row that is moved or left out gets a warning."""
    location = Path(path).expanduser()
    table = read_table(location, lambda name: bool(matching(column, [name])), encoding)
    names = matching(column, table.names)
    if len(names) != 1:
        raise InputError(
            f"{argument('column', column)} names {len(names) or 'none'} of the columns of {path}: "
            + table.listing()
        )
    table.check_memory(names)
    name, notes = names[0], table.notes
    values = table.numbers(name)
    if values.size != len(values):
        raise table.cell_error(name, 0, f"{values[0].size} values, but a series has one a row")
    values = values.ravel().astype(np.float64)

    clock, times = _find_times(table, name, len(values))
    count = len(values) if clock is None else _count_dated_rows(table, clock, times)
    if count < len(values):
        notes.append(f"{len(values) - count} closing rows have no {clock!r}, and were left out")
    values, times = values[:count], times[:count]
    if (wrong := ~np.isfinite(values)).any():
        value = values[wrong.argmax()]
        problem = "the value is missing" if np.isnan(value) else f"{value} is not finite"
        raise table.cell_error(name, wrong.argmax(), problem)
    if np.isnan(times[-1]) and _ends_in_its_total(values):
        problem = "the value is the sum of those above it; remove a closing total"
        raise table.cell_error(name, count - 1, problem)
    _check_empty_rows(table, name, times)

    if clock is not None:
        order = _oldest_first(table, clock, times)
        if (np.diff(order) < 0).any():
            notes.append(f"the rows were sorted by {clock!r}, oldest first")
        intervals, values = np.diff(times[order]), values[order]
        if gaps := np.count_nonzero(count_skipped(intervals)):
            notes.append(f"{clock!r} has {gaps:,} gaps, and the values around each were joined")
        if repeats := np.count_nonzero(intervals == 0):
            notes.append(f"{clock!r} repeats on {repeats:,} rows, which were all kept")
    for note in notes:
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return values


def _find_times(table: Table, series: str, rows: int) -> tuple[str | None, np.ndarray]:
    """A column of dates, or else a counter of a known name that only rises or only falls."""
    others = [name for name in table.names if name != series]
    counters = [name for name in others if normalize(name) in _COUNTERS]
    for name in dict.fromkeys(counters + others[:3]):
        try:
            times = table.dates(name)
        except InputError as error:
            if "day or the month" in str(error):
                raise
            continue
        if len(times) == rows and np.isfinite(times).mean() > 0.5:
            return name, times
    for name in counters:
        with contextlib.suppress(InputError):
            times = table.times(name)
            intervals = np.diff(times.ravel())
            if times.shape == (rows,) and (runs_backwards(intervals) or runs_backwards(-intervals)):
                return name, times
    return None, np.full(rows, np.nan)


def _count_dated_rows(table: Table, clock: str, times: np.ndarray) -> int:
    """The rows above any closing ones that have a word, or nothing, in place of a time."""
    count, text = len(times), table.text(clock)
    while np.isnan(times[count - 1]) and not re.match(r"\d", text[count - 1].as_py() or ""):
        count -= 1
    return count


def _ends_in_its_total(values: np.ndarray) -> bool:
    above = values[:-1]
    stands_out = len(above) > 2 and abs(values[-1]) > 2 * np.abs(above).max()
    return bool(stands_out and np.isclose(values[-1], above.sum(), rtol=1e-3))


def _check_empty_rows(table: Table, name: str, times: np.ndarray) -> None:
    """An empty row is a missing value, unless the times on either side show that none is."""
    intervals = np.abs(np.diff(times))
    doubtful = ~(intervals > 0) | (count_skipped(intervals) > 0)
    start = 0
    for part in table.parts:
        if part.row_numbers is not None:
            doubts = doubtful[start : start + part.rows - 1]
            empty = (np.diff(part.row_numbers)[: len(doubts)] > 1) & doubts
            if empty.any():
                raise InputError(
                    f"{part.source}, column {name!r}, row {part.row_numbers[empty.argmax()] + 1}: "
                    "the row is empty, so a value may be missing; fill it in or remove the row"
                )
        start += part.rows


def _oldest_first(table: Table, clock: str, times: np.ndarray) -> np.ndarray:
    dated = np.flatnonzero(np.isfinite(times))
    falls = np.diff(times[dated]) < 0
    if not falls.any():
        return np.arange(len(times))
    if len(np.unique(times[dated])) < len(times):
        raise table.cell_error(
            clock,
            dated[falls.argmax() + 1],
            "time goes back here, and some rows share a time or have none, so their order is in "
            "doubt; keep one series in the file, and sort it oldest first",
        )
    return np.argsort(times)
