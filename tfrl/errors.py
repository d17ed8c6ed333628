"""The errors that tfrl raises on purpose. Commands show them as one line, with no traceback."""


class TfrlError(Exception):
    """A fault whose message says all that the user needs."""


class InputError(TfrlError, ValueError):
    """An argument, file or environment that tfrl cannot work with."""


class MissingExtraError(TfrlError, ImportError):
    """An optional dependency that is not installed."""


class DivergedError(TfrlError, FloatingPointError):
    """A loss or a weight that is no longer finite."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving a checkpoint."""

    def __init__(self, steps: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {steps:,}.")
        self.signal_number = signal_number
