"""The values that `set_env_attr` takes, in a form that JSON holds and that runs no code."""

import contextlib
import hashlib
from typing import Any

import keras
import numpy as np

from tfrl.envs.task import content_of
from tfrl.errors import InputError
from tfrl.settings import Schedule, with_schedules


def encode(value: Any) -> Any:
    if isinstance(value, Schedule):
        with contextlib.suppress(NotImplementedError, InputError):
            decode(stored := {"schedule": keras.saving.serialize_keras_object(value)})
            return stored
    return _encode_data(value)


def _encode_data(value: Any) -> Any:
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) is list:
        return list(map(_encode_data, value))
    if type(value) is tuple:
        return {"tuple": _encode_data(list(value))}
    if type(value) is dict:
        return {"dict": [_encode_data(list(pair)) for pair in value.items()]}
    if hasattr(type(value), "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
        return {"array": array.tolist(), "dtype": array.dtype.str} if array.ndim else array.item()
    raise InputError(
        "set_env_attr takes what a checkpoint can hold: numbers, text, None and arrays of numbers, "
        f"in lists, tuples or dicts, or a schedule that is registered with Keras. "
        f"It got {value!r:.60}."
    )


def decode(stored: Any) -> Any:
    match stored:
        case list():
            return list(map(decode, stored))
        case {"tuple": items}:
            return tuple(decode(items))
        case {"dict": pairs}:
            return dict(decode(pairs))
        case {"array": cells, "dtype": dtype}:
            return np.array(cells, dtype)
        case {"schedule": _}:
            return with_schedules(stored)["schedule"]
    return stored


def digest(value: Any) -> str:
    """Is the same for equal values, in any process, and for a number and a variable with it."""
    if not isinstance(value, str):
        with contextlib.suppress(TypeError, ValueError):
            value = np.asarray(value, np.float32)
    return hashlib.sha256(repr(content_of(value)).encode()).hexdigest()
