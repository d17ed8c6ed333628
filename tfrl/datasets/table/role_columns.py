"""Reading the columns of each role, and checking their cells."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from tfrl.datasets.dataset import abbreviate, any_in_row
from tfrl.datasets.names import normalize
from tfrl.datasets.table import categories, roles
from tfrl.datasets.table.categories import Column
from tfrl.datasets.table.spaces import LoadOptions, is_integral
from tfrl.datasets.table.table import Table
from tfrl.errors import InputError, argument
from tfrl.spaces.labels import key_of

_LEADING_ZERO = r"^\s*0\d+\s*$"
_ANSWER = r"(?i)^\s*(yes|no)\s*$"
# Its square must fit in float64.
_LARGEST_READING = 1e150
# An action that is written NA in a smaller share of the rows is taken to be missing.
_LEAST_NA_SHARE = 0.02


class RoleColumns:
    """A table's columns by role, with their rows in the table's order.

    Attributes:
        named: the roles that the user gave a column, or gave none.
        final: the rows that hold an episode's final observation and no step.
        notes: what was assumed. Each later stage of the reading adds its own.
    """

    def __init__(
        self, table: Table, names: roles.Columns, named: Collection[str], options: LoadOptions
    ) -> None:
        self.table, self.named, self.options, self.notes = table, named, options, table.notes
        table.check_memory({name for group in names.values() for name in group})
        self.columns: dict[str, list[Column]] = {}
        self._names = names
        self._categories = roles.named_categories(table, options.categories, names)
        for role, group in names.items():
            try:
                self.columns[role] = [self._read(role, name) for name in group]
            except InputError as error:
                if role in named or not self._is_dispensable(role, group[0]):
                    raise
                self.notes.append(f"a column was not read as {role}: {error}")
        self._check_shapes()
        self._read_na_actions()
        of_step = self.columns["actions"] + self.columns.get("rewards", [])
        self.final = ~np.any([any_in_row(~np.isnan(each.values)) for each in of_step], axis=0)
        if "final_rows" in self:
            self._add_final_rows()
        self._check_cells()

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> np.ndarray:
        """A role's one column, or its columns side by side."""
        arrays = [column.values for column in self.columns[role]]
        if role not in roles.VECTOR_ROLES:
            return arrays[0].ravel()
        return np.column_stack([array.reshape(len(array), -1) for array in arrays])

    def name(self, role: str) -> str:
        return abbreviate([column.name for column in self.columns[role]], "+")

    def names(self) -> roles.Columns:
        return {role: tuple(each.name for each in group) for role, group in self.columns.items()}

    def _read(self, role: str, name: str) -> Column:
        if role in roles.ID_ROLES:
            return Column(name, self.table.ids(name))
        if role not in roles.SPACE_ROLES:
            return Column(name, (self.table.times if role == "step" else self.table.numbers)(name))
        if role == "next_observations" and self._follows_labels(name):
            return self._as_labels(name)
        is_open = self._takes_its_own_space(role)
        field = self.options.known_fields.get(normalize(name))
        is_typed = is_open and self.options.has_new_rules and self.table.is_category(name)
        is_stated = name in self._categories or is_typed or bool(field and field.labels)
        try:
            column = Column(name, self.table.numbers(name))
        except InputError as error:
            if is_stated or self._are_words(name):
                return self._as_labels(name)
            if is_open and str(error).endswith("is not a number"):
                raise InputError(f"{error}; {categories.if_labels(name)}") from error
            raise
        is_whole = column.width == 1 and is_integral(np.nan_to_num(column.values))
        is_answer = is_whole and self.table.any_matches(name, _ANSWER)
        is_id = is_whole and self.table.any_matches(name, _LEADING_ZERO)
        if is_stated and role == "actions" and column.width == 1:
            is_text = field.is_text if field else is_id or self.table.any_matches(name, "[a-zA-Z]")
            return self._as_labels(name) if is_text else categories.numbers_as_labels(column)
        if is_stated or self._has_known_labels(name, is_id):
            return self._as_labels(name)
        if is_open and self.options.has_new_rules and (is_id or (is_answer and role == "actions")):
            return self._as_labels(name)
        return Column(name, column.values, is_answer=is_answer)

    def _takes_its_own_space(self, role: str) -> bool:
        options = self.options
        return (options.action_space if role == "actions" else options.observation_space) is None

    def _follows_labels(self, name: str) -> bool:
        """Whether a column of next observations pairs up with one of labels."""
        current, following = self.columns["observations"], self._names["next_observations"]
        return len(current) == len(following) and bool(current[following.index(name)].labels)

    def _is_dispensable(self, role: str, name: str) -> bool:
        """Whether a column of a known name may hold something else, as step may hold phases."""
        if role == "step":
            return self._are_words(name) and bool(np.isnan(self.table.dates(name)).all())
        return role in roles.PROBABILITY_ROLES

    def _text(self, name: str) -> pa.DictionaryArray | None:
        try:
            return categories.text_of(self.table, name)
        except InputError:
            return None

    def _are_words(self, name: str) -> bool:
        text = self._text(name)
        return text is not None and (categories.are_words(text) or self._are_known(text))

    def _has_known_labels(self, name: str, is_id: bool) -> bool:
        """Words such as yes and no are 1 and 0, unless a given space has them as labels."""
        may_be = is_id or self.options.labels & {"yes", "no", "true", "false", "none"}
        return bool(may_be and (text := self._text(name)) is not None and self._are_known(text))

    def _are_known(self, text: pa.DictionaryArray) -> bool:
        known = self.options.labels
        return bool(known) and {key_of(each) for each in text.dictionary.to_pylist()} <= known

    def _as_labels(self, name: str) -> Column:
        text = categories.text_of(self.table, name)
        return categories.as_labels(self.table, name, text, self.options.labels)

    def _read_na_actions(self) -> None:
        """NA may be a label, but R also writes it for the missing action of a final row."""
        for column in self.columns["actions"]:
            is_stated = column.name in self._categories or "na" in self.options.labels
            for code in [i for i, label in enumerate(column.labels) if label.casefold() == "na"]:
                rows = column.values == code
                is_unpaid = "rewards" in self and np.isnan(self["rewards"][rows]).all()
                if not is_stated and (
                    is_unpaid or rows.mean() < _LEAST_NA_SHARE or rows.sum() == 1
                ):
                    column.values[rows] = np.nan

    def _add_final_rows(self) -> None:
        """In RLDS, is_last marks a final observation, whose action and reward are padding."""
        last, name = self["final_rows"] == 1, self.name("final_rows")
        used = {normalize(name) for group in self.names().values() for name in group}
        unpaid = "rewards" in self and not np.nan_to_num(self["rewards"][last]).any()
        is_rlds = "next_observations" not in self and (used & {"isfirst", "isterminal"} or unpaid)
        if "final_rows" in self.named:
            self.final |= last
        elif is_rlds and (last & ~self.final).any():
            self.final |= last
            self.notes.append(
                f"the action and reward of each {name} row were left out as padding, as in RLDS; "
                f"{argument('columns', f'episode_ends={name}')} reads them as a step"
            )

    def _check_shapes(self) -> None:
        first = self.columns["rewards" if "rewards" in self else "actions"][0]
        for role, group in self.columns.items():
            for column in group:
                if len(column.values) != len(first.values):
                    raise InputError(
                        f"{self.table.source}: column {column.name!r} has {len(column.values):,} "
                        f"rows, but {first.name!r} has {len(first.values):,}"
                    )
                if not column.width or (role not in roles.VECTOR_ROLES and column.width > 1):
                    problem = f"{column.width} values cannot be a step's {role}"
                    raise self.table.cell_error(column.name, 0, problem)

    def _check_cells(self) -> None:
        """Only a space that is made for the log, or was made for an earlier one, takes gaps."""
        is_open = self.options.observation_space is None or self.options.may_grow
        for role, group in self.columns.items():
            # A row that holds nothing at all is no final observation.
            is_blank = np.all([any_in_row(np.isnan(each.values)) for each in group], axis=0)
            if is_blank.all() and len(group) == 1 and role == "observations":
                raise self.table.cell_error(
                    group[0].name, 0, "the value is missing, as in every row"
                )
            for column in group:
                array, is_lenient = column.values, is_open and role.endswith("observations")
                if role in (*roles.END_FLAGS, "episode_starts", *roles.MASK_ROLES):
                    wrong, fault = (array != 0) & (array != 1), "is not 0, 1, true or false"
                elif array.dtype.kind != "f" or role in roles.PROBABILITY_ROLES:
                    continue
                elif is_lenient and array.ndim <= 2:
                    is_void = (is_blank & self.final).reshape(-1, *[1] * (array.ndim - 1))
                    wrong = (np.abs(array) > np.float64(_LARGEST_READING)) | (
                        np.isnan(array) & is_void
                    )
                    fault = f"is not a finite number below {_LARGEST_READING:g}"
                else:
                    wrong = ~(np.abs(array) <= np.finfo(np.float32).max)
                    fault = "is not finite as a float32"
                if (rows := any_in_row(wrong) & (~self.final | (role == "observations"))).any():
                    row = rows.argmax()
                    value = np.ravel(array[row])[np.argmax(wrong[row])]
                    found = "the value is missing or NaN" if np.isnan(value) else f"{value} {fault}"
                    raise self.table.cell_error(column.name, row, found)
