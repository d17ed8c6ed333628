"""Carrying an environment's exception from a worker to the training process."""

import contextlib
import traceback

import cloudpickle

from tfrl.errors import TfrlError


class RemoteError:
    """Always survives pickling, though an exception may hold a simulator's handle that does not."""

    def __init__(self, error: Exception) -> None:
        self._summary, self._trace = repr(error), "".join(traceback.format_exception(error))
        self._pickled = b""
        with contextlib.suppress(Exception):
            self._pickled = cloudpickle.dumps(error)

    def rebuilt(self, worker: str) -> Exception:
        """The same exception if it can be rebuilt, with its traceback as a note."""
        try:
            error = cloudpickle.loads(self._pickled)
        except Exception:
            error = RuntimeError(self._summary)
        if not isinstance(error, TfrlError):
            error.add_note(f"{worker} raised it:\n{self._trace}")
        return error
