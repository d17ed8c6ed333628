"""Imports Keras and TensorFlow, after settling what they read only as they load."""

import contextlib
import gc
import importlib
import json
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


def _backend() -> tuple[str, str]:
    """Keras's backend and where it comes from. Importing Keras would fail if it is missing."""
    if "keras" in sys.modules:
        return sys.modules["keras"].backend.backend(), "as Keras was first imported"
    if backend := os.environ.get("KERAS_BACKEND"):
        return backend, "by KERAS_BACKEND"
    home = "~/.keras" if os.access(os.path.expanduser("~"), os.W_OK) else "/tmp/.keras"  # noqa: PTH111
    path = Path(os.environ.get("KERAS_HOME", home), "keras.json")
    with contextlib.suppress(OSError, RuntimeError, ValueError, KeyError, TypeError):
        return json.loads(path.expanduser().read_bytes())["backend"], f"in {path}"
    return "tensorflow", "by default"


def _require_tensorflow_backend() -> None:
    backend, origin = _backend()
    if backend != "tensorflow":
        raise ImportError(
            f"tfrl needs Keras's TensorFlow backend, but {backend!r} is set {origin}. "
            "Start Python with KERAS_BACKEND=tensorflow.",
            name="keras",
        )


@contextlib.contextmanager
def _onednn_on_x86() -> Iterator[None]:
    """oneDNN halves a convolution's gradient time, but TensorFlow leaves it off on many AMDs.

    The variable is taken back afterwards, so that a child does not mistake it for the user's.
    """
    ours = platform.machine().lower() in ("x86_64", "amd64") and _ONEDNN not in os.environ
    if ours:
        os.environ[_ONEDNN] = "1"
    try:
        yield
    finally:
        if ours:
            del os.environ[_ONEDNN]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Nearly every object of an import stays alive, so collecting among them only slows it."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class _Deferred(ModuleType):
    """Stands in for a module, which it imports at the first use."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


@contextlib.contextmanager
def _without_side_imports() -> Iterator[None]:
    """Keras and TensorFlow import JAX, Matplotlib and SciPy's filters if they find them.

    That takes seconds. They only probe for JAX. `keras.visualization` and Keras's audio reader
    keep the stand-ins for the others, and still work.
    """
    stand_ins: dict[str, Any] = {} if "jax" in sys.modules else {"jax": None}
    if "scipy.signal" not in sys.modules:
        stand_ins["scipy.signal"] = _Deferred("scipy.signal")
    if "matplotlib" not in sys.modules:
        stand_ins["matplotlib"] = package = _Deferred("matplotlib")
        for part in ("patches", "pyplot"):
            stand_ins[f"matplotlib.{part}"] = vars(package)[part] = _Deferred(f"matplotlib.{part}")
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]


_require_tensorflow_backend()
with _onednn_on_x86(), _collector_paused(), _without_side_imports():
    import keras  # noqa: F401
    import tensorflow  # noqa: F401
