"""Reading the columns of each role, and checking their cells."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from tfrl.datasets.cells import Text, matches
from tfrl.datasets.columns import ID_ROLES, MASK_ROLES, SPACE_ROLES, VECTOR_ROLES, Columns
from tfrl.datasets.dataset import RowError, abbreviate, any_in_row
from tfrl.datasets.names import normalize
from tfrl.datasets.tables import Table
from tfrl.errors import InputError, argument

END_FLAGS = ("terminals", "timeouts", "done", "episode_ends", "final_rows")
FLAGS = (*END_FLAGS, "episode_starts")
PROBABILITY_ROLES = ("action_probability", "action_log_probability")

_LARGEST = np.finfo(np.float32).max
_MOST_LABELS = 1000


@dataclasses.dataclass(frozen=True)
class Column:
    """Numbers, with NaN for missing values. In a column of text they are places in `labels`."""

    name: str
    values: np.ndarray
    labels: Sequence[str] = ()

    @property
    def width(self) -> int:
        return self.values[0].size

    def used_labels(self, rows: np.ndarray | slice = slice(None)) -> list[str]:
        places = np.unique(self.values[rows])
        return [self.labels[int(place)] for place in places[~np.isnan(places)]]

    def in_terms_of(self, labels: Sequence[str], source: str, needed: np.ndarray) -> np.ndarray:
        """The text as places in `labels`, which must hold that of the `needed` rows."""
        place = {label.casefold(): number for number, label in enumerate(labels)}
        places = np.array([*(place.get(label.casefold(), -1) for label in self.labels), -1])
        codes = places[np.nan_to_num(self.values, nan=-1).astype(np.int64)]
        if (unknown := needed & (codes < 0)).any():
            row = int(unknown.argmax())
            known = abbreviate([repr(label) for label in labels])
            label = self.labels[int(self.values[row])]
            raise RowError(self.name, row, f"{label!r} is not a label that {source} gives: {known}")
        return np.maximum(codes, 0)


@dataclasses.dataclass
class RoleValues:
    """A table's columns by role, with their rows in the table's order."""

    columns: dict[str, list[Column]]
    final: np.ndarray  # The rows that hold an episode's final observation and no step.
    notes: list[str]

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> np.ndarray:
        """A role's one column, or its columns side by side."""
        arrays = [column.values for column in self.columns[role]]
        if role not in VECTOR_ROLES:
            return arrays[0].ravel()
        return np.column_stack([array.reshape(len(array), -1) for array in arrays])

    def name(self, role: str) -> str:
        return abbreviate([column.name for column in self.columns[role]], "+")


def read_roles(
    table: Table, roles: Columns, named: Collection[str], known_labels: Collection[str]
) -> RoleValues:
    """`named` are the roles that the user gave, and `known_labels` those of the target spaces."""
    table.check_memory(name for names in roles.values() for name in names)
    columns, notes = {}, []
    for role, names in roles.items():
        try:
            columns[role] = [_read(table, role, name, known_labels) for name in names]
        except InputError as error:
            if role in named or not _is_dispensable(table, role, names[0]):
                raise
            notes.append(f"a column was not read as {role}: {error}")
    first = columns["rewards" if "rewards" in columns else "actions"][0]
    for role, group in columns.items():
        for column in group:
            if len(column.values) != len(first.values):
                raise InputError(
                    f"{table.source}: column {column.name!r} has {len(column.values):,} rows, but "
                    f"{first.name!r} has {len(first.values):,}"
                )
            if not column.width or (role not in VECTOR_ROLES and column.width > 1):
                problem = f"{column.width} values cannot be a step's {role}"
                raise table.cell_error(column.name, 0, problem)

    # Some logs close an episode with a row that holds only its final observation.
    of_step = [column.values for column in columns["actions"] + columns.get("rewards", [])]
    final = np.logical_and.reduce([~any_in_row(~np.isnan(array)) for array in of_step])
    values = RoleValues(columns, final, notes)
    if "final_rows" in values:
        _settle_final_rows(values, "final_rows" in named)
    _check_cells(table, values)
    return values


def _read(table: Table, role: str, name: str, known_labels: Collection[str]) -> Column:
    if role in ID_ROLES:
        return Column(name, table.ids(name))
    if role == "step":
        return Column(name, table.times(name))
    try:
        numbers = table.numbers(name)
    except InputError:
        if role not in SPACE_ROLES or (text := _words(table, name)) is None:
            raise
        return _as_choices(table, name, text)
    # "yes" and "no" are 1 and 0, unless they are labels of a choice that also has others.
    if role in SPACE_ROLES and {"yes", "no", "true", "false", "none"} & set(known_labels):
        text = _words(table, name)
        if text and {label.casefold() for label in text.labels.to_pylist()} <= set(known_labels):
            return _as_choices(table, name, text)
    return Column(name, numbers)


def _words(table: Table, name: str) -> Text | None:
    """A column's text, unless a cell starts as a number does: a slip must not make them choices."""
    try:
        text = table.text(name)
    except InputError as error:
        if "`encoding=" in str(error):
            raise
        return None
    numeric = matches(text.labels, r"^[^\pL\d]*\d|^[\[(#]")
    return None if numeric.any() or not len(text.labels) else text


def _as_choices(table: Table, name: str, text: Text) -> Column:
    if len(text.labels) > _MOST_LABELS:
        raise InputError(
            f"{table.source}: column {name!r} holds {len(text.labels):,} different texts, and a "
            f"choice takes at most {_MOST_LABELS:,}; leave it out of `columns`"
        )
    return Column(name, np.where(text.missing, np.nan, text.codes), text.labels.to_pylist())


def _is_dispensable(table: Table, role: str, name: str) -> bool:
    """Whether a column that only its name suggested can be something else, such as phases."""
    if role == "step":
        return _words(table, name) is not None and bool(np.isnan(table.dates(name)).all())
    return role in PROBABILITY_ROLES


def _settle_final_rows(values: RoleValues, named: bool) -> None:
    """In RLDS, is_last marks a final observation, whose action and reward are padding."""
    last, name = values["final_rows"] == 1, values.name("final_rows")
    others = {normalize(column.name) for group in values.columns.values() for column in group}
    paid = "rewards" not in values or np.nan_to_num(values["rewards"][last]).any()
    is_rlds = "next_observations" not in values and (others & {"isfirst", "isterminal"} or not paid)
    if named or is_rlds:
        if (last & ~values.final).any() and not named:
            values.notes.append(
                f"the action and reward of each {name} row were left out as padding, as in RLDS; "
                f"{argument('columns', f'episode_ends={name}')} reads them as a step"
            )
        values.final |= last


def _check_cells(table: Table, values: RoleValues) -> None:
    for role, group in values.columns.items():
        for column in group:
            array = column.values
            if role in (*FLAGS, *MASK_ROLES):
                wrong, problem = (array != 0) & (array != 1), "is not 0, 1, true or false"
            elif array.dtype.kind == "f" and role not in PROBABILITY_ROLES:
                wrong, problem = ~(np.abs(array) <= _LARGEST), "is not finite as a float32"
            else:
                continue
            rows = any_in_row(wrong) & (~values.final | (role == "observations"))
            if rows.any():
                index = rows.argmax()
                value = np.ravel(array[index])[np.argmax(wrong[index])]
                problem = "the value is missing or NaN" if np.isnan(value) else f"{value} {problem}"
                raise table.cell_error(column.name, index, problem)
