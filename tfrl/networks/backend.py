"""What tfrl asks of Keras's global settings, and the precision in which a policy is served."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.networks.layers import named_layers
from tfrl.runtime import private_apis

_POLICIES = ("float32", "mixed_bfloat16", "mixed_float16")


def require_supported() -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(f"tfrl needs Keras's backend to be tensorflow, not {backend}.")
    if (replicas := tf.distribute.get_strategy().num_replicas_in_sync) > 1:
        strategy = type(tf.distribute.get_strategy()).__name__
        raise InputError(f"tfrl trains on one device, not on a {strategy} of {replicas} replicas.")
    if keras.config.floatx() != "float32":
        raise InputError(f"tfrl needs Keras's floatx to be float32, not {keras.config.floatx()}.")
    if (policy := keras.config.dtype_policy().name) not in _POLICIES:
        raise InputError(f"tfrl needs a dtype policy of {', '.join(_POLICIES)}, not {policy}.")


@contextlib.contextmanager
def dtype_policy(name: str) -> Iterator[None]:
    """Layers that are made inside this block take the policy `name`."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def needs_loss_scaling(model: keras.Layer) -> bool:
    return any(layer.compute_dtype == "float16" for layer in named_layers(model).values())


@contextlib.contextmanager
def portable(model: keras.Layer) -> Iterator[None]:
    """Inside this block `model` computes in float32, and with no op that only a GPU has."""
    with contextlib.ExitStack() as undo:

        def change(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for layer in named_layers(model).values():
            if layer.dtype_policy.name.startswith("mixed"):
                change(layer, "dtype_policy", "float32")
                for tensor in getattr(layer, "inputs", None) or ():
                    if tensor.dtype in ("float16", "bfloat16"):
                        undo.callback(private_apis.set_input_dtype, tensor, tensor.dtype)
                        private_apis.set_input_dtype(tensor, "float32")
            if getattr(layer, "use_cudnn", False):
                change(layer, "use_cudnn", False)
            if getattr(layer, "activation", None) is keras.activations.silu:
                change(layer, "activation", _plain_silu)
        yield


def _plain_silu(inputs: tf.Tensor) -> tf.Tensor:
    """TensorFlow's own has a custom gradient, of which every load of an export would warn."""
    return inputs * tf.sigmoid(inputs)
