"""Reading the columns of each role, and checking their cells."""

import dataclasses
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from tfrl.datasets.dataset import RowError, abbreviate, any_in_row
from tfrl.datasets.names import normalize
from tfrl.datasets.table import roles
from tfrl.datasets.table.cells import matches
from tfrl.datasets.table.spaces import LoadOptions
from tfrl.datasets.table.table import Table
from tfrl.errors import InputError, argument

_MOST_LABELS = 1000
_STARTS_AS_A_NUMBER = r"^[^\pL\d]*\d|^[\[(#]"
# A number as Python prints it, such as tensor(3) or np.float64(2.5), or after its currency.
_WRAPPED_NUMBER = (
    r"(?i)^<?(\w+\.)*(\w*tensor|\w*array|(b?float|u?int)\d*|decimal|fraction)[(:].*\d"
    r"|^(\pL{1,3}\p{Sc}|eur|usd|gbp|jpy|chf|cny|inr|cad|aud|sek|dkk|nok)\.? ?-?[\d.,]+$"
)
_FRACTION = r"^\D*[^\pL\d]\d+[.,]\d+([^.\d]|$)"
# A few texts such as "engine 1.6" are labels. More than this many are measurements.
_MOST_LABELS_WITH_FRACTIONS = 20


@dataclasses.dataclass(frozen=True)
class Column:
    """Numbers, with NaN for missing values. In a column of text they are indices of `labels`."""

    name: str
    values: np.ndarray
    labels: Sequence[str] = ()

    @property
    def width(self) -> int:
        return self.values[0].size

    def numbered_by(self, labels: Sequence[str], source: str, needed: np.ndarray) -> np.ndarray:
        """The text as indices of `labels`, which must hold that of the `needed` rows."""
        index = {label.casefold(): number for number, label in enumerate(labels)}
        indices = np.array([*(index.get(label.casefold(), -1) for label in self.labels), -1])
        codes = indices[np.nan_to_num(self.values, nan=-1).astype(np.int64)]
        if (unknown := needed & (codes < 0)).any():
            label, known = self.labels[int(self.values[unknown][0])], [*map(repr, labels)]
            problem = f"{label!r} is not a label that {source} gives: {abbreviate(known)}"
            raise RowError(self.name, unknown.argmax(), problem)
        return np.maximum(codes, 0)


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
        for role, group in names.items():
            try:
                self.columns[role] = [self._read(role, name) for name in group]
            except InputError as error:
                if role in named or not self._is_dispensable(role, group[0]):
                    raise
                self.notes.append(f"a column was not read as {role}: {error}")
        self._check_shapes()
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
        try:
            numbers = self.table.numbers(name)
        except InputError:
            if (text := self._words(name)) is None:
                raise
            return self._as_labels(name, text)
        # "yes" and "no" are 1 and 0, unless a given space has them as labels.
        known = self.options.labels
        text = self._words(name) if known & {"yes", "no", "true", "false", "none"} else None
        if text is not None and {each.casefold() for each in text.dictionary.to_pylist()} <= known:
            return self._as_labels(name, text)
        return Column(name, numbers)

    def _is_dispensable(self, role: str, name: str) -> bool:
        """Whether a column of a known name may hold something else, as step may hold phases."""
        if role == "step":
            return self._words(name) is not None and bool(np.isnan(self.table.dates(name)).all())
        return role in roles.PROBABILITY_ROLES

    def _words(self, name: str) -> pa.DictionaryArray | None:
        """A column's text, unless it holds numbers: a typo or a unit must not make labels."""
        try:
            text = self.table.text(name)
        except InputError:
            return None
        labels = text.dictionary
        if not len(labels) or matches(labels, _STARTS_AS_A_NUMBER).any():
            return None
        if {each.casefold() for each in labels[:_MOST_LABELS].to_pylist()} <= self.options.labels:
            return text
        most = min(_MOST_LABELS_WITH_FRACTIONS, max(len(text) / 2, 2))
        is_measured = matches(labels, _FRACTION).sum() > most
        return None if is_measured or matches(labels, _WRAPPED_NUMBER).any() else text

    def _as_labels(self, name: str, text: pa.DictionaryArray) -> Column:
        if len(text.dictionary) > _MOST_LABELS:
            raise InputError(
                f"{self.table.source}: column {name!r} holds {len(text.dictionary):,} different "
                f"texts, and a choice takes at most {_MOST_LABELS:,}; leave it out of `columns`"
            )
        labels, codes = text.dictionary.to_pylist(), text.indices.to_numpy(zero_copy_only=False)
        spellings: dict[str, str] = {}
        for code, label in enumerate(labels):
            key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
            other = spellings.setdefault(key, label)
            if len(pair := {label.casefold(), other.casefold()}) > 1 and pair - self.options.labels:
                problem = f"{label!r} and {other!r} may be one label; respell one of them"
                raise self.table.cell_error(name, np.argmax(codes == code), problem)
        return Column(name, codes.astype(np.float64), labels)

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
        for role, group in self.columns.items():
            for column in group:
                array = column.values
                if role in (*roles.END_FLAGS, "episode_starts", *roles.MASK_ROLES):
                    wrong, fault = (array != 0) & (array != 1), "is not 0, 1, true or false"
                elif array.dtype.kind == "f" and role not in roles.PROBABILITY_ROLES:
                    wrong = ~(np.abs(array) <= np.finfo(np.float32).max)
                    fault = "is not finite as a float32"
                else:
                    continue
                if (rows := any_in_row(wrong) & (~self.final | (role == "observations"))).any():
                    row = rows.argmax()
                    value = np.ravel(array[row])[np.argmax(wrong[row])]
                    found = "the value is missing or NaN" if np.isnan(value) else f"{value} {fault}"
                    raise self.table.cell_error(column.name, row, found)
