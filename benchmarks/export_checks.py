"""What an export's checks add to a call, in a session as a server makes one. It prints JSON.

python -m benchmarks.export_checks
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete
from tensorflow.core.protobuf import config_pb2

import tfrl
from apps._program import run
from tfrl.serving import contract
from tfrl.serving.export import save_signatures
from tfrl.serving.signatures import DEFAULT_SIGNATURE, Arrays
from tfrl.spaces.spaces import Spaces

ROWS = (1, 256)
TURNS, CALLS = 30, 20
SHOP = Dict(stock=Box(0, 9, (4,)), day=Discrete(7))
AGENTS = {
    "a2c": (tfrl.A2C, {}, "CartPole-v1"),
    "sac": (tfrl.SAC, {}, "Pendulum-v1"),
    "ppo-masked-dict": (tfrl.PPO, {}, Spaces(SHOP, Discrete(6), masked=True)),
    "ppo-memory": (tfrl.PPO, {"memory_units": 64}, "CartPole-v1"),
}


def in_a_session(path: Path) -> Callable[[Arrays], object]:
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        model = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
    signature = model.signature_def[DEFAULT_SIGNATURE]
    names = list(signature.inputs)
    options = config_pb2.CallableOptions(
        feed=[signature.inputs[name].name for name in names],
        fetch=[tensor.name for tensor in signature.outputs.values()],
    )
    # `session.run` adds Python's own time, which would make the checks' share look smaller.
    call = session._make_callable_from_options(options)
    return lambda inputs: call(*(inputs[name] for name in names))


def microseconds(call: Callable[[Arrays], object], inputs: Arrays) -> float:
    start = time.process_time()
    for _ in range(CALLS):
        call(inputs)
    return 1e6 * (time.process_time() - start) / CALLS


def compare(agent: tfrl.Agent, folder: Path) -> dict[str, dict[str, float]]:
    specs = contract.input_specs(agent, sample=False)
    agent.export(folder / "checked")
    plain = contract.trace(agent, agent.serve, specs)
    save_signatures({DEFAULT_SIGNATURE: plain}, folder / "plain")
    calls = [in_a_session(folder / name) for name in ("plain", "checked")]
    figures = {}
    for rows in ROWS:
        example = contract.example_inputs(agent.spaces, specs).items()
        inputs = {name: np.repeat(row, rows, axis=0) for name, row in example}
        # In turns, so that a slow spell of the machine falls on both.
        times = [[microseconds(call, inputs) for call in calls] for _ in range(TURNS)]
        figures[f"{rows} rows"] = {
            "plain_cpu_us": round(statistics.median(plain for plain, _ in times)),
            "added": round(statistics.median(checked / plain for plain, checked in times) - 1, 3),
        }
    return figures


def main(_: list[str]) -> None:
    tf.get_logger().setLevel("ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        for name, (kind, settings, env) in AGENTS.items():
            (agent := kind(**settings)).build(env)
            print(json.dumps({name: compare(agent, Path(scratch, name))}), flush=True)


if __name__ == "__main__":
    run(main)
