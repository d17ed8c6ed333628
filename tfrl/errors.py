"""The errors that tfrl raises on purpose. Commands show them as one line, with no traceback."""


class TfrlError(Exception):
    """A fault whose message says all that the user needs."""


class InputError(TfrlError, ValueError):
    """An argument, file or environment that tfrl cannot work with."""


class MissingExtraError(TfrlError, ImportError):
    """An optional dependency that is not installed."""


class DivergedError(TfrlError, FloatingPointError):
    """A loss or a weight that is no longer finite."""
