"""From a log's columns to observations in a space: one that is given, or one made for them."""

import re
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import RowError, abbreviate, any_in_row
from tfrl.datasets.names import normalize
from tfrl.datasets.table.categories import Column, sorted_labels
from tfrl.datasets.table.role_columns import RoleColumns
from tfrl.datasets.table.spaces import check_scale, unflatten_columns
from tfrl.errors import InputError
from tfrl.spaces.labels import LabelledDiscrete, extended, labels_by_part, with_labels
from tfrl.spaces.leaves import Nested, flat_size, input_name, leaves, with_leaf
from tfrl.spaces.readings import Readings, needs_float64
from tfrl.spaces.records import short_name

NUMBERS = "numbers"  # The key of the numeric columns, where there is text beside them.


def read_observations(
    log: RoleColumns, stored: spaces.Space | None
) -> tuple[spaces.Space, Nested, Nested]:
    """The space, each row's observation, and its next one, or its own if the log has none."""
    current, following = log.columns["observations"], log.columns.get("next_observations", [])
    given = log.options.observation_space
    source = "the file" if given is None else log.options.source
    if given is not None:
        given = _with_news(log, given) if log.options.may_grow else given
        space, order = given, order_by_keys(log, "observations", given)
    elif stored is not None:
        space, order = stored, list(range(len(current)))
    else:
        space, order = _infer_space(log)
    if len(following) == len(current):
        following = [following[i] for i in order]
    elif following and order != sorted(order):
        raise InputError(
            "the next observations are laid out in other columns than the observations; leave "
            'them out by `columns="next_observations="`'
        )
    current = [current[i] for i in order]
    _note_readings(log)
    seen = _fill(space, "observations", current, np.ones_like(log.final), source)
    if given not in (None, stored):
        check_scale("observations", seen, space, source)
    if not following:
        return space, seen, seen
    return space, seen, _fill(space, "next_observations", following, ~log.final, source)


def _note_readings(log: RoleColumns) -> None:
    columns = log.columns["observations"]
    shares = {
        each.name: np.isnan(each.values).mean() for each in columns if each.values.dtype.kind == "f"
    }
    if gaps := [f"{name} ({share:.1%})" for name, share in shares.items() if share]:
        log.notes.append(f"values are missing, which the policy will see, in {abbreviate(gaps)}")
    if answers := [each.name for each in columns if each.is_answer]:
        log.notes.append(f"yes and no were read as 1 and 0 in {abbreviate(answers)}")


def _infer_space(log: RoleColumns) -> tuple[spaces.Space, list[int]]:
    """One vector, unless there is text or a grid; and the columns in the space's order."""
    current, following = log.columns["observations"], log.columns.get("next_observations", [])
    has_grid = any(column.values.ndim > 2 for column in current)
    apart = [i for i, column in enumerate(current) if has_grid or column.labels]
    joined = [i for i in range(len(current)) if i not in apart]
    parts: list[tuple[str, spaces.Space]] = []
    if joined:
        later = [column for column in following if not column.labels]
        parts.append((NUMBERS, _infer_readings(log, [current[i] for i in joined], later)))
    keys = [NUMBERS] * bool(joined) + [short_name(current[i].name) for i in apart]
    for i, key in zip(apart, keys[len(parts) :], strict=True):
        if (key := key if keys.count(key) == 1 else current[i].name) in dict(parts):
            raise InputError(f"the key {key!r} is for the columns of numbers; rename that column")
        parts.append((key, _infer_leaf(log, current[i], following[i : i + 1])))
    return parts[0][1] if len(parts) == 1 else spaces.Dict(parts), joined + apart


def _infer_readings(log: RoleColumns, current: list[Column], following: list[Column]) -> spaces.Box:
    width = sum(column.width for column in current)
    if not log.options.has_new_rules:
        return spaces.Box(-np.inf, np.inf, (width,), np.float32)
    dtype = "float64" if any(needs_float64(column.values) for column in current) else "float32"
    answers = np.repeat([each.is_answer for each in current], [each.width for each in current])
    space = Readings(width, dtype, answers=np.flatnonzero(answers).tolist())
    return space.with_gaps(_gaps(log, current, following))


def _gaps(log: RoleColumns, current: list[Column], following: list[Column]) -> list[int]:
    """The places, among the numbers of these columns, at which some value is missing."""
    gaps: set[int] = set()
    for columns, rows in ((current, slice(None)), (following, ~log.final)):
        flags = [np.ravel(np.isnan(column.values[rows]).any(axis=0)) for column in columns]
        gaps.update(np.flatnonzero(np.concatenate([[], *flags])).tolist())
    return sorted(gap for gap in gaps if gap < sum(column.width for column in current))


def _infer_leaf(log: RoleColumns, column: Column, following: Sequence[Column]) -> spaces.Space:
    if column.labels:
        return LabelledDiscrete(_labels(log, column, following))
    if np.isnan(column.values).any():
        raise RowError(
            column.name, any_in_row(np.isnan(column.values)).argmax(), "the value is missing"
        )
    if column.values.dtype == np.uint8 and column.values.ndim > 2:
        return spaces.Box(0, 255, column.values.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, column.values.shape[1:] or (1,), np.float32)


def _labels(log: RoleColumns, column: Column, following: Sequence[Column]) -> list[str]:
    if not all(each.labels for each in following):
        raise RowError(following[0].name, 0, f"it holds numbers, but {column.name!r} text")
    labels = column.used_labels(np.ones_like(log.final))
    later = [label for each in following for label in each.used_labels(~log.final)]
    return sorted_labels(labels + later) if later else labels


def _with_news(log: RoleColumns, space: spaces.Space) -> spaces.Space:
    """An agent's space, with this log's further labels and gaps."""
    current, following = log.columns["observations"], log.columns.get("next_observations", [])
    paths = {input_name(path): path for path in leaves(space)}
    for i, column in enumerate(current):
        if not (field := log.options.known_fields.get(normalize(column.name))):
            continue
        leaf, later = leaves(space)[paths[field.leaf]], following[i : i + 1]
        if field.labels and column.labels:
            leaf = with_labels(leaf, [extended(field.labels, _labels(log, column, later))])
        elif isinstance(leaf, Readings) and _gaps(log, [column], later):
            leaf = leaf.with_gaps([field.place])
        space = with_leaf(space, paths[field.leaf], leaf)
    return space


def order_by_keys(log: RoleColumns, role: str, space: spaces.Space) -> list[int]:
    """The columns in the order of a Dict's keys, where their names tell it."""
    columns = log.columns[role]
    listed, widths = list(range(len(columns))), [column.width for column in columns]
    sizes = {".".join(map(str, path)): flat_size(leaf) for path, leaf in leaves(space).items()}
    if not isinstance(space, spaces.Dict) or len(sizes) == 1 or sum(widths) != flat_size(space):
        return listed
    keys = list(sizes)
    named = keys_named(columns, keys)
    spare = [key for key in keys if key not in named]
    chosen = [key or (spare[0] if len(spare) == 1 else "") for key in named]
    if sizes == {key: sum(widths[i] for i in listed if chosen[i] == key) for key in keys}:
        return sorted(listed, key=lambda i: keys.index(chosen[i]))
    in_turn = np.repeat(keys, list(sizes.values()))[np.cumsum(widths) - widths]
    if all(key in ("", turn) for key, turn in zip(named, in_turn, strict=True)):
        log.notes.append(f"the columns of {role} fill the keys {abbreviate(keys)}, in turn")
        return listed
    raise InputError(
        f"the columns {log.name(role)} do not match the keys that {log.options.source} "
        f"gives, {abbreviate([f'{key} ({size})' for key, size in sizes.items()])}; list them in "
        f'that order, as in `columns="{role}=NAME+NAME"`, or name each after its key'
    )


def keys_named(columns: Sequence[Column], keys: Sequence[str]) -> list[str]:
    """The key that each column is named after, as stock, stock_2 or obs.stock are, or else ""."""

    def words_before(name: str, key: str) -> int | None:
        words = re.findall(r"[^\W_]+", name)
        for count in range(len(words)):
            rest = normalize("".join(words[count:]))
            if normalize(key) in (rest, rest.rstrip("0123456789")):
                return count
        return None

    found = [
        {key: count for key in keys if (count := words_before(column.name, key)) is not None}
        for column in columns
    ]
    # Beside a column named stock, max_stock is something else.
    closest = {key: min((each[key] for each in found if key in each), default=0) for key in keys}
    return [
        max((key for key in each if each[key] == closest[key]), key=len, default="")
        for each in found
    ]


def _fill(
    space: spaces.Space, role: str, columns: Sequence[Column], needed: np.ndarray, source: str
) -> Nested:
    """A batch in `space`, from columns in its order. Only the `needed` rows must hold values."""
    labels = []  # For each number of an observation.
    for leaf in leaves(space).values():
        labels += labels_by_part(leaf) or [[]] * flat_size(leaf)
    arrays, start = [column.values for column in columns], 0
    for i, column in enumerate(columns):
        if column.labels and start < len(labels):
            if not labels[start]:
                problem = f"{column.labels[0]!r} is text, where {source} gives numbers"
                raise RowError(column.name, 0, problem)
            arrays[i] = column.numbered_by(labels[start], source, needed)
        start += column.width
    return unflatten_columns(space, role, arrays, source)
