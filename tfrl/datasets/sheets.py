"""CSV files and workbooks, as spreadsheets and scripts save them: cells of text below a header."""

import contextlib
import csv
import functools
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrl.datasets.cells import NAME_THE_ENCODING, CellError, decimal_mark, to_numbers
from tfrl.datasets.tables import HEADER, Part, check_memory
from tfrl.errors import InputError

IsWanted = Callable[[str], bool]

# Semicolons first: in a file of one column, a comma can only be part of a number.
_DELIMITERS = ";,\t|"
_HEAD_LINES = 100
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\deE_]|^[eE]")


def read_csv(path: Path, is_wanted: IsWanted, encoding: str | None) -> Part:
    """Read the rows below the header, which is the row with the most wanted names."""
    with path.open(encoding=encoding or "utf-8", errors="replace") as file:
        head = [line.lstrip("\ufeff") for line in itertools.islice(file, _HEAD_LINES)]
    if any("\0" in line for line in head):
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text; {NAME_THE_ENCODING}")
    ranks = {}
    for delimiter in _DELIMITERS:
        # By the wrong delimiter, a wide row is one cell, longer than the csv module allows.
        with contextlib.suppress(csv.Error):
            rows = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
            ranks[delimiter] = _rank_header(rows, is_wanted)
    delimiter = max(ranks, key=ranks.__getitem__, default=",")
    header_row = -ranks.get(delimiter, (0, 0, 0))[2]
    if not header_row:
        raise InputError(f"{path} has no header: its first row must name the columns")

    rows = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    names = [name.strip() for name in next(itertools.islice(rows, header_row - 1, None))]
    header_lines, sample = rows.line_num, [row for row in rows if any(row)]
    if not sample and len(head) < _HEAD_LINES:
        raise InputError(f"{path} has no rows below its header")
    names = _match_trailing_delimiters(names, sample[0] if sample else names)
    _check_csv_memory(path, [is_wanted(name) for name in names], sample)
    table, row_numbers = _split(path, delimiter, len(names), header_lines, encoding)
    row_numbers += header_row - header_lines
    if b"\n" in table.columns[-1][-1].as_py() and path.read_bytes().count(b'"') % 2:
        raise InputError(f"{path}, row {row_numbers[-1]}: a quotation mark is never closed")
    semicolons = delimiter == ";" and len(names) > 1
    return _as_part(str(path), names, table, row_numbers, is_wanted, semicolons)


def read_workbook(path: Path, is_wanted: IsWanted) -> list[Part]:
    """Read the sheet with the most wanted names, and any other that has as many."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_memory(path, unpacked / 4, 0, text=3 * unpacked)
    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    # Pandas gives NaN for a cell that shows an error, such as #DIV/0!.
    sheets = {title: sheet.fillna("#ERROR") for title, sheet in sheets.items()}
    ranks = {
        title: _rank_header(sheet[:_HEAD_LINES].to_numpy().tolist(), is_wanted)
        for title, sheet in sheets.items()
    }
    best = max(ranks.values())
    if not best[2]:
        raise InputError(f"{path} has no header: its first row must name the columns")
    parts = []
    for title, sheet in sheets.items():
        if ranks[title][0] == best[0] and (header_row := -ranks[title][2]):
            names = [name.strip() for name in sheet.iloc[header_row - 1]]
            cells = [pa.array(sheet[key][header_row:].tolist(), pa.binary()) for key in sheet]
            table = pa.table(cells, names=list(map(str, sheet)))
            source = f"{path}, sheet {title!r}" if len(sheets) > 1 else str(path)
            row_numbers = np.arange(len(table)) + header_row + 1
            parts.append(_as_part(source, names, table, row_numbers, is_wanted, False))
    return parts


def _rank_header(rows: Iterable[Sequence[str]], is_wanted: IsWanted) -> tuple[int, int, int]:
    """The best row's wanted names, its words, and minus its number. Titles may stand above it."""
    ranks = [(0, 0, 0)]
    for number, row in enumerate(rows, start=1):
        if words := [cell.strip() for cell in row if _WORD.search(cell)]:
            # A first row may name columns by numbers, such as years; later rows hold data.
            names = [cell.strip() for cell in row] if number == 1 else words
            wanted = sum(map(is_wanted, names))
            ranks.append((wanted, len(words), -number))
    return max(ranks)


def _match_trailing_delimiters(names: list[str], first_row: list[str]) -> list[str]:
    """Some programs end each row with a delimiter but not the header, or the other way round."""
    count = len(first_row)
    if any(names[count:]) or any(cell.strip() for cell in first_row[len(names) :]):
        return names
    return (names + [""] * count)[:count]


def _check_csv_memory(path: Path, wanted: list[bool], sample: list[list[str]]) -> None:
    """Short numbers take far more memory than text, so count them in the file's first rows."""
    sample = sample[1:] or sample or [[""]]  # A saved dataset's first row holds its spaces too.
    size = path.stat().st_size
    scale = size / sum(len(cell) + 1 for row in sample for cell in row)
    counts = [
        len(re.findall(r"[^\s,\[\]]+", cell)) if cell.startswith(("[", "(")) else 1
        for row in sample
        for cell, is_used in zip(row, wanted, strict=False)
        if is_used
    ]
    # Lists are cut into their numbers, which copies their text.
    listed = sum(count for count in counts if count > 1) / max(sum(counts), 1)
    text = (1.5 + 4 * listed) * size + 4 * scale * sum(map(len, sample))
    check_memory(path, round(8 * scale * sum(counts)), scale * len(sample), text)


def _split(
    path: Path, delimiter: str, count: int, header_lines: int, encoding: str | None
) -> tuple[pa.Table, np.ndarray]:
    skipped, ragged = [], []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(delimiter + " \t\x1a") and not row.text.startswith("#"):
            ragged.append(row)
            return "error"
        skipped.append(row.number - header_lines - 1)
        return "skip"

    keys = [str(position) for position in range(count)]
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                column_names=keys,
                skip_rows=header_lines,
                encoding=encoding or "utf-8",
                use_threads=False,  # Only the serial reader numbers its rows.
                block_size=max(1 << 20, count << 12),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            # As bytes, so that only the columns in use need to be text.
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.binary())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise InputError(
            f"{path}, row {ragged[0].number}: expected {count} cells, as in the "
            f"header in row {header_lines}, but found {ragged[0].actual_columns}"
        ) from error
    return table, np.delete(np.arange(len(table) + len(skipped)), skipped) + header_lines + 1


def _as_part(
    source: str,
    names: list[str],
    table: pa.Table,
    row_numbers: np.ndarray,
    is_wanted: IsWanted,
    semicolons: bool,
) -> Part:
    filled = np.zeros(len(table), bool)
    for column in table.columns:
        if not filled.all():
            filled |= pc.match_substring_regex(column, r"\S").to_numpy()
    kept = np.flatnonzero(filled)
    if not len(kept):
        raise InputError(f"{source} has no rows below its header")
    table = table[: len(kept)] if kept[-1] < len(kept) else table.filter(filled)

    sample = [
        cell.decode(errors="replace").strip()
        for name, column in zip(names, table.columns, strict=True)
        if is_wanted(name)
        for cell in column[:_HEAD_LINES].to_pylist()
    ]
    mark = decimal_mark(pa.array(sample, pa.string()))
    parse = functools.partial(to_numbers, mark=mark, semicolons=semicolons)
    notes = []
    while len(table) > 1 and (label := _summary_label(table, parse)):
        table = table[:-1]
        notes.append(f"a closing row, {label!r}, was left out as a summary")

    columns, repeats = dict(zip(names, table.columns, strict=True)), Counter(names)
    columns.pop("", None)
    header = pc.max(columns.pop(HEADER)).as_py() if HEADER in columns else None

    def read_column(name: str) -> pa.ChunkedArray:
        if repeats[name] > 1:
            raise InputError(f"{source} has {repeats[name]} columns named {name!r}; rename one")
        return columns[name].cast(pa.large_binary())

    return Part(
        source,
        len(table),
        dict.fromkeys(columns, 8 * len(table)),
        read_column,
        header=header,
        row_numbers=row_numbers[kept[: len(table)]],
        parse=parse,
        notes=notes,
    )


def _summary_label(table: pa.Table, parse: Callable[[pa.Array], np.ndarray]) -> str | None:
    """The last row's label, if that or the row's being the columns' sums makes it a summary."""
    cells = [(column, column[-1].as_py().decode(errors="replace").strip()) for column in table]
    (labels, label), *others = [(column, cell) for column, cell in cells if cell] or cells
    if not _WORD.match(label) or pc.index(labels, labels[-1]).as_py() < len(table) - 1:
        return None
    if _SUMMARY.fullmatch(label):
        return label
    sums: list[bool] = []
    for column, _ in others:
        with contextlib.suppress(CellError):
            if not all(sums):
                break
            values = parse(column.combine_chunks())
            sums.append(np.allclose(values[-1], np.nansum(values[:-1], axis=0), rtol=1e-3))
    return label if len(table) > 3 and sums and all(sums) else None
