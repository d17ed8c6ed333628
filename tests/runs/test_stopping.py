"""Signals that must end a process. These programs load no TensorFlow, so they start at once."""

import signal
import subprocess
import sys

import pytest

from tests.toys import ROOT, python

HANG_IN_C = """
import ctypes, signal, subprocess
from apps._watchdog import watched

signal.signal(signal.SIGINT, lambda *_: None)
with watched([signal.SIGINT], 0.1):
    print(subprocess.Popen(["sleep", "100"]).pid, flush=True)
    lock = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(lock)
"""

TERMINATED_WHILE_WRITING = """
import pathlib, signal, sys, types

sys.modules["tfrl"] = package = types.ModuleType("tfrl")
package.__path__ = ["tfrl"]
from tfrl.runtime import files

with files.staged(pathlib.Path(sys.argv[1], "model")) as draft:
    files.write_text(draft / "part", "half")
    signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it takes a zeroed buffer for a mutex")
def test_a_second_ctrl_c_ends_a_hang_that_holds_the_interpreter():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HANG_IN_C], cwd=ROOT, **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert "Ctrl-C again" in process.stderr.readline() + process.stderr.readline()
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
            # The worker shares the pipes, so they close only once it has ended too.
            assert "--resume" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL


def test_sigterm_leaves_no_partial_file(tmp_path):
    assert python("-c", TERMINATED_WHILE_WRITING, tmp_path).returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []
