"""Every private name of TensorFlow, Keras and Gymnasium that tfrl uses, each with its reason.

One belongs here only if correctness needs it, or if it saves a fifth of some run's time. Each is
looked up as it is used, so a library that renames one breaks that feature and nothing else.
"""

import contextlib
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.errors import TfrlError

# A weight, and the moving average that an optimizer keeps of it.
Averaged = tuple[keras.Variable, keras.Variable]


class LibraryChangedError(TfrlError, RuntimeError):
    """The installed version of a library lacks a private name that a feature needs."""


@contextlib.contextmanager
def _needed_for(feature: str, library: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError) as error:
        raise LibraryChangedError(
            f"{feature} needs a private name that this version of {library} lacks ({error}). "
            "Install a version that tfrl admits; pip check names it."
        ) from error


# For speed. With these, a run loads the programs that XLA compiled before. That takes PPO's time
# to a score on LunarLander from 22 s to 15 s, and A2C's first `fit` on a GPU from 16 s to 6 s.

# The attribute that marks a function for XLA.
XLA_MUST_COMPILE = "_XlaMustCompile"
# Attributes for gradients, placement and error messages. They hold names, and XLA reads none.
ATTRIBUTES_WITH_NAMES = (
    "_class",
    "_gradient_op_type",
    "_user_specified_name",
    "backward_function_name",
    "forward_function_name",
)


@_needed_for("Reusing compiled programs", "TensorFlow")
def add_function(definition: Any) -> Callable[[], None]:
    """Give the runtime a FunctionDef under its own name. Returns the call that removes it.

    `tf.function` appends a number to every name. The runtime counts additions and removals, so
    two owners can share a function.
    """
    from tensorflow.python.eager import context

    name, remove = definition.signature.name, context.remove_function
    context.context().add_function_def(definition)
    return lambda: remove(name)


# The flag that `swap_xla_flag` reads and sets.
READABLE_XLA_FLAG = "--tf_xla_disable_constant_folding"


@_needed_for("Keeping compiled programs", "TensorFlow")
def swap_xla_flag(value: bool) -> bool:
    """Set `READABLE_XLA_FLAG`, and return what it was.

    This makes TensorFlow read TF_XLA_FLAGS now if it has not yet, and shows what it read. No
    public call does either.
    """
    from tensorflow.python import pywrap_tfe

    before = bool(pywrap_tfe.TF_GetXlaConstantFoldingDisabled())
    pywrap_tfe.TF_SetXlaConstantFoldingDisabled(value)
    return before


# For correctness.


@_needed_for("Opening a SavedModel", "TensorFlow")
def meta_graphs(saved_model_pb: bytes) -> Sequence[tf.compat.v1.MetaGraphDef]:
    """The server must report a model's SignatureDefs, and `tf.saved_model.load` drops them."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return SavedModel.FromString(saved_model_pb).meta_graphs


@_needed_for("Opening a SavedModel of an earlier release", "TensorFlow")
def with_op_replaced(saved_model_pb: bytes, old: str, new: str) -> bytes:
    """With one kind of op for another in every function. TensorFlow cannot edit a loaded one."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    model = SavedModel.FromString(saved_model_pb)
    for graph in model.meta_graphs:
        for function in graph.graph_def.library.function:
            for node in function.node_def:
                node.op = new if node.op == old else node.op
    return model.SerializeToString()


@_needed_for("Exporting columns whose names are no Python names", "TensorFlow")
def with_input_keys(saved_model_pb: bytes, keys: Mapping[str, Mapping[str, str]]) -> bytes:
    """With each signature's inputs renamed. `tf.saved_model.save` takes only Python's names."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    model = SavedModel.FromString(saved_model_pb)
    for signature, renamed in keys.items():
        inputs = model.meta_graphs[0].signature_def[signature].inputs
        for old, new in renamed.items():
            if old != new:
                inputs[new].CopyFrom(inputs[old])
                del inputs[old]
    return model.SerializeToString(deterministic=True)


@_needed_for("An optimizer with use_ema", "Keras")
def moving_averages(optimizer: keras.Optimizer) -> list[Averaged]:
    """Keras averages only the weights of a model's own optimizer, and an agent has several."""
    pairs = zip(
        optimizer._trainable_variables, optimizer._model_variables_moving_average, strict=True
    )
    return [(weight, average) for weight, average in pairs if average is not None]


def optimizer_for_swapping(pairs: Sequence[Averaged]) -> object:
    """What `SwapEMAWeights` reads of an optimizer. It has no public way to be given averages."""
    return types.SimpleNamespace(
        _trainable_variables=[weight for weight, _ in pairs],
        _model_variables_moving_average=[average for _, average in pairs],
        _distribution_strategy=tf.distribute.get_strategy(),
    )


@_needed_for("Adding labels to an agent", "Keras")
def remove_parts(model: keras.Model, names: Sequence[str]) -> None:
    """Keras has no way to build a model anew: it keeps deleted layers, and takes no more."""
    model._tracker.unlock()
    for name in names:
        for part in tf.nest.flatten(getattr(model, name)):
            model._tracker.untrack(part)
        delattr(model, name)


def forget_restored_epoch(model: keras.Model) -> None:
    """`BackupAndRestore` leaves its epoch on the model, and a later `fit` would skip to it."""
    model._initial_epoch = None


@_needed_for("Exporting a Sequential under mixed precision", "Keras")
def set_input_dtype(tensor: keras.KerasTensor, dtype: str) -> None:
    """A Sequential casts its input to the dtype that its first layer had when it was built."""
    for owner in (tensor, tensor._keras_history.operation):
        owner._dtype = dtype


# An AsyncVectorEnv shows its copies' wrappers only by the name of an attribute.
TIME_LIMIT = "_max_episode_steps"


@_needed_for("A TimeLimit around an environment without an id", "Gymnasium")
def time_limit(wrapper: gymnasium.wrappers.TimeLimit) -> int:
    """The wrapper's `spec` has the limit too, but only if `gymnasium.make` made the environment."""
    if not hasattr(wrapper, TIME_LIMIT) and wrapper.spec and wrapper.spec.max_episode_steps:
        return wrapper.spec.max_episode_steps
    return getattr(wrapper, TIME_LIMIT)
