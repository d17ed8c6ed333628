"""The code that is compared: the working tree's tfrl, its releases, and Stable-Baselines3."""

import io
import shutil
import subprocess
import tarfile
from pathlib import Path

from filelock import FileLock

from benchmarks import peers
from benchmarks.defaults.results import Run
from benchmarks.defaults.tasks import ALGORITHMS, digest

# Each baseline's algorithms. A release goes by its commit.
BASELINES = {
    "6fd59ec": set(ALGORITHMS),
    "23b2aba": set(ALGORITHMS) - {"dqn", "pqn"},
    "sb3": set(ALGORITHMS) - {"pqn"},
}
_ROOT = peers.HERE.parent
_SOURCES = peers.HERE / ".peers" / "tfrl"


def freeze_working_tree() -> str:
    """Copies tfrl, so that it can be edited during a pass, and names the copy by its code."""
    code = b"".join(path.read_bytes() for path in sorted((_ROOT / "tfrl").rglob("*.py")))
    side = f"tfrl-{digest(code)}"
    with FileLock(_SOURCES / "lock"):
        if not (_SOURCES / side).exists():
            shutil.copytree(_ROOT / "tfrl", _empty_draft() / "tfrl")
            (_SOURCES / "draft").rename(_SOURCES / side)
    return side


def source_of(side: str) -> Path:
    """The folder to import a side's tfrl from. A release is unpacked from git on first use."""
    with FileLock(_SOURCES / "lock"):
        if not (_SOURCES / side).exists():
            archive = subprocess.check_output(["git", "archive", side, "tfrl"], cwd=_ROOT)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(_empty_draft(), filter="data")
            (_SOURCES / "draft").rename(_SOURCES / side)
    return _SOURCES / side


def _empty_draft() -> Path:
    """Sources are written here and then renamed, so that a kill leaves no half of one in use."""
    shutil.rmtree(_SOURCES / "draft", ignore_errors=True)
    return _SOURCES / "draft"


def train(side: str, runs: list[Run], results: Path) -> None:
    """Makes the runs in one fresh process, on one thread."""
    workload = {"runs": runs, "results": str(results.resolve())}
    if side != "sb3":
        workload["source"] = str(source_of(side))
    runner = "sb3_defaults" if side == "sb3" else "tfrl_defaults"
    peers.launch(runner, workload, threads=1, variables={"JAX_CPU_ENABLE_ASYNC_DISPATCH": "0"})
