"""The JSON of TensorFlow Serving's `:predict` call, in its row and column forms."""

import base64
import codecs
import dataclasses
import itertools
import json
import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from tfrl.errors import InputError
from tfrl.runtime import json_text
from tfrl.serving.records import TWINS
from tfrl.serving.signatures import (
    DEFAULT_SIGNATURE,
    Arrays,
    Signature,
    describe_shape,
    find_signature,
)

# By NumPy's kind of dtype. As in TensorFlow Serving, 1.0 is no integer and 1 is no boolean.
_JSON_TYPES: dict[str, set[type]] = {"f": {float, int}, "i": {int}, "u": {int}, "b": {bool}}
_JSON_TYPES["O"] = {str, bytes}


@dataclasses.dataclass(frozen=True)
class PredictRequest:
    signature: str
    inputs: Arrays
    in_rows: bool


def decode_request(
    body: bytes, signatures: Mapping[str, Signature], has_gaps: bool = False
) -> PredictRequest:
    """Check a request against the signature that it names, and turn its values into arrays.

    NaN is a missing value in records, and in any input of a model that `has_gaps`.
    """
    document = _parse(body)
    name = document.get("signature_name", "")
    if not isinstance(name, str):
        raise InputError(f'"signature_name" must be a string, got {_show(name)}')
    name = name or DEFAULT_SIGNATURE
    signature = find_signature(signatures, name, "the model")

    in_rows = "instances" in document
    if in_rows == ("inputs" in document):
        raise InputError('a request must have either "instances" or "inputs", and not both')
    if in_rows:
        columns = _columns_of_rows(document["instances"], signature)
    else:
        columns = _named(document["inputs"], signature)

    is_record = name in TWINS.values()
    inputs = {key: _to_array(columns[key], key, signature, is_record) for key in signature.inputs}
    for key, array in inputs.items():
        is_float, takes_nan = array.dtype.kind == "f", is_record or has_gaps
        if is_float and (np.isinf(array) if takes_nan else ~np.isfinite(array)).any():
            raise InputError(f"input {key!r} must be finite")
    sizes = {key: len(array) for key, array in inputs.items()}
    if len(set(sizes.values())) > 1:
        raise InputError(f"every input must have the same number of rows, got {sizes}")
    return PredictRequest(name, inputs, in_rows)


def encode_response(outputs: Arrays, in_rows: bool) -> bytes:
    """The answer in the request's own form. A lone output goes without its name."""
    outputs = {name: _writable(values) for name, values in outputs.items()}
    value: object = outputs
    if len(outputs) == 1:
        [value] = outputs.values()
    elif in_rows:
        rows = zip(*outputs.values(), strict=True)
        value = [dict(zip(outputs, row, strict=True)) for row in rows]
    key = "predictions" if in_rows else "outputs"
    return orjson.dumps({key: value}, option=orjson.OPT_SERIALIZE_NUMPY)


def _writable(values: np.ndarray) -> Any:
    if values.dtype != object:
        return values
    return np.vectorize(lambda text: text.decode(errors="replace"), [object])(values).tolist()


def _parse(body: bytes) -> dict[str, Any]:
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        # TensorFlow Serving's JSON has these words, which orjson does not take.
        has_words = b"NaN" in body or b"Infinity" in body
        document = json_text.parse(body) if has_words else orjson.loads(body)
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise InputError(f"the body must be a JSON object, got {_show(document)}")
    return document


def _columns_of_rows(instances: Any, signature: Signature) -> dict[str, Any]:
    if not isinstance(instances, list) or not instances:
        raise InputError(f'"instances" must be a list of one row or more, got {_show(instances)}')
    if not isinstance(instances[0], dict):
        return _named(instances, signature)
    for index, row in enumerate(instances):
        if not isinstance(row, dict):
            raise InputError(f"instance {index} must be an object like the first, got {_show(row)}")
        signature.check_names(row)
    return {name: [row[name] for row in instances] for name in signature.inputs}


def _named(value: Any, signature: Signature) -> dict[str, Any]:
    if isinstance(value, dict):
        signature.check_names(value)
        return value
    if len(signature.inputs) > 1:
        raise InputError(f"expected an object that names the inputs {list(signature.inputs)}")
    return dict.fromkeys(signature.inputs, value)


def _to_array(column: Any, name: str, signature: Signature, is_record: bool) -> np.ndarray:
    shape, dtype = signature.layouts[name]

    # One level at a time and only as deep as the signature, so that the work is linear whatever
    # was sent. NumPy alone would also take "1", true and null for numbers.
    values = [column]
    found: list[int] = []
    for expected in shape:
        sizes = {len(value) if isinstance(value, list) else None for value in values}
        if len(sizes) > 1:
            raise _shape_error(name, signature, "lists of unequal length or depth")
        [size] = sizes
        if not size or expected not in (None, size):
            raise _shape_error(name, signature, _leading_shape(column))
        found.append(size)
        values = list(itertools.chain.from_iterable(values))

    if is_record and dtype.kind in "fO":
        gap = "" if dtype.kind == "O" else math.nan
        values = [gap if value is None or value != value else value for value in values]
    if dtype.kind == "O":
        values = [_from_base64(name, each) if type(each) is dict else each for each in values]
    allowed = _JSON_TYPES[dtype.kind]
    if not allowed.issuperset(map(type, values)):
        wrong = next(value for value in values if type(value) not in allowed)
        if isinstance(wrong, list):
            raise _shape_error(name, signature, "lists nested deeper than that")
        kind = "string" if dtype.kind == "O" else dtype
        raise InputError(f"input {name!r} must hold {kind} values, got {_show(wrong)}")
    try:
        if dtype.kind == "O":
            values = [each.encode() if type(each) is str else each for each in values]
        with np.errstate(over="raise"):
            return np.array(values, dtype).reshape(found)
    except (OverflowError, FloatingPointError, UnicodeError) as error:
        raise InputError(f"input {name!r} holds a value outside the range of {dtype}") from error


def _from_base64(name: str, value: dict[str, Any]) -> bytes:
    try:
        return base64.b64decode(value["b64"], validate=True)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f'input {name!r} must hold strings, or {{"b64": ...}} objects') from error


def _leading_shape(value: Any) -> str:
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        value = value[0] if value else None
    return reprlib.repr(shape)


def _shape_error(name: str, signature: Signature, got: str) -> InputError:
    expected = describe_shape(signature.inputs[name])
    return InputError(f"input {name!r} must have shape {expected}, got {got}")


def _show(value: Any) -> str:
    """A short account of a JSON value, so that an error never echoes a large body."""
    if isinstance(value, list | dict) and value:
        return "a list" if isinstance(value, list) else "an object"
    return json.dumps(value, ensure_ascii=False)[:40].encode(errors="replace").decode()
