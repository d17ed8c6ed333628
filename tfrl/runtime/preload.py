"""Imports Keras and TensorFlow, after choosing the setting that they read only as they load."""

import contextlib
import os
import platform
from collections.abc import Iterator

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


@contextlib.contextmanager
def _onednn_on_x86() -> Iterator[None]:
    """oneDNN halves a convolution's gradient time, but TensorFlow leaves it off on many AMDs.

    The variable is unset afterwards, so that a child process does not mistake it for the user's.
    """
    chosen_here = platform.machine().lower() in ("x86_64", "amd64") and _ONEDNN not in os.environ
    if chosen_here:
        os.environ[_ONEDNN] = "1"
    try:
        yield
    finally:
        if chosen_here:
            del os.environ[_ONEDNN]


def _wrong_backend(backend: str) -> ImportError:
    return ImportError(
        f"tfrl needs Keras's TensorFlow backend, but KERAS_BACKEND or keras.json chooses "
        f"{backend!r}. Start Python with KERAS_BACKEND=tensorflow.",
        name="keras",
    )


with _onednn_on_x86():
    try:
        import keras
    except ModuleNotFoundError as error:
        if error.name in ("jax", "openvino", "torch"):
            raise _wrong_backend(error.name) from None
        raise
if keras.backend.backend() != "tensorflow":
    raise _wrong_backend(keras.backend.backend())
