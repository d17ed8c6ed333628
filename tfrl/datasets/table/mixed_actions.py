"""The Dict of choices and amounts that a table's action columns stand for."""

import dataclasses

import numpy as np
from gymnasium import spaces

from tfrl.datasets.table.categories import Column
from tfrl.datasets.table.choices import is_choice
from tfrl.datasets.table.role_columns import RoleColumns
from tfrl.datasets.table.spaces import (
    LABELS,
    MAX_GUESSED_ACTIONS,
    fit_actions,
    is_integral,
)
from tfrl.errors import InputError
from tfrl.spaces.labels import LabelledDiscrete
from tfrl.spaces.records import short_name


def are_mixed(log: RoleColumns) -> bool:
    """Whether the user says so, or text or a mask shows a choice beside a column that is none."""
    columns, stated = log.columns["actions"], log.options.action_type
    if stated is not None:
        return stated == "mixed"
    if any(column.labels for column in columns):
        return not all(column.labels for column in columns)
    has_choice = any(is_choice(column, log.final) for column in columns)
    return "action_mask" in log and has_choice and not is_integral(log["actions"][~log.final])


def infer_mixed_space(log: RoleColumns) -> spaces.Dict:
    """A key for each column. `action_range` bounds the amounts, in the order of their columns."""
    columns = log.columns["actions"]
    choices = [column for column in columns if is_choice(column, log.final)]
    amounts = [column for column in columns if not is_choice(column, log.final)]
    if not choices:
        raise InputError(
            f"none of the actions, {log.name('actions')}, is text or holds whole numbers within a "
            f"range of {MAX_GUESSED_ACTIONS}, so none is a choice; give the space by `env`"
        )
    if log.options.source == LABELS and len(choices) > 1:
        raise InputError(f"{LABELS} names the values of one choice, and the actions hold several")
    parts = {column.name: _choice(log, column, len(choices) == 1) for column in choices}
    if amounts:
        options = dataclasses.replace(log.options, action_type="continuous", action_space=None)
        values = np.column_stack([_taken(log, column) for column in amounts])
        box, _, notes = fit_actions(values, options, None)
        log.notes += notes
        edges = np.cumsum([column.width for column in amounts])[:-1]
        lows, highs = (np.split(getattr(box, side), edges) for side in ("low", "high"))
        for column, low, high in zip(amounts, lows, highs, strict=True):
            parts[column.name] = spaces.Box(low, high)
    if len({short_name(each.name) for each in columns}) < len(columns):
        raise InputError(f"two of the actions, {log.name('actions')}, would share a key")
    return spaces.Dict([(short_name(column.name), parts[column.name]) for column in columns])


def _taken(log: RoleColumns, column: Column) -> np.ndarray:
    return column.values[~log.final].reshape(-1, column.width)


def _choice(log: RoleColumns, column: Column, is_alone: bool) -> spaces.Space:
    if log.options.source == LABELS and log.options.action_space is not None:
        return log.options.action_space
    if column.labels:
        return LabelledDiscrete(column.used_labels(~log.final), column.numeric)
    low, high = (int(bound(_taken(log, column))) for bound in (np.min, np.max))
    if is_alone and "action_mask" in log:  # The mask also counts the choices that were never made.
        count = sum(each.width for each in log.columns["action_mask"])
        return spaces.Discrete(count, start=0 if low >= 0 and high < count else low)
    return spaces.Discrete(high - low + 1, start=low)
