"""SavedModels of release 6fd59ec, which hold their checks' messages in `HostConst` ops.

TensorFlow's optimiser folds such an op into a plain constant after it has been placed on a GPU,
which has no kernel for text. A constant that is plain from the start is placed on the CPU.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfrl.runtime import devices, private_apis


@contextlib.contextmanager
def fit_for_a_gpu(graph_file: Path) -> Iterator[Path]:
    """The folder to load: the SavedModel's own, or a mended view that lasts for the block."""
    if not devices.has_gpu() or b"HostConst" not in (graph := graph_file.read_bytes()):
        yield graph_file.parent
        return
    with tempfile.TemporaryDirectory() as scratch:
        for entry in set(graph_file.parent.iterdir()) - {graph_file}:
            Path(scratch, entry.name).symlink_to(entry.absolute())
        mended = private_apis.with_op_replaced(graph, "HostConst", "Const")
        Path(scratch, graph_file.name).write_bytes(mended)
        yield Path(scratch)
