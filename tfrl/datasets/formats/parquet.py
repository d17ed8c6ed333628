"""Parquet files, which LeRobot's datasets are made of too."""

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfrl.datasets.metadata import METADATA
from tfrl.datasets.table.table import LazyColumn, Part


def read_parquet(path: Path) -> Part:
    with pq.ParquetFile(path) as file:
        schema, footer = file.schema_arrow, file.metadata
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
    return Part(str(path), footer.num_rows, columns, metadata, notes=notes)


def write_parquet(path: Path, columns: Mapping[str, np.ndarray], metadata: str) -> None:
    arrays = {
        name: pa.FixedSizeListArray.from_arrays(array.ravel(), array[0].size)
        if array.ndim > 1
        else array
        for name, array in columns.items()
    }
    pq.write_table(pa.table(arrays, metadata={METADATA: metadata}), path)
