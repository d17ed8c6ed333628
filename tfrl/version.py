"""The versions that a stored run or export was made with."""

import importlib.metadata
import platform

import tensorflow as tf

__version__ = "0.1.0"


def library_versions() -> dict[str, str]:
    others = {name: importlib.metadata.version(name) for name in ("keras", "gymnasium", "numpy")}
    return {
        "tfrl": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        **others,
    }
