"""Which numeric actions are a choice among a few values, such as three prices."""

import numpy as np

from tfrl.datasets.table.categories import Column, numbers_as_labels
from tfrl.datasets.table.role_columns import RoleColumns
from tfrl.datasets.table.roles import PROBABILITY_ROLES
from tfrl.datasets.table.spaces import MAX_GUESSED_ACTIONS, is_integral

# Fractions are a choice if there are this few, and each has this many rows on average.
_MOST_FRACTIONS, _ROWS_A_VALUE = 10, 20
_MOST_IDS = 1000


def stated_type(log: RoleColumns) -> str | None:
    """The kind of the actions, where the file or the way that they were logged shows it."""
    if kind := log.table.parts[0].action_type:
        return kind
    columns, options = log.columns["actions"], log.options
    if not options.has_new_rules or options.action_range is not None or len(columns) > 1:
        return None
    values = columns[0].values[~log.final]
    if columns[0].width > 1 or columns[0].labels:
        return None
    count = len(np.unique(values))
    if not is_integral(values):
        is_few = 1 < count <= min(_MOST_FRACTIONS, len(values) / _ROWS_A_VALUE)
        return "discrete" if is_few else None
    is_decision = options.time_limit == 1 or any(role in log for role in PROBABILITY_ROLES)
    return "discrete" if is_decision and count <= _MOST_IDS else None


def label_sparse_choices(log: RoleColumns, kind: str | None) -> None:
    """Discounts of 0, 10 and 20 are three choices, and not the 21 from 0 to 20."""
    columns, options = log.columns["actions"], log.options
    is_open = options.has_new_rules and options.action_range is None and "action_mask" not in log
    if not is_open or any(column.width > 1 for column in columns):
        return
    sparse = [not column.labels and _is_sparse(column, log.final) for column in columns]
    if kind == "discrete" and (any(sparse) or any(column.labels for column in columns)):
        sparse = [not column.labels for column in columns]
    elif any(column.labels for column in columns) or kind == "mixed":
        sparse = [
            flag and is_choice(each, log.final) for each, flag in zip(columns, sparse, strict=True)
        ]
    else:
        return
    for place in np.flatnonzero(sparse):
        columns[place] = labelled = numbers_as_labels(columns[place])
        log.notes.append(
            f"{labelled.name!r} was read as a choice among its {len(labelled.labels)} values"
        )


def is_choice(column: Column, final: np.ndarray) -> bool:
    """Of a column among mixed actions."""
    values = column.values[~final].astype(np.float64)
    is_few = column.width == 1 and is_integral(values) and np.ptp(values) < MAX_GUESSED_ACTIONS
    return bool(column.labels or is_few)


def _is_sparse(column: Column, final: np.ndarray) -> bool:
    """Whether most of the whole numbers in its range never occur, or they go in longer steps."""
    values = np.unique(column.values[~final])
    if not is_integral(values):
        return True
    steps = np.diff(values).astype(np.int64)
    return len(values) > 1 and (np.gcd.reduce(steps) > 1 or steps.sum() >= 2 * len(values))
