"""CSV files and workbooks: cells of text below a header, perhaps with a title and totals.

pyarrow splits a CSV file, and the names that are sought find its delimiter and header. The
libraries' own guesses are not safe: DuckDB 2.0, pandas 3.1 and pyarrow 27 all take a total for
data and a title for the header, and none finds a decimal comma. DuckDB also drops the rows above
a wider one, rounds a fraction that comes after many whole numbers, and takes [1] in a path for a
glob, all in silence.
"""

import codecs
import contextlib
import csv
import functools
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrl.datasets.metadata import METADATA
from tfrl.datasets.table.cells import CellError, decimal_mark, to_numbers
from tfrl.datasets.table.table import NAME_THE_ENCODING, LazyColumn, Part, check_memory
from tfrl.errors import InputError

IsWanted = Callable[[str], bool]
_Parse = Callable[[pa.Array], np.ndarray]

# Semicolons first: in a file of one column, a comma can only be part of a number.
_DELIMITERS = ";,\t|"
_HEAD_LINES = 100
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\deE_]|^[eE]")  # A letter, but not the e of 1e5.
_NO_HEADER = "has no header: its first row must name the columns"


def read_csv(path: Path, is_wanted: IsWanted, encoding: str) -> Part:
    with path.open(encoding=encoding, errors="replace") as file:
        head = [line.lstrip("\ufeff") for line in itertools.islice(file, _HEAD_LINES)]
    if any("\0" in line for line in head):
        raise InputError(f"{path} is not {encoding.upper()} text; {NAME_THE_ENCODING}")
    split = functools.partial(csv.reader, head, skipinitialspace=True)
    headers = {}
    for delimiter in _DELIMITERS:
        # By the wrong delimiter, a wide row is one cell, longer than the csv module allows.
        with contextlib.suppress(csv.Error):
            headers[delimiter] = _find_header(split(delimiter=delimiter), is_wanted)
    delimiter = max(headers, key=headers.__getitem__, default="")
    if not delimiter or not (header_row := -headers[delimiter][2]):
        raise InputError(f"{path} {_NO_HEADER}")

    rows = split(delimiter=delimiter)
    names = [name.strip() for name in next(itertools.islice(rows, header_row - 1, None))]
    header_lines, sample = rows.line_num, [row for row in rows if any(row)]
    if not sample and len(head) < _HEAD_LINES:
        raise InputError(f"{path} has no rows below its header")
    # Some programs end each row with a delimiter but not the header, or the other way round.
    if sample and not "".join(names[len(sample[0]) :] + sample[0][len(names) :]).strip():
        names = (names + [""] * len(sample[0]))[: len(sample[0])]
    _check_csv_memory(path, [is_wanted(name) for name in names], sample)
    table, row_numbers = _split(path, delimiter, names, header_lines, encoding)
    row_numbers += header_row - header_lines
    if "\n" in table.columns[-1][-1].as_py() and path.read_bytes().count(b'"') % 2:
        raise InputError(f"{path}, row {row_numbers[-1]}: a quotation mark is never closed")
    return _as_part(str(path), table, row_numbers, is_wanted, delimiter == ";" and len(names) > 1)


def read_workbook(path: Path, is_wanted: IsWanted) -> list[Part]:
    """Read the sheet with the most wanted names, and any other that has as many."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_memory(path, unpacked / 4, 0, text=3 * unpacked)
    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    # pandas gives NaN for a cell that shows an error, such as #DIV/0!.
    grids = {title: sheet.fillna("#ERROR").to_numpy() for title, sheet in sheets.items()}
    headers = {title: _find_header(grid[:_HEAD_LINES], is_wanted) for title, grid in grids.items()}
    parts = []
    for title, grid in grids.items():
        if headers[title][0] == max(headers.values())[0] and (header_row := -headers[title][2]):
            cells = [pa.array(column, pa.string()) for column in grid[header_row:].T]
            table = pa.table(cells, [name.strip() for name in grid[header_row - 1]])
            source = f"{path}, sheet {title!r}" if len(grids) > 1 else str(path)
            parts.append(_as_part(source, table, np.arange(header_row, len(grid)) + 1, is_wanted))
    if not parts:
        raise InputError(f"{path} {_NO_HEADER}")
    return parts


def write_csv(path: Path, columns: Mapping[str, np.ndarray], metadata: str) -> None:
    # In a column of its own, the metadata leaves the file a plain table to every other program.
    below = pa.nulls(len(columns["terminals"]) - 1, pa.string())
    own = pa.concat_arrays([pa.array([metadata]), below])
    pyarrow.csv.write_csv(pa.table({**columns, METADATA: own}), path)


def _find_header(rows: Iterable[Sequence[str]], is_wanted: IsWanted) -> tuple[int, int, int]:
    """The best row's counts of wanted names and of words, and minus its number: more is better."""
    ranks = [(0, 0, 0)]
    for number, row in enumerate(rows, start=1):
        if words := [cell.strip() for cell in row if _WORD.search(cell)]:
            # A first row may name columns by numbers, such as years; later rows hold data.
            names = [cell.strip() for cell in row] if number == 1 else words
            ranks.append((sum(map(is_wanted, names)), len(words), -number))
    return max(ranks)


def _check_csv_memory(path: Path, wanted: list[bool], sample: list[list[str]]) -> None:
    """Short numbers take far more memory than text, so count them in the file's first rows."""
    sample = sample[1:] or sample or [[""]]  # A saved dataset's first row holds its metadata too.
    size = path.stat().st_size
    scale = size / sum(len(cell) + 1 for row in sample for cell in row)
    counts = [
        len(re.findall(r"[^\s,\[\]]+", cell)) if cell.startswith(("[", "(")) else 1
        for row in sample
        for cell in itertools.compress(row, wanted)
    ]
    # Lists are cut into their numbers, which copies their text.
    listed = sum(count for count in counts if count > 1) / max(sum(counts), 1)
    text = (1.5 + 4 * listed) * size + 4 * scale * sum(map(len, sample))
    check_memory(path, round(8 * scale * sum(counts)), scale * len(sample), text)


def _split(
    path: Path, delimiter: str, names: list[str], header_lines: int, encoding: str
) -> tuple[pa.Table, np.ndarray]:
    """The cells below the header, and each row's number. Comments and blank lines are skipped."""
    uneven: list[pyarrow.csv.InvalidRow] = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append(row)
        is_data = row.text.strip(delimiter + " \t\x1a") and not row.text.startswith("#")
        return "error" if is_data else "skip"

    layout = pyarrow.csv.ReadOptions(
        column_names=names,
        skip_rows=header_lines,
        use_threads=False,  # Only the serial reader numbers its rows.
        block_size=max(1 << 20, len(names) << 12),
    )
    syntax = pyarrow.csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=skip,
    )
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    # Bytes of another encoding are replaced, since they matter only in the columns in use.
    with codecs.EncodedFile(path.open("rb"), "utf-8", encoding, errors="replace") as file:
        try:
            table = pyarrow.csv.read_csv(file, layout, syntax, as_text)
        except pa.ArrowInvalid as error:
            if not uneven:
                raise
            raise InputError(
                f"{path}, row {uneven[-1].number}: expected {len(names)} cells, as in the header "
                f"in row {header_lines}, but found {uneven[-1].actual_columns}"
            ) from error
    skipped = [row.number - header_lines - 1 for row in uneven]
    return table, np.delete(np.arange(len(table) + len(skipped)), skipped) + header_lines + 1


def _as_part(
    source: str, table: pa.Table, rows: np.ndarray, is_wanted: IsWanted, semicolons: bool = False
) -> Part:
    """Leave out empty rows and closing totals, and find the decimal mark."""
    filled = np.zeros(len(table), bool)
    for column in table.columns:
        if not filled.all():
            filled |= pc.match_substring_regex(column, r"\S").to_numpy()
    if not (count := filled.sum()):
        raise InputError(f"{source} has no rows below its header")
    table = table[:count] if filled[:count].all() else table.filter(filled)  # A filter copies.

    wanted = itertools.compress(table.columns, map(is_wanted, table.column_names))
    sample = [cell.strip() for column in wanted for cell in column[:_HEAD_LINES].to_pylist()]
    mark = decimal_mark(pa.array(sample, pa.string()))
    parse, notes = functools.partial(to_numbers, mark=mark, semicolons=semicolons), []
    while len(table) > 1 and (label := _summary_label(table, parse)):
        table = table[:-1]
        notes.append(f"a closing row, {label!r}, was left out as a summary")

    def read(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if (index := pc.index(pc.match_substring(column, "\ufffd"), True).as_py()) >= 0:
            raise UnicodeError(f"row {rows[index]} of column {name!r} is garbled")
        return column.cast(pa.large_string())

    rows = rows[filled][: len(table)]
    columns = [
        LazyColumn(name, 8 * len(table), functools.partial(read, name, column))
        for name, column in zip(table.column_names, table.columns, strict=True)
        if name not in ("", METADATA)
    ]
    metadata = pc.max(table[METADATA]).as_py() if METADATA in table.column_names else None
    return Part(source, len(rows), columns, metadata, row_numbers=rows, parse=parse, notes=notes)


def _summary_label(table: pa.Table, parse: _Parse) -> str | None:
    """The last row's label, if that row sums up the others. No other row may have the label."""
    cells = [(column, cell) for column in table if (cell := column[-1].as_py().strip())]
    labels = [
        cell
        for column, cell in cells
        if _WORD.match(cell) and pc.index(column, column[-1]).as_py() == len(table) - 1
    ]
    columns = _varying_numbers([column for column, _ in cells], parse)
    if label := next(filter(_SUMMARY.fullmatch, labels), None):
        if label == cells[0][1]:
            return label
        # Further right the word may be a category, so the numbers must bear it out.
        agree = list(map(_ends_in_sum_or_mean, columns))
        return label if 2 * sum(agree) >= len(agree) > 0 else None
    if not labels or len(table) <= 3:
        return None
    are_sums = (np.allclose(each[-1], np.nansum(each[:-1], axis=0), rtol=1e-3) for each in columns)
    return labels[0] if next(are_sums, False) and all(are_sums) else None


def _varying_numbers(columns: Iterable[pa.ChunkedArray], parse: _Parse) -> Iterator[np.ndarray]:
    for column in columns:
        with contextlib.suppress(CellError):
            if ((values := parse(column.combine_chunks())) != values[-1]).any():
                yield values


def _ends_in_sum_or_mean(values: np.ndarray) -> bool:
    """Allows for rounding, and for up to two other summary rows just above the last."""
    above = (np.ma.masked_invalid(values[:-closing]) for closing in (1, 2, 3))
    return any(
        np.allclose(values[-1], summary, rtol=1e-3, atol=rows.std() / 10)
        for rows in above
        if rows.count()
        for summary in (rows.sum(axis=0), rows.mean(axis=0))
    )
