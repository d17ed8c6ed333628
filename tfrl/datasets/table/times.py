"""Dates as seconds, and what the intervals between times say about the rows."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from tfrl.datasets.table.cells import CellError

# Columns of these names order the rows only if they are named as `step`.
CLOCKS = ("time", "timestamp", "date", "datetime")

_SHORT_YEAR = re.compile(r"^(\d\d?[-./]\w{1,3}[-./])(\d\d)\b")


def to_seconds(text: pa.DictionaryArray) -> np.ndarray:
    """Each row's date, in the format of the first, or NaN where it has none.

    01/02/2024 has two readings. Where both fit every row, they must agree on the rows' order.
    """
    labels, codes = text.dictionary.to_pandas(), text.indices.fill_null(-1).to_numpy()
    readings = [_read(labels, form) for form in _formats(labels[0])] if len(labels) else []
    if not readings:
        return np.full(len(text), np.nan)
    fewest = min(np.isnan(reading).sum() for reading in readings)
    readings = [reading for reading in readings if np.isnan(reading).sum() == fewest]
    first, last = np.argsort(readings[0], kind="stable"), np.argsort(readings[-1], kind="stable")
    if len(moved := first[first != last]):
        problem = "may have the day or the month first; write dates as 2024-01-31"
        raise CellError(np.argmax(codes == moved[0]), f"{labels[moved[0]]!r} {problem}")
    # Monthly dates, read with the day and the month swapped, would be full of gaps.
    seconds = min(readings, key=lambda reading: count_skipped(np.diff(np.unique(reading))).sum())
    return np.r_[seconds, np.nan][codes]


def count_skipped(intervals: np.ndarray) -> np.ndarray:
    """How many steps are missing in each interval. One that is NaN or not positive has none."""
    known = intervals > 0
    if not known.any():
        return np.zeros(len(intervals), np.int64)
    lengths = intervals[known]
    # A counter is exact. A clock jitters, and months differ in length.
    usual = 1 if lengths.min() == 1 else np.quantile(lengths, 0.5, method="lower")
    return np.where(known, np.clip(np.round(intervals / usual) - 1, 0, 2**31), 0).astype(np.int64)


def runs_backwards(intervals: np.ndarray) -> bool:
    return bool((intervals < 0).any() and not (intervals > 0).any())


def _formats(example: str) -> list[str]:
    if re.match(r"\d{4}-\d\d(-|$)", example):
        return ["ISO8601"]
    if re.fullmatch(r"[-+]?\d*[.,]?\d*", example):
        return []
    if re.fullmatch(r"[A-Za-z]{3}-\d\d", example):
        return ["%b-%y"]  # How a spreadsheet shows a month.
    padded = _SHORT_YEAR.sub(r"\g<1>20\2", example)  # pandas finds only years of four digits.
    with warnings.catch_warnings(action="ignore"):  # It warns where only the other order fits.
        day_first = [False] if re.match(r"\d{4}", example) else [False, True]
        found = [guess_datetime_format(padded, dayfirst=each) for each in day_first]
    year = "%Y" if padded == example else "%y"
    return [form.replace("%Y", year) for form in dict.fromkeys(found) if form]


def _read(labels: pd.Series, form: str) -> np.ndarray:
    dates = pd.to_datetime(labels, format=form, errors="coerce", utc=True)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
