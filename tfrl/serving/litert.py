"""Writing a greedy policy as a LiteRT model, for control loops and small devices."""

import os
import re
import tempfile
from pathlib import Path

import tensorflow as tf

from tfrl.errors import InputError
from tfrl.runtime import files
from tfrl.serving import contract
from tfrl.serving.export import refuse_existing, save_signatures
from tfrl.serving.signatures import DEFAULT_SIGNATURE


def export_litert(agent: contract.Servable, path: str | os.PathLike[str]) -> None:
    """The model has the `serving_default` signature for one row, in LiteRT's built-in ops."""
    path = Path(path)
    refuse_existing(path)
    specs = contract.input_specs(agent, sample=False, rows=1)
    with files.writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as scratch:
        # Without the SavedModel's checks, for which LiteRT has no ops.
        greedy = contract.trace(agent, agent.serve, specs)
        save_signatures({DEFAULT_SIGNATURE: greedy}, Path(scratch))
        try:
            model = tf.lite.TFLiteConverter.from_saved_model(scratch).convert()
        # The converter's error type is not public.
        except Exception as error:
            ops = re.search(r"TF Select ops: (.*)", str(error))
            cause = f"it lacks {ops[1]} for these dtypes" if ops else str(error)[:300]
            raise InputError(f"LiteRT cannot hold this policy: {cause}") from error
    with files.staged(path) as draft:
        draft.write_bytes(model)
