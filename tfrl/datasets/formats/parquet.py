"""Parquet files, which LeRobot's datasets are made of too."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfrl.datasets.formats import rllib
from tfrl.datasets.formats.records import RLLIB_PICKLE
from tfrl.datasets.metadata import METADATA
from tfrl.datasets.table.table import LazyColumn, Part, check_memory
from tfrl.errors import InputError

# How many times its size a file of packed episodes takes as Python objects.
_UNPACKED = 30


def read_parquet(path: Path) -> Part:
    with pq.ParquetFile(path) as file:
        schema, footer = file.schema_arrow, file.metadata
    if schema.names == [rllib.EPISODE_COLUMN] and pa.types.is_binary(schema.types[0]):
        check_memory(path, size := path.stat().st_size, 0, text=_UNPACKED * size)
        return rllib.read_episodes(str(path), pq.read_table(path).column(0).to_pylist())
    names = schema.empty_table().flatten().column_names
    sizes = dict.fromkeys(names, 0)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            name = chunk.path_in_schema
            while name and name not in sizes:  # A list's values lie at NAME.list.element.
                name = name.rpartition(".")[0]
            if name:
                # Even "uncompressed", repeated values are stored once, so count the values.
                item_size = 4 if chunk.physical_type in ("FLOAT", "INT32") else 8
                sizes[name] += max(chunk.num_values * item_size, chunk.total_uncompressed_size)

    def read(name: str) -> pa.ChunkedArray:
        with pq.ParquetFile(path, metadata=footer) as file:
            return file.read([name]).flatten().column(0)

    # LeRobot keeps a camera's frame as a struct: an encoded picture, or a place in a video.
    cameras = [name for name in schema.names if f"{name}.path" in sizes]
    cameras = [name for name in cameras if name.startswith("observation.")]
    names = [name for name in names if name.rpartition(".")[0] not in cameras]
    columns = [LazyColumn(name, sizes[name], functools.partial(read, name)) for name in names]
    metadata = (schema.metadata or {}).get(METADATA.encode())
    notes = [f"{name!r} holds encoded pictures, and was left out" for name in cameras]
    # Only pandas's own entry says that a column of numbers was a Categorical.
    described = (schema.pandas_metadata or {}).get("columns", [])
    typed = [str(each["name"]) for each in described if each["pandas_type"] == "categorical"]
    typed += [field.name for field in schema if pa.types.is_dictionary(field.type)]
    part = Part(str(path), footer.num_rows, columns, metadata, notes=notes, categories=typed)
    if not set(schema.names) >= rllib.STEP_COLUMNS:
        return part
    if schema.field("obs").type in (pa.string(), pa.large_string(), pa.binary()):
        raise InputError(f"{path}: {RLLIB_PICKLE}")
    return rllib.with_its_actions(part)


def size_of(path: Path, is_wanted: Callable[[str], bool]) -> tuple[int, int]:
    """The file's rows, and the bytes of its wanted columns once they are unpacked."""
    if pq.read_schema(path).names == [rllib.EPISODE_COLUMN]:
        return 0, 0
    part = read_parquet(path)
    return part.rows, sum(column.size for column in part.columns if is_wanted(column.name))


def read_in_pieces(
    path: Path, is_wanted: Callable[[str], bool], most: int, stride: int = 1
) -> Iterator[Part]:
    """Parts of equal length, from at most `most` rows each, of which every `stride`-th is kept."""
    whole = read_parquet(path)
    wanted = [column.name for column in whole.columns if is_wanted(column.name)]
    size = math.ceil(whole.rows / math.ceil(whole.rows / most)) if whole.rows else 1
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        for number, batch in enumerate(file.iter_batches(size, columns=wanted, use_threads=False)):
            table = pa.table(batch).take(np.arange(0, len(batch), stride)).flatten()
            # Or the allocator would keep much of each batch, around the few rows that are taken.
            pa.default_memory_pool().release_unused()
            columns = [
                LazyColumn(name, table[name].nbytes, functools.partial(table.column, name))
                for name in wanted
            ]
            source = f"{path} from row {number * size:,}" if number else str(path)
            yield dataclasses.replace(
                whole, source=source, rows=len(table), columns=columns or whole.columns
            )


def write_parquet(path: Path, columns: Mapping[str, np.ndarray], metadata: str) -> None:
    arrays = {
        name: pa.FixedSizeListArray.from_arrays(array.ravel(), array[0].size)
        if array.ndim > 1
        else array
        for name, array in columns.items()
    }
    pq.write_table(pa.table(arrays, metadata={METADATA: metadata}), path)
