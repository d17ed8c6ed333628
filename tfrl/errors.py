"""The errors that tfrl raises on purpose. Commands show them as one line, with no traceback.

A message writes an argument in backticks, alone or with a Python literal: `action_type` or
`action_type="discrete"`. A command that has a flag of that name prints the flag in its place.
"""

import json
import re

_CLOSING = "'\"`.,:;)"


def without_secrets(text: str) -> str:
    """`text` with stars for the login and the query of each URL, and the login of a HOST:PORT."""
    return re.sub(r"\S+", lambda word: _masked(word[0]), text)


def _masked(word: str) -> str:
    # A URL that was taken for a path keeps one of its two slashes.
    scheme = re.search(r"\w\w:/+|^[\'\"]?(?=[^:/]*:[^/]*@[\w.-]+(?::\d|/))", word)
    if not scheme:
        return word
    start, rest = word[: scheme.end()], word[scheme.end() :]
    # A password may hold any sign, so only the last @ is sure to end it.
    login, at, place = rest.rpartition("@")
    if "?" in login:
        return f"{start}***"
    if at and (":" in login or "/" not in login):
        start, rest = f"{start}***@", place
    place, mark, query = rest.partition("?")
    return start + place + (f"?***{query[len(query.rstrip(_CLOSING)) :]}" if query else mark)


def argument(name: str, text: str) -> str:
    """`name="text"` for a message, where the text is the user's and may need escaping."""
    return f"`{name}={json.dumps(text, ensure_ascii=False)}`"


class TfrlError(Exception):
    """A fault whose message says all that the user needs."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class InputError(TfrlError, ValueError):
    """An argument, file or environment that tfrl cannot work with."""


class MissingExtraError(TfrlError, ImportError):
    """An optional dependency that is not installed."""


class WriteError(TfrlError, OSError):
    """A file that could not be written, as on a full disk."""


class DivergedError(TfrlError, FloatingPointError):
    """A loss or a weight that is no longer finite."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving a checkpoint."""

    def __init__(self, steps: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {steps:,}.")
        self.signal_number = signal_number
