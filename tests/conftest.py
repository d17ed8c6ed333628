import gc
import os
import runpy
import signal
import sys
import tempfile
import warnings
from typing import NamedTuple
from unittest import mock

import pytest
from absl import flags
from absl.testing import flagsaver

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Many tests compare runs bit for bit, and a GPU adds up in no fixed order.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")
# Set here, so that this process and all its children, apps.serve included, round alike.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# A test may import Ray before tfrl has told it to stay on loopback.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
# Ray's workers would otherwise give way to everything else on a busy machine.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# The tests' networks are tiny, and run side by side.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Their programs run for a moment, so compiling them well would cost more than it saves.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
# A shell's background job starts with Ctrl-C ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Tracing makes many objects, and each full collection walks all of TensorFlow.
gc.set_threshold(50_000)


def pytest_configure(config):
    """The tests start from an empty compile cache, which their workers and children share."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="tfrl-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["TFRL_CACHE_DIR"] = folder.name
    # The process that only hands tests to workers is spared importing TensorFlow.
    if hasattr(config, "workerinput") or not config.getoption("numprocesses", None):
        import tfrl

        tfrl.enable_compile_cache()


def pytest_collection_modifyitems(items):
    """The files at the top are long. Run last, they would leave one worker busy alone."""
    items.sort(key=lambda item: item.path.parent.name != "tests")


def pytest_collection_finish():
    """What has been imported is never garbage, so collections can pass over it."""
    gc.freeze()


@pytest.fixture(scope="module")
def restored_registry():
    """Other files run over every registered agent, and must not meet those that this one adds."""
    from tfrl.agent.registry import AGENTS

    with mock.patch.dict(AGENTS):
        yield


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `python -m apps.NAME ...` in an empty folder, in this process to save its start-up."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with flagsaver.flagsaver(), pytest.raises(SystemExit) as stop:
            runpy.run_module(f"apps.{name}", run_name="__main__")
        flags.FLAGS.unparse_flags()
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run
