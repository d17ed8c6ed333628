"""The folder of compiled programs that processes share, and each process's own view of it.

XLA runs whatever it finds in its folder, and fails a call if it cannot write there. So it never
sees the shared one. It gets a view: a temporary folder of links to entries with right checksums.
"""

import contextlib
import os
import shutil
import tempfile
import zlib
from pathlib import Path

MAX_BYTES = 200 * 2**20
_VIEW_PREFIX = "tfrl-xla-"
# XLA needs this much room in the temporary folder for the programs of a run, with a margin.
_SPARE_BYTES = 100 * 2**20


class Store:
    """Entries are named TARGET.CHECKSUM.NAME.

    TARGET is the fingerprint of the machine and its settings. NAME is XLA's, and ends in .pb.
    """

    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        _make_private(folder)
        self.view = _make_view()
        self._seen: set[str] = set()

    def fetch(self, target: str) -> None:
        """Link `target`'s intact entries into the view, and delete its damaged ones."""
        for entry in self.folder.glob(f"{target}.*.*.pb"):
            name = entry.name.split(".", 2)[2]
            if name in self._seen:
                continue
            # Another process may evict the entry meanwhile, which only costs a compilation.
            with contextlib.suppress(OSError):
                if entry == self._entry(target, name, entry.read_bytes()):
                    self._seen.add(name)
                    _link(entry, self.view / name)
                else:
                    entry.unlink()

    def publish(self, target: str) -> None:
        """Store what XLA has compiled since the last call. Only a finished file ends in .pb."""
        for program in self.view.glob("*.pb"):
            if program.name in self._seen:
                continue
            self._seen.add(program.name)
            content = program.read_bytes()
            if len(content) > self._max_bytes:
                continue
            _make_private(self.folder)
            # Named like an entry, so that a draft left by a killed process is evicted in time.
            handle, draft = tempfile.mkstemp(dir=self.folder, prefix="draft.", suffix=".part.pb")
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(content)
                Path(draft).replace(self._entry(target, program.name, content))
            finally:
                Path(draft).unlink(missing_ok=True)
                self._evict()

    def empty_view(self) -> None:
        for program in self.view.glob("*.pb"):
            program.unlink()

    def close(self) -> None:
        shutil.rmtree(self.view.parent, ignore_errors=True)

    def _entry(self, target: str, name: str, content: bytes) -> Path:
        return self.folder / f"{target}.{zlib.crc32(content):08x}.{name}"

    def _evict(self) -> None:
        entries = []
        for entry in self.folder.glob("*.*.*.pb"):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat()
                entries.append((status.st_mtime_ns, status.st_size, entry))
        total = 0
        for _, size, entry in sorted(entries, reverse=True):
            total += size
            if total > self._max_bytes:
                entry.unlink(missing_ok=True)


def _make_private(folder: Path) -> None:
    """Whoever can write an entry can run code in this process."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")
    if status.st_mode & 0o077:
        folder.chmod(0o700)


def _link(entry: Path, link: Path) -> None:
    """A hard link outlives the entry's eviction, but cannot cross file systems."""
    try:
        link.hardlink_to(entry)
    except OSError:
        link.symlink_to(entry)


def _make_view() -> Path:
    """An empty folder, locked for this process's life. Those of dead processes are removed."""
    temporary = Path(tempfile.gettempdir())
    # `programs` is made after the lock is taken, so a view that is being set up is left alone.
    for view in temporary.glob(f"{_VIEW_PREFIX}*/programs"):
        with contextlib.suppress(OSError):
            os.close(_lock(view.parent))
            shutil.rmtree(view.parent)
    if shutil.disk_usage(temporary).free < _SPARE_BYTES:
        raise OSError(f"{temporary} is nearly full")
    view = Path(tempfile.mkdtemp(prefix=_VIEW_PREFIX), "programs")
    _lock(view.parent)
    view.mkdir()
    return view


def _lock(folder: Path) -> int:
    import fcntl  # Windows has none, and must still import tfrl.

    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(handle)
        raise
    return handle
