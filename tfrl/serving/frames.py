"""Acting on a log's own columns, in this process."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Dict

from tfrl.datasets.dataset import abbreviate
from tfrl.datasets.formats.records import read_frame
from tfrl.datasets.names import normalize
from tfrl.datasets.table.categories import text_of
from tfrl.datasets.table.table import Table
from tfrl.errors import InputError
from tfrl.serving.records import answers
from tfrl.serving.signatures import Arrays
from tfrl.spaces.labels import MISSING, key_of, places_by_key
from tfrl.spaces.records import Field, Layout
from tfrl.spaces.spaces import Spaces


class Frames:
    """Converts between DataFrames and a policy's inputs and outputs. Cells are read as a log's."""

    def __init__(self, spaces: Spaces, layout: Layout) -> None:
        self._spaces, self._layout = spaces.acting, layout

    def is_record(self, given: Any) -> bool:
        """Whether `given` holds columns by name, and is not an observation in the agent's space."""
        if isinstance(given, pd.DataFrame | pd.Series):
            names = given.columns if isinstance(given, pd.DataFrame) else given.index
            return any(isinstance(name, str) for name in names)
        space = self._spaces.observation
        given = given[0] if isinstance(given, list) and given else given
        if not isinstance(given, Mapping):
            return False
        if not (isinstance(space, Dict) and given.keys() >= space.keys()):
            return True
        # Its keys are the space's too, so only text, or labels that are digits, can tell.
        labelled = [each for each in self._layout.observations if each.labels]
        if not all(field.column in given for field in self._layout.observations):
            return False
        return any(
            np.asarray(given[field.column]).dtype.kind not in "iu" or field.labels[-1].isdigit()
            for field in labelled
        )

    def inputs(self, frame: pd.DataFrame) -> Arrays:
        """A label that the agent does not know gets the number after the last."""
        fields, present = self._layout.observations, {normalize(str(name)) for name in frame}
        if absent := [each.column for each in fields if normalize(each.column) not in present]:
            raise InputError(
                f"The agent reads the columns {abbreviate([each.column for each in fields])}, and "
                f"is not given {abbreviate(absent)}."
            )
        table, inputs = Table("the DataFrame", [read_frame(frame.reset_index(drop=True))]), {}
        for name, leaf in self._spaces.leaves.items():
            own = sorted(
                (each for each in fields if each.leaf == name), key=lambda each: each.place
            )
            columns = [self._read(table, field) if len(frame) else np.empty(0) for field in own]
            values = np.column_stack(columns).reshape(-1, *leaf.shape)
            with np.errstate(over="ignore"):
                inputs[name] = values.astype(leaf.dtype) if isinstance(leaf, Box) else values
        return inputs

    def answer(self, outputs: Arrays, index: pd.Index) -> pd.DataFrame:
        columns = {}
        for field in self._layout.actions:
            rows = outputs[field.leaf]
            values = rows[:, None] if rows.ndim == 1 else rows.reshape(-1, np.prod(rows.shape[1:]))
            taken = values[:, field.place]
            columns[field.column] = answers(field)[taken] if field.labels else taken
        return pd.DataFrame(columns, index)

    def _read(self, table: Table, field: Field) -> np.ndarray:
        if not field.labels:
            if (values := table.numbers(field.column)).ndim > 1:
                raise InputError(f"Expected one number a row in the column {field.column!r}.")
            if np.isinf(values).any():
                raise InputError(f"The column {field.column!r} holds a number that is not finite.")
            return values.astype(np.float64)
        text, places = text_of(table, field.column), self._places[field.column]
        labels = [*text.dictionary.to_pylist(), MISSING]
        numbers = np.array([places.get(key_of(label), len(field.labels)) for label in labels])
        return numbers[text.indices.fill_null(-1).to_numpy()]

    @functools.cached_property
    def _places(self) -> dict[str, dict[str, int]]:
        return {field.column: places_by_key(field.labels) for field in self._layout.observations}
