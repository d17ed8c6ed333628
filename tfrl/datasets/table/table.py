"""A table of named columns, whose rows may lie in several files."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.datasets.dataset import abbreviate
from tfrl.datasets.names import normalize
from tfrl.datasets.table import cells
from tfrl.datasets.table.cells import CellError, Cells
from tfrl.datasets.table.times import to_seconds
from tfrl.errors import InputError, TfrlError
from tfrl.runtime.memory import available_memory

FILE = "file"  # Stands for a column that says which file each row is from.
NAME_THE_ENCODING = 'give the file\'s encoding, as in `encoding="cp1252"` or `encoding="utf-16"`'

# At its peak, loading holds the columns, the transitions made of them, and indices for each row.
_COPIES = 4
_BYTES_A_ROW = 100

T = TypeVar("T")


class LazyColumn(NamedTuple):
    """It is read only if it plays a role, so an unused column may hold anything."""

    name: str
    size: int  # In bytes, once unpacked.
    read: Callable[[], Cells | pa.ChunkedArray]


@dataclasses.dataclass(frozen=True)
class Part:
    """What a reader finds in one file, sheet or DataFrame."""

    source: str
    rows: int
    columns: Sequence[LazyColumn]
    metadata: str | bytes | None = None  # The JSON that tfrl saves with a dataset.
    action_type: str | None = None  # "discrete" or "continuous", if the format says.
    row_numbers: np.ndarray | None = None  # As a spreadsheet shows them, from 1.
    parse: Callable[[Cells], np.ndarray] = cells.to_numbers
    notes: Sequence[str] = ()
    categories: Collection[str] = ()  # The columns whose type says that they are.
    has_unit_actions: bool = False  # Actions are logged with their bounds at -1 and 1.

    def read(self, name: str, convert: Callable[[Cells], T]) -> T:
        found = [column for column in self.columns if column.name == name]
        found = found or [each for each in self.columns if normalize(each.name) == normalize(name)]
        if not found:
            raise InputError(f"{self.source} has no column {name!r}, which other files have")
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns named {name!r}; rename one")
        with reading(self.source):
            values = found[0].read()
            if isinstance(values, np.ndarray) and values.dtype.kind in "USO":
                values = pa.array(values.tolist())
            if isinstance(values, pa.ChunkedArray):
                values = values.combine_chunks()
        if not len(values):
            raise InputError(f"{self.source}: column {name!r} has no rows")
        try:
            return convert(values)
        except CellError as error:
            raise self.cell_error(name, *error.args) from error

    def cell_error(self, name: str, index: int | np.integer, problem: str) -> InputError:
        if problem.startswith("the value is missing"):
            with contextlib.suppress(InputError):  # `name` may stand for several columns.
                cell = self.read(name, lambda values: values[index:][:1].tolist())[0]
                if isinstance(cell, str) and cell.strip():
                    problem += f", since {cell!r} marks a gap; if that is a name, respell it"
        row = f"{index} (from 0)" if self.row_numbers is None else self.row_numbers[index]
        return InputError(f"{self.source}, column {name!r}, row {row}: {problem}")


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of its parts, one part after another."""

    source: str
    parts: Sequence[Part]

    @functools.cached_property
    def names(self) -> list[str]:
        """As the first part spells them."""
        names = list(dict.fromkeys(column.name for column in self.parts[0].columns))
        known = set(map(normalize, names))
        later = {normalize(each.name): each.name for part in self.parts for each in part.columns}
        return names + [name for key, name in later.items() if key not in known]

    @property
    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(note for part in self.parts for note in part.notes))
        if len(self.parts) > 1:
            first, last = self.parts[0].source, self.parts[-1].source
            notes.insert(0, f"{len(self.parts):,} tables were read, from {first!r} to {last!r}")
        return notes

    def listing(self) -> str:
        """The columns' names, for a message."""
        hint = f". Some are garbled, so {NAME_THE_ENCODING}" * ("\ufffd" in "".join(self.names))
        return abbreviate(self.names, most=30) + hint

    def check_memory(self, names: Collection[str]) -> None:
        sizes = [each.size for part in self.parts for each in part.columns if each.name in names]
        check_memory(self.source, sum(sizes), sum(part.rows for part in self.parts))

    def part_of_row(self) -> np.ndarray:
        counts = [part.rows for part in self.parts]
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    def numbers(self, name: str) -> np.ndarray:
        """A column as [rows, ...] numbers, with NaN for missing values."""
        arrays = [part.read(name, part.parse) for part in self.parts]
        for part, array in zip(self.parts, arrays, strict=True):
            if array.shape[1:] != arrays[0].shape[1:]:
                problem = f"its shape is {array.shape[1:]}, and the first file's is another"
                raise part.cell_error(name, 0, problem)
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def text(self, name: str, gaps: Sequence[str] = cells.MISSING_WORDS) -> pa.DictionaryArray:
        convert = functools.partial(cells.to_text, gaps=gaps)
        return pa.concat_arrays([part.read(name, convert) for part in self.parts])

    def any_matches(self, name: str, pattern: str) -> bool:
        """Whether a column is written as text, with `pattern` in one of its cells."""
        convert = functools.partial(cells.any_matches, pattern=pattern)
        return any(part.read(name, convert) for part in self.parts)

    def is_category(self, name: str) -> bool:
        return any(normalize(name) in map(normalize, part.categories) for part in self.parts)

    def ids(self, name: str) -> np.ndarray:
        """A column of numbers or text as integers, counted in order of first appearance."""
        if name == FILE and name not in self.names:
            return self.part_of_row()
        text = self.text(name)
        # 1, 01 and 1.0 are one id, but 1,000 is another.
        ids = pc.replace_substring_regex(text.dictionary, r"^\+?0*(\d+)([.,]0{1,2}|\.0+)?$", r"\1")
        text = cells.relabel(text, pc.if_else(pc.equal(ids, "None"), None, ids))
        if text.null_count:
            raise self.cell_error(name, np.argmax(text.is_null()), "the value is missing")
        return text.indices.to_numpy()

    def dates(self, name: str) -> np.ndarray:
        """A column as seconds, with NaN for each cell that is no date."""
        try:
            return to_seconds(self.text(name))
        except CellError as error:
            raise self.cell_error(name, *error.args) from error

    def times(self, name: str) -> np.ndarray:
        """A column of numbers, or else of dates, with NaN for missing values."""
        try:
            return self.numbers(name).astype(np.float64)
        except InputError as error:
            if np.isnan(seconds := self.dates(name)).all():
                if re.search(r"\d:\d\d.*is not a number$", str(error)):
                    hint = "a time of day needs its date, as in 2024-01-31 23:00"
                    raise InputError(f"{error} or a date; {hint}") from error
                raise
        text = self.text(name)
        if (wrong := np.isnan(seconds) & np.asarray(text.is_valid())).any():
            cell, first = text[wrong.argmax()].as_py(), text.dictionary[0].as_py()
            raise self.cell_error(name, wrong.argmax(), f"{cell!r} is not a date like {first!r}")
        return seconds

    def cell_error(self, name: str, index: int | np.integer, problem: str) -> InputError:
        for part in self.parts[:-1]:
            if index < part.rows:
                return part.cell_error(name, index, problem)
            index = index - part.rows
        return self.parts[-1].cell_error(name, index, problem)


def fits_in_memory(size: float, rows: float) -> bool:
    """With as much again to spare, for training."""
    return 2 * (size * _COPIES + rows * _BYTES_A_ROW) <= available_memory()


def check_memory(source: object, size: float, rows: float, text: float = 0) -> None:
    """Refuse `size` bytes of numbers if loading them, and `text` bytes, would fill the memory."""
    needed, available = size * _COPIES + rows * _BYTES_A_ROW + text, available_memory()
    if needed > available:
        raise InputError(
            f"{source} is too large for memory: it holds {_in_units(size)} of data, loading takes "
            f"about {_in_units(needed)}, and {_in_units(available)} is free"
        )


@contextlib.contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn a library's complaint about a file into an InputError."""
    try:
        yield
    except TfrlError:
        raise
    except UnicodeError as error:
        raise InputError(f"cannot read {source}: {error}; {NAME_THE_ENCODING}") from error
    except Exception as error:  # Parsers raise errors of every type on a damaged file.
        raise InputError(f"cannot read {source}: {error}") from error


def _in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
