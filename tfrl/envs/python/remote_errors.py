"""Carrying an environment's exception from a worker to the training process."""

import contextlib
import traceback

import cloudpickle

from tfrl.errors import TfrlError


def pack(error: Exception) -> bytes:
    pickled = b""
    # An exception may hold something that cannot be pickled, such as a simulator's handle.
    with contextlib.suppress(Exception):
        pickled = cloudpickle.dumps(error)
    return cloudpickle.dumps((pickled, repr(error), "".join(traceback.format_exception(error))))


def unpack(packed: bytes, worker: str) -> Exception:
    """The same exception, if it can be rebuilt, with its traceback as a note."""
    pickled, summary, trace = cloudpickle.loads(packed)
    try:
        error = cloudpickle.loads(pickled)
    except Exception:
        error = RuntimeError(summary)
    if not isinstance(error, TfrlError):
        error.add_note(f"{worker} raised it:\n{trace}")
    return error
