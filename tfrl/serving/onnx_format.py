"""Writing a greedy policy as an ONNX model, for ONNX Runtime and Triton."""

import logging
import os
from pathlib import Path

import tensorflow as tf

from tfrl.errors import InputError
from tfrl.runtime import files
from tfrl.runtime.extras import require
from tfrl.serving import contract
from tfrl.serving.export import refuse_existing

_OPSET = 17
# An ONNX graph cannot give an output the name of an input.
_RENAMED = {"state": "next_state"}


def export_onnx(agent: contract.Servable, path: str | os.PathLike[str]) -> None:
    """The model computes `serving_default` for a batch of any size, in ONNX's standard ops."""
    tf2onnx, onnx, runtime = (
        require(module, "onnx", "An ONNX export") for module in ("tf2onnx", "onnx", "onnxruntime")
    )
    path = Path(path)
    refuse_existing(path)
    specs = contract.input_specs(agent, sample=False)

    def policy(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = agent.serve(dict(zip(specs, tensors, strict=True)))
        return {_RENAMED.get(name, name): values for name, values in outputs.items()}

    quiet = tf2onnx.logging.set_scope_level(logging.CRITICAL, logging.getLogger("tf2onnx"))
    try:
        with agent.portable(), quiet:
            model, _ = tf2onnx.convert.from_function(
                tf.function(policy, autograph=False), list(specs.values()), opset=_OPSET
            )
        # The converter leaves in an op that it does not know, and only logs that.
        if unknown := {n.op_type for n in model.graph.node if not onnx.defs.has(n.op_type)}:
            raise NotImplementedError(f"tf2onnx cannot convert {', '.join(sorted(unknown))}")
        content = model.SerializeToString()
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        session.run(None, contract.example_inputs(agent.spaces, specs))
    # Neither library has a base class for its errors.
    except Exception as error:
        raise InputError(
            f"ONNX cannot hold this {type(agent).__name__} agent: {str(error)[:300]}"
        ) from error
    with files.staged(path) as draft:
        draft.write_bytes(content)
