"""A table of named columns, whose rows may lie in several files."""

import contextlib
import csv
import dataclasses
import functools
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.datasets.cells import NAME_THE_ENCODING, CellError, Text, to_numbers, to_text
from tfrl.datasets.dataset import abbreviate
from tfrl.datasets.dates import to_seconds
from tfrl.datasets.names import normalize
from tfrl.errors import InputError
from tfrl.runtime.memory import available_memory

HEADER = "tfrl_dataset"  # Where a file that tfrl saved keeps its version and spaces.
FILE = "file"  # Stands for a column that says which file each row is from.

# At its peak, loading holds the columns, the transitions made of them, and indices for each row.
_COPIES = 4
_BYTES_A_ROW = 100
_READ_ERRORS = (OSError, ValueError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error)

Cells: TypeAlias = np.ndarray | pa.Array | pa.ChunkedArray
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Part:
    """One file's columns, read on demand, so that unused ones may hold anything."""

    source: str
    rows: int
    sizes: dict[str, int]  # Each column's bytes, once unpacked.
    read_column: Callable[[str], Cells]
    header: str | bytes | None = None  # What tfrl saved under HEADER.
    discrete_actions: bool | None = None  # If the format says.
    row_numbers: np.ndarray | None = None  # As a spreadsheet shows them, from 1.
    parse: Callable[[pa.Array], np.ndarray] = to_numbers
    notes: Sequence[str] = ()

    def numbers(self, name: str) -> np.ndarray:
        cells = self._cells(name)
        if not isinstance(cells, np.ndarray):
            return self._convert(name, self.parse, cells)
        if cells.dtype.kind not in "biuf":
            raise self.cell_error(name, 0, f"a {cells.dtype} is not a number")
        return cells

    def text(self, name: str) -> Text:
        cells = self._cells(name)
        if isinstance(cells, np.ndarray):
            if cells.size != len(cells):
                raise self.cell_error(name, 0, "expected one value a row")
            cells = pa.array(cells.ravel().astype(cells.dtype.newbyteorder("=")))
        return self._convert(name, to_text, cells)

    def cell_error(self, name: str, index: int, problem: str) -> InputError:
        row = f"{index} (from 0)" if self.row_numbers is None else self.row_numbers[index]
        return InputError(f"{self.source}, column {name!r}, row {row}: {problem}")

    def _convert(self, name: str, convert: Callable[[pa.Array], T], cells: pa.Array) -> T:
        try:
            return convert(cells)
        except CellError as error:
            raise self.cell_error(name, error.index, str(error)) from error

    def _cells(self, name: str) -> np.ndarray | pa.Array:
        if name not in self.sizes:
            spelled = [own for own in self.sizes if normalize(own) == normalize(name)]
            if len(spelled) != 1:
                raise InputError(f"{self.source} has no column {name!r}, which other files have")
            name = spelled[0]
        with reading(self.source):
            cells = self.read_column(name)
            if isinstance(cells, np.ndarray) and cells.dtype.kind in "USO":
                cells = pa.array(cells.tolist())
        if not len(cells):
            raise InputError(f"{self.source}: column {name!r} has no rows")
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of its parts, one part after another."""

    source: str
    parts: Sequence[Part]

    @functools.cached_property
    def names(self) -> list[str]:
        names = list(self.parts[0].sizes)
        known = set(map(normalize, names))
        later = {normalize(name): name for part in self.parts[1:] for name in part.sizes}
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

    def check_memory(self, names: Iterable[str]) -> None:
        size = sum(part.sizes.get(name, 0) for name in names for part in self.parts)
        check_memory(self.source, size, sum(part.rows for part in self.parts))

    def part_of_row(self) -> np.ndarray:
        counts = [part.rows for part in self.parts]
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    def numbers(self, name: str) -> np.ndarray:
        """A column as [rows, ...] numbers, with NaN for missing values."""
        arrays = [part.numbers(name) for part in self.parts]
        for part, array in zip(self.parts, arrays, strict=True):
            if array.shape[1:] != arrays[0].shape[1:]:
                problem = f"its shape is {array.shape[1:]}, and the first file's is another"
                raise part.cell_error(name, 0, problem)
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def text(self, name: str) -> Text:
        texts = [part.text(name) for part in self.parts]
        offsets = np.cumsum([0, *(len(text.labels) for text in texts)], dtype=np.int32)
        codes = [
            np.where(text.missing, -1, text.codes + offset)
            for text, offset in zip(texts, offsets, strict=False)
        ]
        labels = pa.concat_arrays([text.labels for text in texts])
        return Text(np.concatenate(codes), labels).relabel(labels)

    def ids(self, name: str) -> np.ndarray:
        """A column of numbers or text as integers, counted in order of first appearance."""
        if name == FILE and name not in self.names:
            return self.part_of_row()
        text = self.text(name)
        labels = pc.replace_substring_regex(text.labels, r"^\+?0*(\d+)([.,]0{1,2}|\.0+)?$", r"\1")
        text = text.relabel(pc.if_else(pc.equal(labels, "None"), None, labels))
        if text.missing.any():
            raise self.cell_error(name, text.missing.argmax(), "the value is missing")
        return text.codes

    def dates(self, name: str) -> np.ndarray:
        """A column as seconds, with NaN for each cell that is no date."""
        try:
            return to_seconds(self.text(name))
        except CellError as error:
            raise self.cell_error(name, error.index, str(error)) from error

    def times(self, name: str) -> np.ndarray:
        """A column of numbers, or else of dates, with NaN for missing values."""
        try:
            return self.numbers(name).astype(np.float64)
        except InputError:
            seconds = self.dates(name)
            if np.isnan(seconds).all():
                raise
        text = self.text(name)
        if (wrong := np.isnan(seconds) & ~text.missing).any():
            cell, first = (text.labels[code].as_py() for code in (text.codes[wrong.argmax()], 0))
            raise self.cell_error(name, wrong.argmax(), f"{cell!r} is not a date like {first!r}")
        return seconds

    def cell_error(self, name: str, index: int | np.integer, problem: str) -> InputError:
        for part in self.parts[:-1]:
            if index < part.rows:
                return part.cell_error(name, int(index), problem)
            index = index - part.rows
        return self.parts[-1].cell_error(name, int(index), problem)


def check_memory(source: object, size: float, rows: float, text: float = 0) -> None:
    """Refuse `size` bytes of numbers if loading them, and `text` bytes, would fill the memory."""
    needed = size * _COPIES + rows * _BYTES_A_ROW + text
    available = available_memory()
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
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"cannot read {source}: {error}; {NAME_THE_ENCODING}") from error
    except (*_READ_ERRORS, pa.ArrowException, KeyError, RecursionError) as error:
        raise InputError(f"cannot read {source}: {error}") from error


def _in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
