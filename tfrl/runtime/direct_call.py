"""Calling a graph from Python with little overhead."""

import warnings
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.runtime import private_apis, stable_names
from tfrl.runtime.compile_cache.enabling import sync_compile_cache

# As under `tf.function`, an op that has no GPU kernel runs on the CPU.
_SOFT_PLACEMENT = tf.compat.v1.ConfigProto(allow_soft_placement=True).SerializeToString()


class DirectCall:
    """`function` as a graph that takes and returns a list of arrays, traced on the first call.

    Calling a `tf.function` binds and checks its arguments in Python, which takes several times as
    long as a small network does. This runs the graph as one op, so the arguments' dtypes and
    shapes are the caller's to get right. `specs` default to those of the first arguments.

    Whatever XLA compiles in it is named by its content, so an equal graph is not compiled again.
    """

    def __init__(
        self,
        function: Callable[..., list[tf.Tensor]],
        jit_compile: bool,
        specs: list[tf.TensorSpec] | None = None,
    ) -> None:
        self._function, self._jit_compile, self._specs = function, jit_compile, specs
        self._graph: Any = None

    def __call__(self, *arrays: Any) -> list[Any]:
        if self._graph is not None:
            return self._run(self._name, arrays)
        if compiles := self._prepare(arrays):
            sync_compile_cache()
        try:
            results = self._run(self._name, arrays)
        except tf.errors.InvalidArgumentError as error:
            if "tf2xla conversion failed" in error.message:
                # Only the graph as traced knows which line made the op that XLA refuses.
                self._run(self._graph, arrays)
            raise
        if compiles:
            sync_compile_cache()
        return results

    def _run(self, function: Any, arrays: tuple[Any, ...]) -> list[Any]:
        results = tf.raw_ops.StatefulPartitionedCall(
            args=[*arrays, *self._captures],
            Tout=self._dtypes,
            f=function,
            config_proto=_SOFT_PLACEMENT,
        )
        return [result.numpy() for result in results]

    def _prepare(self, arrays: tuple[Any, ...]) -> bool:
        """Trace the function and give it to the runtime. Returns whether XLA has a part in it."""
        specs = self._specs or [tf.TensorSpec(array.shape, array.dtype) for array in arrays]
        graph = _trace(self._function, specs, self._jit_compile)
        if self._jit_compile:
            # TensorFlow marks a function for XLA where it is called, so wrap it in a caller.
            graph = _trace(lambda *tensors, inner=graph: inner(*tensors), specs, False)
        graph.add_to_graph()
        self._name = graph.function_def.signature.name
        library = graph.graph.as_graph_def().library.function
        renamed = stable_names.rename(graph.function_def, library)
        try:
            for function in renamed:
                weakref.finalize(self, private_apis.add_function(function)).atexit = False
                self._name = function.signature.name
        except private_apis.LibraryChangedError as error:
            warnings.warn(f"{error} Each is compiled anew.", RuntimeWarning, stacklevel=1)
        self._captures = graph.captured_inputs
        self._dtypes = [output.dtype for output in graph.outputs]
        self._graph = graph
        return bool(renamed)


def _trace(function: Callable[..., Any], specs: list[tf.TensorSpec], jit_compile: bool) -> Any:
    wrapped = tf.function(function, jit_compile=jit_compile, autograph=False)
    return wrapped.get_concrete_function(*specs)
