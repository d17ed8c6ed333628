"""Which device this process computes on, and how precisely."""

import contextlib
import os
import warnings
from collections.abc import Iterator

import keras
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.runtime import extras

CHOICES = ("auto", "cpu", "gpu")
# A loop of small kernels spends its time launching them. With these flags it is one CUDA graph.
COMMAND_BUFFERS = (
    "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CUDNN,WHILE,CONDITIONAL "
    "--xla_gpu_graph_min_graph_size=1"
)


def has_gpu() -> bool:
    """Whether a GPU is visible. Asking does not stop it from being hidden afterwards."""
    return bool(tf.config.get_visible_devices("GPU"))


def allows_xla() -> bool:
    """False under op determinism, which TensorFlow has no public way to ask about.

    Keras then declines to compile any model, even one without layers.
    """
    empty = keras.Model(name="empty")
    with warnings.catch_warnings(action="ignore"):
        empty.jit_compile = True
    return bool(empty.jit_compile)


def take(device: str) -> None:
    """Keep this process to one of `CHOICES`, where "auto" is a GPU if there is one.

    Call it before TensorFlow runs an op. A GPU gets command buffers unless XLA_FLAGS is set.
    """
    if device == "gpu" and not has_gpu():
        raise InputError(
            '`device="gpu"` was asked for, but TensorFlow finds no GPU. Use `device="cpu"`, '
            f"or install the CUDA libraries with: {extras.install_command('gpu')}"
        )
    if device == "cpu" and has_gpu():
        try:
            tf.config.set_visible_devices([], "GPU")
        except RuntimeError as error:
            raise InputError(
                '`device="cpu"` comes too late: TensorFlow has started on the GPU. '
                "Set CUDA_VISIBLE_DEVICES=-1 before the process starts."
            ) from error
    if has_gpu():
        os.environ.setdefault("XLA_FLAGS", COMMAND_BUFFERS)


def set_threads(count: int | None) -> None:
    """Threads for one op. Once TensorFlow has run anything, the process keeps those that it has."""
    if count:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(count)


def name() -> str:
    """The device that TensorFlow places work on: its first GPU, if it has one."""
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return "CPU"
    model = tf.config.experimental.get_device_details(gpus[0]).get("device_name")
    return f"GPU:0 ({model})" if model else "GPU:0"


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn TensorFloat-32 off, since it makes an action depend on its batch and device.

    The switch is the whole process's, so threads should share one block around them all.
    """
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)
