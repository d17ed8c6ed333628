"""How the loop is run: eagerly, as a graph, or as one XLA program."""

import dataclasses
from collections.abc import Callable, Iterable

import keras
import numpy as np
import tensorflow as tf

from tfrl.networks.layers import named_layers
from tfrl.networks.network import States
from tfrl.runtime import control, devices
from tfrl.runtime.direct_call import DirectCall

# On a CPU, XLA's convolutions are slower than TensorFlow's, and inside a loop many times so.
_SLOW_ON_A_CPU = ("Conv", "DepthwiseConv")
# On a GPU, XLA can make the gradients of these NaN. See `statistics.lowest`.
_WRONG_ON_A_GPU = {"Min", "Max"}
# For the second derivative of a loop, as in an RNN, XLA compiles the program anew at each update.
_LOOPS = {"While", "StatelessWhile"}


@dataclasses.dataclass(frozen=True)
class Execution:
    """With `fusing` the graph is not compiled whole, but its `control.fused` steps are."""

    eager: bool = False
    xla: bool = False
    fusing: bool = False

    def compile(self, function: Callable[..., list[tf.Tensor]]) -> Callable[..., list[np.ndarray]]:
        """`function`, from arrays to a list of arrays."""
        if self.eager:
            return lambda *arrays: [each.numpy() for each in function(*map(tf.constant, arrays))]
        return DirectCall(control.fusing()(function) if self.fusing else function, self.xla)


def automatic(
    model: keras.Layer, parts: Iterable[tuple[keras.Layer, States]], second_order: bool
) -> Execution:
    """What `jit_compile="auto"` means. The user's `parts`, each with an input, may hold any op."""
    layers = named_layers(model).values()
    # These are Keras's own conditions.
    if not (all(layer.supports_jit for layer in layers) and devices.allows_xla()):
        return Execution()
    ops = {op for part, inputs in parts for op in _ops_in(part, inputs)}
    if devices.has_gpu():
        suffers = bool(ops & _WRONG_ON_A_GPU)
    else:
        convolves = any(isinstance(layer, keras.layers.Conv2D) for layer in layers)
        suffers = convolves or any(op.startswith(_SLOW_ON_A_CPU) for op in ops)
    return (
        Execution(fusing=True)
        if suffers or (second_order and ops & _LOOPS)
        else Execution(xla=True)
    )


def _ops_in(body: keras.Layer, states: States) -> set[str]:
    traced = tf.function(lambda: body(states), autograph=False).get_concrete_function()
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return {node.op for node in nodes}
