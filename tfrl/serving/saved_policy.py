"""Playing a SavedModel in this process."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import json_format

from tfrl.errors import InputError
from tfrl.migrations import exports
from tfrl.runtime import devices, private_apis
from tfrl.serving.records import parameter_name
from tfrl.serving.signatures import DEFAULT_SIGNATURE, Arrays, find_signature, read_signatures
from tfrl.serving.versions import version_folders

GRAPH_FILE = "saved_model.pb"


class SavedModel:
    """A loaded SavedModel whose signatures take and give NumPy arrays."""

    def __init__(self, folder: Path) -> None:
        try:
            with exports.fit_for_a_gpu(folder / GRAPH_FILE) as loadable:
                self._loaded = tf.saved_model.load(str(loadable), tags=tf.saved_model.SERVING)
            stored = private_apis.meta_graphs((folder / GRAPH_FILE).read_bytes())
            graph = next(
                graph
                for graph in stored
                if list(graph.meta_info_def.tags) == [tf.saved_model.SERVING]
            )
            self.signatures = read_signatures(graph.signature_def)
        # A damaged folder raises almost any type, depending on which file is read first.
        except Exception as error:
            raise InputError(f"cannot load the SavedModel in {folder}: {_cause(error)}") from error
        # As JSON, for a server's metadata. A view of them would keep the whole graph in memory.
        self.signature_defs = {
            name: json_format.MessageToDict(
                each, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
            )
            for name, each in graph.signature_def.items()
        }

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Call a signature on inputs that already have its names, shapes and dtypes."""
        tensors = {parameter_name(name): tf.constant(value) for name, value in inputs.items()}
        try:
            outputs = self._loaded.signatures[signature](**tensors)
        except tf.errors.InvalidArgumentError as error:
            raise InputError(f"the model refused these inputs: {_cause(error)}") from error
        return {name: np.asarray(value.numpy()) for name, value in outputs.items()}


class SavedPolicy:
    """One signature of a SavedModel, or of the newest in a folder of numbered versions."""

    def __init__(self, path: str | os.PathLike[str], signature: str = DEFAULT_SIGNATURE) -> None:
        self.path = find_saved_model(Path(path))
        self._model = SavedModel(self.path)
        self._name = signature
        self._signature = find_signature(self._model.signatures, signature, self.path)
        self.inputs: dict[str, tf.TensorSpec] = self._signature.inputs
        self.outputs: dict[str, tf.TensorSpec] = self._signature.outputs

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """The outputs for a batch of inputs, which are first cast to the signature's dtypes."""
        with devices.full_precision():
            return self._model.run(self._name, self._signature.cast(inputs))


def find_saved_model(path: Path) -> Path:
    """`path` if it is a SavedModel, or else the newest numbered version in it."""
    if (path / GRAPH_FILE).is_file():
        return path
    if folders := version_folders(path):
        return folders[max(folders)]
    if not path.exists():
        raise InputError(f"no model at {path}: it does not exist")
    raise InputError(f"no model at {path}: it holds neither {GRAPH_FILE} nor numbered versions")


def _cause(error: Exception) -> str:
    # An op's error puts a stack trace before the cause, and the op's place in the graph after it.
    message = str(error).rpartition("<stack traces unavailable>")[2].strip()
    return message.partition("\n")[0] or type(error).__name__
