"""Whether output goes to a screen, which can redraw a progress bar, or to a pipe or a file."""

import sys


def is_interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stdout and sys.stdout.isatty())


def verbosity(verbose: int | str) -> int | str:
    """Keras's `verbose`, where "auto" gives a pipe one plain line for each epoch."""
    return 2 if verbose == "auto" and not is_interactive() else verbose


def rounded(value: float) -> str:
    """A return as text, with at least three digits, since a task's may all lie below 1."""
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:#.3g}"
