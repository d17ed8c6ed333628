"""Writing files so that a reader sees all of one or none of it."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfrl.errors import InputError

_PARTIAL = ".partial-"


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at, then move it to `destination`."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=_PARTIAL) as scratch:
        draft = Path(scratch, destination.name)
        yield draft
        for path in (draft, *draft.rglob("*")):
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        draft.replace(destination)


def write_text(destination: Path, text: str) -> None:
    with staged(destination) as draft:
        draft.write_text(text, encoding="utf-8")


def remove_partial(directory: Path) -> None:
    """Remove what a killed process was writing in `directory`."""
    for leftover in directory.glob(f"{_PARTIAL}*"):
        shutil.rmtree(leftover)


def is_partial(path: Path) -> bool:
    return path.name.startswith(_PARTIAL)


def require_writable(directory: Path) -> None:
    """Raise now if `directory` could not be made and written to later. Leaves nothing behind."""
    nearest = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    try:
        with tempfile.TemporaryDirectory(dir=nearest, prefix=_PARTIAL):
            pass
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror} ({nearest}).") from error
