"""Opening a file, a folder or a glob as one table."""

import dataclasses
import glob
import re
from pathlib import Path

from tfrl.datasets.formats import arrays, parquet, records, spreadsheets
from tfrl.datasets.table.table import Table, reading
from tfrl.errors import InputError, argument
from tfrl.runtime import json_text

_SUFFIXES = (
    ".csv, .tsv, .txt, .xlsx, .json, .jsonl, .ndjson, .parquet, .pq, .arrow, .npz, .h5, .hdf5"
)


def read_table(path: Path, is_wanted: spreadsheets.IsWanted, encoding: str | None = None) -> Table:
    """`is_wanted` tells whether a column's name is sought, which finds a spreadsheet's header."""
    encoding = encoding or "utf-8"
    try:
        "a".encode(encoding)
    except LookupError as error:
        raise InputError(f"{argument('encoding', encoding)} is no text encoding") from error
    parts = []
    for file in _find_files(path):
        with reading(file):
            match file.suffix.lower():
                case ".csv" | ".tsv" | ".txt":
                    parts.append(spreadsheets.read_csv(file, is_wanted, encoding))
                case ".xlsx":
                    parts += spreadsheets.read_workbook(file, is_wanted)
                case ".json" | ".jsonl" | ".ndjson":
                    parts.append(records.read_json(file, encoding))
                case ".arrow":
                    parts.append(records.read_arrow(file))
                case ".parquet" | ".pq":
                    parts.append(parquet.read_parquet(file))
                case ".npz":
                    parts.append(arrays.read_npz(file))
                case ".h5" | ".hdf5":
                    parts.append(arrays.read_hdf5(file))
                case _:
                    raise InputError(f"{file} is not a table that tfrl reads: {_SUFFIXES}")
    if videos := _lerobot_videos(path):
        notes = [f"{name!r} is a video, and was left out" for name in videos]
        parts[0] = dataclasses.replace(parts[0], notes=[*parts[0].notes, *notes])
    return Table(str(path), parts)


def _lerobot_videos(folder: Path) -> list[str]:
    """They lie beside the tables, and only the folder's description names them."""
    if not (description := folder / "meta" / "info.json").is_file():
        return []
    with reading(description):
        features = json_text.parse(description.read_bytes()).get("features", {})
        return [name for name, feature in features.items() if feature.get("dtype") == "video"]


def parquet_files(path: Path) -> list[Path]:
    """Those that `path` stands for, or none if it stands for anything else."""
    try:
        found = _find_files(path)
    except InputError:
        return []
    return found if all(file.suffix.lower() in (".parquet", ".pq") for file in found) else []


def _find_files(path: Path) -> list[Path]:
    """The files that `path` stands for, in the order of their names: day2 before day10."""
    if path.is_file():
        return [path]
    if (path / "meta" / "info.json").is_file():
        found = list((path / "data").rglob("*.parquet"))  # LeRobot's layout.
    elif path.is_dir():
        # RLlib and Spark put their Parquet files in folders within folders.
        found = _tables_in(path) or list(filter(_is_visible, path.rglob("*.parquet")))
    else:
        names = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob takes no root)
        found = list(filter(_is_visible, map(Path, names)))
    if not found and path.is_dir():
        raise InputError(f"{path} is no Minari dataset, and holds no table: {_SUFFIXES}")
    if not found:
        raise InputError(f"no file {path}")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda m: m[0].zfill(30), str(file)))


def _tables_in(folder: Path) -> list[Path]:
    found = list(filter(_is_visible, folder.iterdir()))
    kinds = {file.suffix.lower() for file in found} & set(_SUFFIXES.split(", "))
    kinds = kinds - {".txt", ".json"} or kinds  # Beside other tables, those are descriptions.
    if len(kinds) > 1:
        raise InputError(
            f"{folder} holds files of several kinds, {' and '.join(sorted(kinds))}; choose with a "
            f"glob, such as {str(folder / ('*' + min(kinds)))!r}"
        )
    return [file for file in found if file.suffix.lower() in kinds]


def _is_visible(file: Path) -> bool:
    return file.is_file() and not file.name.startswith((".", "~$"))  # ~$ is Excel's lock.
