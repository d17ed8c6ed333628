"""Writing files so that a reader sees all of one or none of it."""

import contextlib
import errno
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfrl.errors import InputError, WriteError
from tfrl.runtime import signals

_PARTIAL = ".partial-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# In the metadata of a picture or a video, so that a command replaces only its own.
SIGNATURE = "Made by tfrl"


@contextlib.contextmanager
def writing(destination: Path) -> Iterator[None]:
    """Raise a `WriteError` if the block runs out of room, whichever library was writing."""
    try:
        yield
    except Exception as error:
        # TensorFlow, HDF5 and FFmpeg have errors of their own, which quote the system's words.
        number = next((each for each in _NO_ROOM if os.strerror(each) in str(error)), None)
        if number is None or (isinstance(error, WriteError) and _PARTIAL not in str(error)):
            raise
        failure = WriteError(f"Cannot write {destination}: {os.strerror(number)}.")
        failure.errno = number
        raise failure from error


@contextlib.contextmanager
def scratch_in(directory: Path, owner: str = "") -> Iterator[Path]:
    """A folder that is removed however the block ends, or after SIGKILL by `remove_partial`."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=_PARTIAL + owner) as scratch:

        def remove_and_die(number: int) -> None:
            shutil.rmtree(scratch, ignore_errors=True)
            signals.die(number)

        with signals.handled(signals.unhandled(), remove_and_die):
            yield Path(scratch)


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at, then move it to `destination`."""
    with writing(destination), scratch_in(destination.parent) as scratch:
        draft = scratch / destination.name
        yield draft
        for path in (draft, *draft.rglob("*")):
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        draft.replace(destination)


def write_text(destination: Path, text: str) -> None:
    with staged(destination) as draft:
        draft.write_text(text, encoding="utf-8")


def refuse_unsigned(path: Path) -> None:
    """Raise if something is at `path` that does not carry `SIGNATURE`."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            if view.find(SIGNATURE.encode()) >= 0:
                return
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. Choose another name, or delete it first.")


def remove_partial(directory: Path, owner: str = "") -> None:
    """Remove what a killed process was writing. Give its `owner` if others write there too."""
    for leftover in directory.glob(f"{_PARTIAL}{owner}*"):
        shutil.rmtree(leftover)


def is_partial(path: Path) -> bool:
    return path.name.startswith(_PARTIAL)


def require_writable(directory: Path) -> None:
    """Raise now if `directory` could not be made and written to later. Leaves nothing behind."""
    nearest = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=nearest, prefix=_PARTIAL):
            pass
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror} ({nearest}).") from error
