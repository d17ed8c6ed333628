"""Importing optional dependencies, and saying how to install them."""

import importlib
from types import ModuleType

from tfrl.errors import MissingExtraError


def install_command(extra: str) -> str:
    """It suits a checkout too: pip keeps the installed tfrl, and adds only the extra's packages."""
    return f'pip install "tfrl[{extra}]"'


def missing(what: str, extra: str) -> MissingExtraError:
    return MissingExtraError(f"{what} needs the {extra} extra. Run: {install_command(extra)}")


def require(module: str, extra: str, needed_for: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing(needed_for, extra) from error
