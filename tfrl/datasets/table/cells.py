"""Turning a column's cells into numbers or text, as people and programs write them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.spaces.labels import GAP_WORDS

Cells: TypeAlias = np.ndarray | pa.Array

MISSING_WORDS = ("na", *GAP_WORDS)
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_WORDS |= dict.fromkeys(["", "none", *MISSING_WORDS], "")
_NUMBER = r"^-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_EITHER_MARK = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACERS = " '\u00a0\u202f\u2019"  # These may group digits, whatever the decimal mark.
_TEXT_TYPES = (pa.string(), pa.large_string())
_OTHER_MARK = {".": ",", ",": "."}


class CellError(Exception):
    """The index of a cell and its problem. The table adds the file, the column and the row."""


def to_text(cells: Cells, gaps: Sequence[str] = MISSING_WORDS) -> pa.DictionaryArray:
    """Cells of any plain type as labels with tidy spaces, or null if empty or one of `gaps`."""
    if isinstance(cells, np.ndarray) and cells.size == len(cells):
        cells = pa.array(cells.ravel().astype(cells.dtype.newbyteorder("=")))
    if isinstance(cells, np.ndarray) or pa.types.is_nested(cells.type):
        raise CellError(0, "expected one value a row")
    text = _plain(cells).dictionary_encode()
    labels = pc.utf8_normalize(text.dictionary.cast(pa.large_string()), "NFC")
    labels = pc.utf8_trim(
        pc.replace_substring_regex(labels, r"[\s\pZ\x{200b}\x{feff}]+", " "), ' "'
    )
    return relabel(text, _null_if_missing(labels, gaps))


def relabel(text: pa.DictionaryArray, labels: pa.Array) -> pa.DictionaryArray:
    """`text` with `labels` in place of its own. Equal ones merge."""
    return labels.dictionary_encode().take(text.indices)


def to_numbers(cells: Cells, mark: str | None = ".", *, semicolons: bool = False) -> np.ndarray:
    """[rows, ...] numbers, with NaN for missing values.

    Args:
        mark: the decimal mark of the file's other columns, or None if they show none.
        semicolons: whether semicolons separate the file's cells, which puts even 1.234 in doubt.
    """
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind not in "biuf":
            raise CellError(0, f"a {cells.dtype} is not a number")
        return cells
    cells = _plain(cells)
    kind = cells.type
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _stack(cells)
    if kind in _TEXT_TYPES:
        return _parse(cells, mark, semicolons)
    if pa.types.is_boolean(kind):
        cells = cells.cast(pa.int8())
    elif pa.types.is_decimal(kind) or pa.types.is_null(kind):
        cells = cells.cast(pa.float64())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise CellError(0, f"a {kind} is not a number")
    return cells.to_numpy(zero_copy_only=False)


def decimal_mark(texts: pa.Array) -> str | None:
    """The mark of the first cell that shows one: 1,5 and 1.234,5 do, and 1,234 does not."""
    decimals = [rf"[\d{other}{_SPACERS}]*[{mark}]\d+" for mark, other in _OTHER_MARK.items()]
    is_decimal = matches(texts, rf"^[-+]?({'|'.join(decimals)})([eE][-+]?\d+)?$")
    shown = texts.filter(is_decimal & ~matches(texts, _EITHER_MARK))
    return max(_OTHER_MARK, key=shown[0].as_py().rfind) if len(shown) else None


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def any_matches(cells: Cells, pattern: str) -> bool:
    """Whether the cells are text, and `pattern` is in one of them."""
    if isinstance(cells, np.ndarray) or (cells := _plain(cells)).type not in _TEXT_TYPES:
        return False
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _plain(cells: pa.Array) -> pa.Array:
    """Without extension types and dictionaries, and with bytes as text."""
    if isinstance(cells.type, pa.BaseExtensionType):
        cells = cells.storage
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if cells.type not in (pa.binary(), pa.large_binary()):
        return cells
    try:
        return cells.cast(pa.large_string())
    except pa.ArrowInvalid as error:
        raise CellError(0, "the column holds bytes that are not UTF-8 text") from error


def _parse(texts: pa.Array, mark: str | None, semicolons: bool) -> np.ndarray:
    points_are_decimal = mark == "." or (mark is None and not semicolons)
    if points_are_decimal and (plain := _cast(texts)) is not None:  # Most columns need no tidying.
        return plain
    # The CSV parser keeps a quotation mark that follows a space.
    texts = pc.utf8_trim(pc.utf8_trim_whitespace(texts.fill_null("")), '"')
    if any(pc.any(pc.starts_with(texts, bracket)).as_py() for bracket in "[("):
        # In accounts, (5) is minus five, so round brackets hold a list only with several values.
        _refuse(texts, matches(texts, r"^\([^\s]*[^\s,]\)$"), "is not a number")
        inside = pc.utf8_trim(texts, "[](), \n")
        return _stack(pc.split_pattern_regex(_null_if_missing(inside), r"[\[\](),\s]+"))
    if points_are_decimal and (plain := _cast(texts)) is not None:
        return plain
    if (mark := decimal_mark(texts) or mark) is None:
        problem = (
            "may have a decimal mark or a thousands separator; save the file with commas between "
            "cells, decimal points and no thousands separators"
        )
        _refuse(texts, matches(texts, _EITHER_MARK) & (semicolons | matches(texts, ",")), problem)
    return _parse_formatted(texts, mark or ".")


def _parse_formatted(texts: pa.Array, mark: str) -> np.ndarray:
    """The slow path: decimal commas, grouped digits, TRUE and FALSE, and words for a gap."""
    other = _OTHER_MARK[mark]
    separator = f"[{other}{_SPACERS}]"
    tidy = pc.replace_substring(pc.utf8_ltrim(pc.utf8_lower(texts), "+"), "\u2212", "-")
    if (grouped := matches(tidy, rf"^-?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$")).any():
        tidy = pc.if_else(grouped, pc.replace_substring_regex(tidy, separator, ""), tidy)
    problem = f"is not a number in a column whose decimal mark is {mark!r}"
    _refuse(texts, matches(tidy, rf"\d[{other}]|[{other}]\d"), problem)
    words = pa.array(_WORDS.values(), tidy.type).take(pc.index_in(tidy, pa.array(list(_WORDS))))
    tidy = pc.coalesce(words, pc.replace_substring(tidy, mark, "."))
    if (numbers := _cast(tidy)) is None:
        row = (~matches(tidy, f"^$|{_NUMBER}")).argmax()
        raise CellError(row, f"{texts[row].as_py()[:40]!r} is not a number")
    return numbers


def _refuse(texts: pa.Array, wrong: np.ndarray, problem: str) -> None:
    if wrong.any():
        raise CellError(wrong.argmax(), f"{texts[wrong.argmax()].as_py()[:40]!r} {problem}")


def _null_if_missing(texts: pa.Array, gaps: Sequence[str] = MISSING_WORDS) -> pa.Array:
    return pc.if_else(pc.is_in(pc.utf8_lower(texts), pa.array(["", *gaps])), None, texts)


def _cast(texts: pa.Array) -> np.ndarray | None:
    if pc.any(empty := pc.equal(texts, "")).as_py():
        texts = pc.if_else(empty, None, texts)
    # Integers stay integers: how actions are written is evidence of their type.
    for kind in (pa.int64(), pa.float64()):
        try:
            texts[:100].cast(kind)  # A cast that fails is slow, so fail on a few cells.
            return texts.cast(kind).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            continue
    return None


def _stack(lists: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    filled = np.flatnonzero(lengths)
    if not len(filled):
        return np.full(len(lists), np.nan)
    usual = np.bincount(lengths[filled]).argmax()
    if len(ragged := filled[lengths[filled] != usual]):
        raise CellError(ragged[0], f"{lengths[ragged[0]]} values, where other rows have {usual}")
    try:
        values = to_numbers(lists.flatten())
    except CellError as error:
        index, problem = error.args
        raise CellError(filled[index // usual], problem) from error
    values = values.reshape(len(filled), usual, *values.shape[1:])
    if len(filled) == len(lists):
        return values
    padded = np.full((len(lists), *values.shape[1:]), np.nan)
    padded[filled] = values
    return padded
