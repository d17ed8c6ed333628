"""Pointing this process's XLA at the cache, and moving programs between the two."""

import atexit
import os
import re
import threading
import warnings
from pathlib import Path

from tfrl.runtime import private_apis
from tfrl.runtime.compile_cache import target
from tfrl.runtime.compile_cache.store import Store

VARIABLE = "TFRL_CACHE_DIR"
_FLAG = "--tf_xla_persistent_cache_directory"


class _Cache:
    """The fingerprint is taken at the first sync, so devices and threads can change until then."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._process, self._lock = os.getpid(), threading.Lock()
        self._settings: list[object] | None = None
        self._open, self._warned = True, False
        atexit.register(self._close)

    def sync(self) -> None:
        if os.getpid() != self._process or not self._open:
            return
        with self._lock:
            if self._settings is None:
                self._settings, self._target = target.settings(), target.fingerprint()
            try:
                if target.settings() == self._settings:
                    self.store.fetch(self._target)
                    self.store.publish(self._target)
                else:
                    self._open = False
                    self.store.empty_view()
                    _warn("is off: XLA's flags or op determinism changed after a compilation")
            except OSError as error:
                if not self._warned:
                    self._warned = True
                    _warn(f"cannot store a program: {error}")

    def _close(self) -> None:
        # A forked child runs its parent's exit handlers.
        if os.getpid() == self._process:
            if any(self.store.view.glob("*.pb")):
                self.sync()
            self.store.close()


_cache: _Cache | None = None


def enable_compile_cache(directory: str | os.PathLike[str] | None = None) -> Path | None:
    """Keep XLA's compiled programs on disk, so that later processes start sooner.

    Call it straight after the imports: TensorFlow takes the setting only until it first lists its
    devices or runs an op. If the cache cannot be used, this warns and the process goes on without.

    Args:
        directory: The cache is its subfolder `xla`. By default it is `TFRL_CACHE_DIR`, or else
            `tfrl` in the user's cache folder. `TFRL_CACHE_DIR=off` overrides it.

    Returns:
        The folder of the entries, or None if tfrl's cache is not in use.
    """
    global _cache
    if os.environ.get(VARIABLE, "").lower() == "off":
        return None
    try:
        flags = _user_flags()
        if _FLAG in flags:
            return None
        if _cache is None:
            _cache = _Cache(_attach(_folder(directory), flags))
        elif directory is not None and _folder(directory) != _cache.store.folder:
            _warn(f"stays in {_cache.store.folder}, where it was first enabled")
    except (OSError, RuntimeError) as error:
        _warn(f"is off: {error}")
        return None
    return _cache.store.folder


def sync_compile_cache() -> None:
    """Load and store programs now. `DirectCall` does so as it compiles, and so does an exit."""
    if _cache:
        _cache.sync()


def _folder(directory: str | os.PathLike[str] | None) -> Path:
    if chosen := directory or os.environ.get(VARIABLE):
        return Path(chosen).expanduser().absolute() / "xla"
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "tfrl" / "xla"


def _user_flags() -> str:
    """The variable holds either flags or the name of a file of them."""
    flags = os.environ.get("TF_XLA_FLAGS", "").strip()
    return Path(flags).read_text() if flags and not flags.startswith("-") else flags


def _attach(folder: Path, flags: str) -> Store:
    if os.name != "posix":
        raise RuntimeError("it needs Linux or macOS")
    store = Store(folder)
    quoted = re.sub(r'(["\\])', r"\\\1", str(store.view))
    try:
        _give_flags(f'{flags} {_FLAG}="{quoted}"')
    except RuntimeError:
        store.close()
        raise
    return store


def _give_flags(flags: str) -> None:
    """Have TensorFlow read these as its TF_XLA_FLAGS, without child processes inheriting them.

    It reads them only once. To learn whether it already has, this inverts one flag that can be
    read back, and then restores it.
    """
    probe = private_apis.READABLE_XLA_FLAG
    wanted = re.search(rf"{probe}(=true|=1|\s)", flags) is not None
    before = os.environ.get("TF_XLA_FLAGS")
    os.environ["TF_XLA_FLAGS"] = f"{flags} {probe}={str(not wanted).lower()}"
    try:
        if private_apis.swap_xla_flag(wanted) == wanted:
            raise RuntimeError(
                "TensorFlow has already started. Call tfrl.enable_compile_cache() straight after "
                "the imports, before listing devices or making a tensor or an agent"
            )
    finally:
        if before is None:
            del os.environ["TF_XLA_FLAGS"]
        else:
            os.environ["TF_XLA_FLAGS"] = before


def _warn(problem: str) -> None:
    warnings.warn(f"The compile cache {problem.rstrip('.')}.", RuntimeWarning, stacklevel=3)
