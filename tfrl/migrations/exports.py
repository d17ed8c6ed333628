"""SavedModels of release 6fd59ec, which hold their checks' messages in `HostConst` ops.

TensorFlow's optimiser folds such an op into a plain constant after it has been placed on a GPU,
which has no kernel for text. A constant that is plain from the start is placed on the CPU.
"""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfrl.runtime import private_apis


@contextlib.contextmanager
def fit_for_a_gpu(graph_file: Path) -> Iterator[Path]:
    """The folder to load: the SavedModel's own, or a mended copy that lasts for the block."""
    graph = graph_file.read_bytes()
    if b"HostConst" not in graph:
        yield graph_file.parent
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        shutil.copytree(graph_file.parent, copy, dirs_exist_ok=True, copy_function=shutil.copyfile)
        mended = private_apis.with_op_replaced(graph, "HostConst", "Const")
        (copy / graph_file.name).write_bytes(mended)
        yield copy
