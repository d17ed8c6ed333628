"""Imports tfrl for a command, so that a mistake still ends in one line."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator

_BANNER = (b"oneDNN custom operations are on", b"absl::InitializeLog()")


@contextlib.contextmanager
def _without_onednn_banner() -> Iterator[None]:
    """TensorFlow's C++ writes it as it loads, whatever the log level. Other lines are passed on."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0" or sys.stderr is None:
        yield
        return
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if not any(part in line for part in _BANNER))


try:
    with _without_onednn_banner():
        import tfrl  # noqa: F401
except ImportError as error:
    if error.name != "keras":
        raise
    sys.exit(f"error: {error}")
except KeyboardInterrupt:
    print("error: interrupted", file=sys.stderr)
    sys.exit(130)
