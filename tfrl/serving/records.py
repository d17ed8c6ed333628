"""The signatures that take a log's own columns, and answer in its own labels and units."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from tfrl.serving.checks import Tensors, require
from tfrl.spaces.labels import GAP_WORDS, MISSING, WHOLE_NUMBER, LabelledDiscrete, places_by_key
from tfrl.spaces.leaves import bounds
from tfrl.spaces.records import Field, Layout
from tfrl.spaces.spaces import Spaces

# Each signature's twin for records.
TWINS = {
    "serving_default": "records",
    "sample": "records_sample",
    "sample_logged": "records_sample_logged",
}
ANSWERS = {"no": 0, "false": 0, "0": 0, "yes": 1, "true": 1, "1": 1}
_MISSING_ANSWER, _NO_ANSWER = 2, 3


def parameter_name(column: str) -> str:
    """A name that Python and TensorFlow take. TensorFlow makes the same of a keyword argument."""
    name = re.sub(r"[^\x00-\x7f]", lambda found: f"u{ord(found[0]):04x}", column)
    name = re.sub(r"\W", "_", name)
    return ("" if name[0].isalpha() else "arg_") + name + "_" * keyword.iskeyword(name)


class Records:
    """Converts between columns and a policy's inputs and outputs, in the graph.

    Attributes:
        tables: The lookups, which a SavedModel must hold.
    """

    def __init__(self, spaces: Spaces, layout: Layout) -> None:
        self._spaces, self._layout = spaces.acting, layout
        self.tables = {
            field.column: _table(field) for field in layout.observations if field.is_text
        }

    def specs(self, of_policy: Mapping[str, tf.TensorSpec]) -> dict[str, tf.TensorSpec]:
        """The columns, and then whatever the policy takes beside its observation."""
        specs = {
            field.column: tf.TensorSpec([None], tf.string if field.is_text else tf.float64)
            for field in self._layout.observations
        }
        others = {name: spec for name, spec in of_policy.items() if name not in self._spaces.leaves}
        specs |= {self._free_name(name): spec for name, spec in others.items()}
        return {k: tf.TensorSpec(v.shape, v.dtype, parameter_name(k)) for k, v in specs.items()}

    def example(self, of_policy: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """One valid row, from one that the policy takes."""
        row = {k: v for k, v in of_policy.items() if k not in self._spaces.leaves}
        row = {self._free_name(name): values for name, values in row.items()}
        for field in self._layout.observations:
            number = np.ravel(of_policy[field.leaf])[field.place : field.place + 1]
            text = np.array([(field.labels or ["no"])[0].encode()], object)
            row[field.column] = text if field.is_text else number.astype(np.float64)
        return row

    def around(self, compute: Callable[[Tensors], Tensors]) -> Callable[[Tensors], Tensors]:
        """`compute`, from columns to columns."""

        def policy(columns: Tensors) -> Tensors:
            taken = {field.column for field in self._layout.observations}
            inputs = {name.rstrip("_"): each for name, each in columns.items() if name not in taken}
            for name, leaf in self._spaces.leaves.items():
                fields = sorted(
                    (field for field in self._layout.observations if field.leaf == name),
                    key=lambda field: field.place,
                )
                numbers = tf.stack([self._read(each, columns[each.column]) for each in fields], 1)
                inputs[name] = tf.cast(tf.reshape(numbers, [-1, *leaf.shape]), leaf.dtype)
            outputs = compute(inputs)
            answers = {
                each.column: _answer(each, outputs[each.leaf]) for each in self._layout.actions
            }
            return answers | {k: outputs[k] for k in ("state", "log_probability") if k in outputs}

        return policy

    def _free_name(self, name: str) -> str:
        """A log may have a column named state or seed."""
        return name + "_" * any(name == field.column for field in self._layout.observations)

    def _read(self, field: Field, values: tf.Tensor) -> tf.Tensor:
        name = parameter_name(field.column)
        values = tf.ensure_shape(values, [None], name=f"check_shape_of_{name}")
        if not field.is_text:
            return values
        places = self.tables[field.column].lookup(_keys(values))
        if field.labels:
            return tf.cast(places, tf.float64)
        require(tf.reduce_all(places < _NO_ANSWER), f"{field.column} must be yes or no")
        return tf.gather(tf.constant([0, 1, np.nan], tf.float64), places)


def answers(field: Field) -> np.ndarray:
    """What each of a labelled action's numbers stands for."""
    if field.is_text:
        return np.array(field.labels, object)
    numbers = np.array(field.labels, np.float64)
    is_whole = (numbers == np.round(numbers)).all() and np.abs(numbers).max() < 2**53
    return numbers.astype(np.int64) if is_whole else numbers


def _answer(field: Field, actions: tf.Tensor) -> tf.Tensor:
    values = tf.reshape(actions, [-1, bounds(field.space)[0].size])[:, field.place]
    if field.labels:
        return tf.gather(tf.constant(answers(field)), values)
    return tf.cast(values, tf.float64 if isinstance(field.space, Box) else tf.int64)


def _keys(texts: tf.Tensor) -> tf.Tensor:
    """As the reader of a log does: letter case, spare spaces and a last .0 do not count."""
    spaced = tf.strings.regex_replace(texts, r"[\s\pZ\x{200b}\x{feff}]+", " ")
    bare = tf.strings.regex_replace(tf.strings.strip(spaced), WHOLE_NUMBER, r"\1")
    return tf.strings.lower(bare, "utf-8")


def _table(field: Field) -> tf.lookup.StaticHashTable:
    """A label that the agent has no input for gets the number after the last."""
    if isinstance(field.space, LabelledDiscrete):
        inputs, unknown = field.space.inputs(), len(field.labels)
        places = {k: at for k, at in places_by_key(field.labels).items() if inputs[at] >= 0}
        places |= {
            unicodedata.normalize("NFD", k): at for k, at in places.items() if not k.isascii()
        }
    else:
        gaps = dict.fromkeys([MISSING, "na", "none", *GAP_WORDS], _MISSING_ANSWER)
        places, unknown = ANSWERS | gaps, _NO_ANSWER
    keys = _keys(tf.constant(list(places) or [MISSING])).numpy()
    entries = dict(zip(keys, list(places.values()) or [unknown], strict=True))
    values = tf.constant(list(entries.values()), tf.int64)
    return tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(list(entries), values), unknown
    )
