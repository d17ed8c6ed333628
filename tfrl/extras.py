"""Importing optional dependencies."""

import importlib
from types import ModuleType

from tfrl.errors import MissingExtraError


def missing(what: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f'{what} needs the {extra} extra. In the tfrl checkout, run: pip install ".[{extra}]"'
    )


def require(module: str, extra: str, needed_for: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing(needed_for, extra) from error
