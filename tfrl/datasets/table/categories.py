"""Whether a column holds labels or quantities, and its labels if it does."""

import dataclasses
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.datasets.dataset import RowError, abbreviate
from tfrl.datasets.table import cells
from tfrl.datasets.table.cells import matches
from tfrl.datasets.table.table import Table
from tfrl.errors import InputError, argument
from tfrl.spaces.labels import GAP_WORDS, MISSING, WHOLE_NUMBER, key_of, label_of, numbered

MOST_LABELS = 1_000_000
_NUMBER = r"^[-+\x{2212}(]?[\d.,' ]*\d[.,]?([eE][-+]?\d{1,3})?\)?$"
_WITH_A_UNIT = r"^[^\pL\d]{0,3}\d[\d.,' ]*(\pL{1,4}|[^\pL\d][^\d]{0,12}| [^\d]{1,12})?$"
# A list, a spreadsheet's error, a date or a time. And a number as Python prints it, such as
# tensor(3) or np.float64(2.5), or after its currency.
_NO_LABEL = (
    r"(?i)^[\[(]\s*[-\d\[(]|^#[a-z/0]+[!?]$|^#error$|^\d+[-./]\d+[-./]\d{2,}|^\d\d?:\d\d(:\d\d)?$"
    r"|^<?(\w+\.)*(\w*tensor|\w*array|(b?float|u?int)\d*|decimal|fraction)[(:].*\d"
    r"|^(\pL{1,3}\p{Sc}|eur|usd|gbp|jpy|chf|cny|inr|cad|aud|sek|dkk|nok)\.? ?-?[\d.,]+$"
)
_FRACTION = r"^(\D*[^\pL\d])?\d+[.,]\d+([^.\d]|$)"
# A few texts such as "engine 1.6" or "20% off" are labels. More than this many are measurements.
_MOST_LABELS_WITH_NUMBERS = 20


@dataclasses.dataclass(frozen=True)
class Column:
    """Numbers, with NaN for missing values. In a category they are indices of `labels`.

    Attributes:
        numeric: The labels are numbers, and not digits that only name something.
        is_answer: The numbers were written as yes and no.
    """

    name: str
    values: np.ndarray
    labels: Sequence[str] = ()
    numeric: bool = False
    is_answer: bool = False

    @property
    def width(self) -> int:
        return self.values[0].size

    def numbered_by(self, labels: Sequence[str], source: str, needed: np.ndarray) -> np.ndarray:
        """The text as indices of `labels`, which must hold that of the `needed` rows."""
        indices = numbered([*self.labels, MISSING], labels)
        codes = indices[np.nan_to_num(self.values, nan=-1).astype(np.int64)]
        if (unknown := needed & (codes < 0)).any():
            value, known = self.values[unknown][0], abbreviate([*map(repr, labels)])
            problem = "the value is missing"
            if not np.isnan(value):
                problem = f"{self.labels[int(value)]!r} is not a label that {source} gives: {known}"
            raise RowError(self.name, unknown.argmax(), problem)
        return np.maximum(codes, 0)

    def used_labels(self, rows: np.ndarray) -> list[str]:
        """In the order of the alphabet, or of their numbers, so that the rows' does not matter."""
        values = self.values[rows]
        used = [self.labels[int(code)] for code in np.unique(values[~np.isnan(values)])]
        if self.numeric:
            return sorted(used, key=float)
        return sorted_labels(used + [MISSING] * bool(np.isnan(values).any()))


def sorted_labels(labels: Sequence[str]) -> list[str]:
    """In alphabetical order. Case does not count."""
    spellings = {key_of(label): label for label in sorted(labels)}
    return [spellings[key] for key in sorted(spellings)]


def text_of(table: Table, name: str) -> pa.DictionaryArray:
    """A column as labels, with null where it is missing."""
    text = table.text(name, GAP_WORDS)
    return cells.relabel(text, pc.replace_substring_regex(text.dictionary, WHOLE_NUMBER, r"\1"))


def are_words(text: pa.DictionaryArray) -> bool:
    """Whether text that is not all numbers is labels. A typo or a unit must not make labels."""
    labels = text.dictionary
    known = len(labels) - matches(labels, "(?i)^(na|none)$").sum()
    if not len(labels) or matches(labels, _NO_LABEL).any():
        return False
    if 2 * matches(labels, _NUMBER).sum() >= max(known, 1):
        return False
    most = min(_MOST_LABELS_WITH_NUMBERS, max(len(text) / 2, 2))
    with_units, fractions = matches(labels, _WITH_A_UNIT), matches(labels, _FRACTION)
    is_measured = (with_units & fractions).any() or with_units.sum() > min(most, len(text) / 2)
    return not (fractions.sum() > most or (is_measured and 2 * with_units.sum() >= known))


def as_labels(table: Table, name: str, text: pa.DictionaryArray, known: set[str]) -> Column:
    """`known` holds the keys of labels that a given space has."""
    if len(text.dictionary) > MOST_LABELS:
        raise InputError(
            f"{table.source}: column {name!r} holds {len(text.dictionary):,} different texts, and "
            f"a category takes at most {MOST_LABELS:,}; leave it out of `columns`"
        )
    if not len(text.dictionary):
        return Column(name, np.full(len(text), np.nan), [MISSING])
    labels, codes = text.dictionary.to_pylist(), text.indices.to_numpy(zero_copy_only=False)
    spellings: dict[str, str] = {}
    for code, label in enumerate(labels):
        key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        other = spellings.setdefault(key, label)
        if other != label and len(pair := {key_of(label), key_of(other)}) > 1 and pair - known:
            problem = f"{label!r} and {other!r} may be one label; respell one of them"
            raise table.cell_error(name, np.argmax(codes == code), problem)
    return Column(name, codes.astype(np.float64), labels)


def numbers_as_labels(column: Column) -> Column:
    """Each number that occurs is a choice. It is written with the fewest digits that it needs."""
    values = column.values.ravel()
    known = ~np.isnan(values)
    numbers, places = np.unique(values[known], return_inverse=True)
    codes = np.full(len(values), np.nan)
    codes[known] = places
    return Column(column.name, codes, [label_of(float(str(x))) for x in numbers], numeric=True)


def if_labels(name: str) -> str:
    return (
        f"mend that cell, or if the column holds labels, say so by {argument('categories', name)}"
    )
