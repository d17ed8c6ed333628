"""Tables of Python values: DataFrames, JSON with RLlib's batches, and imitation's Arrow files."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrl.datasets.table.cells import Cells
from tfrl.datasets.table.table import LazyColumn, Part, check_memory
from tfrl.errors import InputError
from tfrl.runtime import json_text

Record = dict[str, object]

RLLIB_PICKLE = (
    "RLlib packed the observations as a pickle, and tfrl unpickles nothing; write the batches with "
    "output_compress_columns=[]"
)
_REWARDS = ("rewards", "reward", "rews")
_NEXT_VALUE = re.compile(r"[^\s\ufeff]")
_GROWTH = 16  # How many times its size a file takes as Python objects.


def read_frame(frame: pd.DataFrame, source: str = "the DataFrame") -> Part:
    """A named index counts as a column, as does one of dates. A dict's items are columns."""
    columns: list[LazyColumn] = []
    for label, cells in frame.items():
        keys = label if isinstance(label, tuple) else [label]
        columns += _columns(".".join(str(key) for key in keys if key != ""), cells)
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        name = "time" if name is None and isinstance(values, pd.DatetimeIndex) else name
        if name is not None and name not in frame.columns:
            columns += _columns(str(name), values.to_series())
    typed = [
        str(name) for name, kind in frame.dtypes.items() if isinstance(kind, pd.CategoricalDtype)
    ]
    return Part(source, len(frame), columns, categories=typed)


def read_json(path: Path, encoding: str) -> Part:
    """JSON objects, one a line or in a list. Each is a step, or holds lists of several."""
    check_memory(path, size := path.stat().st_size, 0, text=_GROWTH * size)
    return _from_records(path, json_text.parse(path.read_text(encoding), _load_records))


def read_arrow(path: Path) -> Part:
    check_memory(path, size := path.stat().st_size, 0, text=_GROWTH * size)
    with pa.ipc.open_stream(path) as stream:
        return _from_records(path, stream.read_all().to_pylist())


def _load_records(text: str) -> list[Record]:
    decoder, records, end = json.JSONDecoder(), list[Record](), 0
    while start := _NEXT_VALUE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        records += value if isinstance(value, list) else [value]
    return records


def _from_records(path: Path, records: list[Record]) -> Part:
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must hold objects, one for each step or batch of steps")
    rllib = records[0].get("type") == "SampleBatch"
    if rllib and isinstance(records[0].get("obs"), str):
        raise InputError(f"{path}: {RLLIB_PICKLE}")
    imitation = records[0].keys() >= {"obs", "acts", "terminal"}
    counted = (*_REWARDS, "acts") if imitation else _REWARDS
    lists = [record.get(name) for record in records for name in counted]
    if rllib or any(isinstance(cell, list) and len(cell) > 1 for cell in lists):
        # RLlib's batches name their episodes. Any other record of many steps is one episode.
        renamed = {"t": "step"} if rllib else {"terminal": "done"} if imitation else {}
        records = [
            {renamed.get(name, name): cell for name, cell in step.items()}
            | ({} if rllib or len(records) == 1 else {"episode_start": number == 0})
            for record in records
            for number, step in enumerate(_steps(record))
        ]
    part = read_frame(pd.DataFrame(records, dtype=object), str(path))
    if rllib:
        whole = np.asarray(records[0].get("actions")).dtype.kind == "i"
        kind = "discrete" if whole else "continuous"
        return dataclasses.replace(part, action_type=kind, has_unit_actions=not whole)
    return part


def _steps(batch: Record) -> Iterator[Record]:
    """A single value holds for every step, but a single flag tells how the last one ended."""
    lists = {name: cell for name, cell in batch.items() if isinstance(cell, list)}
    flags = {name: cell for name, cell in batch.items() if isinstance(cell, bool)}
    rows = list(itertools.zip_longest(*lists.values()))
    for number, row in enumerate(rows, start=1):
        ended = {name: flag and number == len(rows) for name, flag in flags.items()}
        yield batch | ended | dict(zip(lists, row, strict=True))


def _columns(name: str, cells: pd.Series) -> Iterator[LazyColumn]:
    first = cells.iloc[0] if len(cells) else 0
    if isinstance(first, dict):
        dicts = [cell if isinstance(cell, dict) else {} for cell in cells]
        for key, values in pd.DataFrame(dicts, dtype=object).items():
            yield from _columns(f"{name}.{key}", values)
    else:
        size = 8 * len(first) if isinstance(first, list) else getattr(first, "nbytes", 8)
        yield LazyColumn(name, len(cells) * size, functools.partial(_to_cells, cells))


def _to_cells(cells: pd.Series) -> Cells:
    if len(cells) and isinstance(first := cells.iloc[0], np.ndarray) and first.ndim > 1:
        return np.stack(cells.tolist())
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Values of mixed types are read as a CSV file's cells would be.
        return pa.array([str(np.asarray(cell, object).tolist()) for cell in cells])
