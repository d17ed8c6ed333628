"""Every registered agent's training graph could run on a GPU. These checks need none.

The graphs are traced as `fit` would trace them, and then neither compiled nor run.
"""

import functools
from typing import NamedTuple

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete
from tensorflow.python.framework import kernels, op_def_registry
from tensorflow.python.ops import math_grad

import tfrl
from tests.toys import OFFLINE, ONLINE, Strict, random_log, small
from tfrl.runtime import direct_call

SPEED = Box(-9, 9, (2,))
SEEN = Dict(
    camera=Box(0, 255, (4, 4, 1), np.uint8),
    gear=Discrete(3),
    achieved_goal=SPEED,
    desired_goal=SPEED,
)
ACTIONS = {"box": Box(-1, 1, (2,)), "discrete": Discrete(3)}

needs_gpu_kernels = pytest.mark.skipif(
    not tf.test.is_built_with_cuda(), reason="this TensorFlow lists no GPU kernels"
)


class Machine(tfrl.TensorEnv):
    """Its state has the dtypes that a GPU treats specially."""

    observation_space = SEEN
    max_episode_steps = 5

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, seeds):
        speed = tfrl.noise.uniform(seeds, 2)
        return {
            "gear": tf.zeros_like(seeds, tf.int32),
            "broken": speed[:, 0] > 2,
            "camera": tf.cast(tf.reshape(tfrl.noise.uniform(seeds, 16), [-1, 4, 4, 1]), tf.uint8),
            "speed": tf.cast(speed, tf.float64),
        }

    def step(self, state, action, seeds):
        reward = tf.cast(state["speed"][:, 0], tf.float32)
        state = state | {"gear": (state["gear"] + 1) % 3, "broken": reward > 0.9}
        return state, reward, state["broken"]

    def observe(self, state):
        return {name: state.get(name, state["speed"]) for name in SEEN}

    def compute_reward(self, achieved, desired, info):
        return achieved[:, 0]


class Traced(NamedTuple):
    graphs: list
    # The Min and Max ops that were differentiated.
    extremes: list


def trace(run):
    """Call `run`, in which each graph is traced, and then stood in for by one that gives zeros."""
    traced, real_trace, real_gradient = Traced([], []), direct_call._trace, math_grad._MinOrMaxGrad

    def record(function, specs, jit_compile):
        traced.graphs.append(graph := real_trace(function, specs, jit_compile))

        def zeros(*arguments):
            return [tf.zeros(output.shape, output.dtype) for output in graph.outputs]

        return real_trace(zeros, specs, False)

    def gradient(op, upstream):
        traced.extremes.append(op.type)
        return real_gradient(op, upstream)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(direct_call, "_trace", record)
        patch.setattr(math_grad, "_MinOrMaxGrad", gradient)
        run()
    return traced


def trace_function(function, jit_compile=False):
    return trace(direct_call.DirectCall(function, jit_compile))


def nodes_of(graph):
    """Each node of a function and of those that it calls, and whether XLA compiles it."""
    library = {each.signature.name: each for each in graph.graph.as_graph_def().library.function}
    waiting, seen = [(graph.function_def, False)], set()
    while waiting:
        function, compiled = waiting.pop()
        compiled |= "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b
        for node in function.node_def:
            yield node, compiled
            for value in node.attr.values():
                for name in {called.name for called in (value.func, *value.list.func)} - {""}:
                    if (name, compiled) not in seen:
                        seen.add((name, compiled))
                        waiting.append((library[name], compiled))


def dtypes_of(node):
    """The values of a node's type attributes, by name."""
    found = {}
    for attribute in op_def_registry.get(node.op).attr:
        name = attribute.name
        value = node.attr.get(name, attribute.default_value)
        if attribute.type in ("type", "list(type)"):
            found[name] = [value.type] if attribute.type == "type" else list(value.list.type)
    return found


@functools.cache
def kernels_of(op):
    return kernels.get_registered_kernels_for_op(op).kernel


@functools.cache
def register_xla_kernels():
    """XLA lists its kernels, for every device, when it first compiles."""
    tf.function(lambda x: x + 1, jit_compile=True)(tf.constant(0.0))


def has_kernel(node, devices):
    dtypes = dtypes_of(node)
    return any(
        all(
            set(dtypes[each.name]) <= set(each.allowed_values.list.type)
            for each in kernel.constraint
        )
        for kernel in kernels_of(node.op)
        if kernel.device_type in devices
    )


def is_host_arithmetic(node):
    """TensorFlow keeps int32 tensors in the host's memory, so an op on them alone costs no copy."""
    signature, dtypes = op_def_registry.get(node.op), dtypes_of(node)
    used = {
        dtype
        for argument in (*signature.input_arg, *signature.output_arg)
        for dtype in dtypes.get(argument.type_attr or argument.type_list_attr, [argument.type])
    }
    return used == {tf.int32.as_datatype_enum}


def without_gpu_kernel(traced):
    """A DEFAULT kernel serves every device. Control flow and calls have those."""
    register_xla_kernels()
    missing = set()
    for graph in traced.graphs:
        for node, compiled in nodes_of(graph):
            if compiled:
                runs = has_kernel(node, ["XLA_GPU_JIT"])
            else:
                runs = has_kernel(node, ["GPU", "DEFAULT"]) or is_host_arithmetic(node)
            if not runs:
                dtypes = [tf.as_dtype(each).name for each in tf.nest.flatten(dtypes_of(node))]
                missing.add(f"{node.op}({', '.join(dtypes)})")
    return sorted(missing)


def variables_of(traced):
    return [variable for graph in traced.graphs for variable in graph.variables]


def int32_variables(traced):
    return [f"{v.name} {v.shape}" for v in variables_of(traced) if v.dtype == tf.int32]


def open_source(kind, action_space):
    if kind == "tensor":
        return Machine(action_space)
    env = functools.partial(Strict, SEEN, action_space)
    return env if kind == "gymnasium" else random_log(env, 12)


# With a capacity at which the camera's frames are stored once.
REPLAY_OPTIONS = {
    "n_step": 3,
    "priority_exponent": 0.6,
    "hindsight_goals": 2,
    "replay_capacity": 2**21,
}


def prepared(algo, how, kind, actions):
    """An agent and its loop, with the first kind of `actions` that the agent takes."""
    for name in actions:
        agent = small(algo.removesuffix("+"), how, **REPLAY_OPTIONS if algo.endswith("+") else {})
        try:
            return agent, agent.trainer.open(open_source(kind, ACTIONS[name]))
        except tfrl.InputError:
            if name == actions[-1]:
                raise


# Each agent meets each way of running, each of its sources and each kind of action. The other
# pairings differ in the loop alone, so one agent of each family stands for the rest.
CASES = [
    *((algo, "graph", "tensor", "box") for algo in ONLINE),
    *((algo, "xla", "gymnasium", "discrete") for algo in ONLINE),
    *((algo, "xla", "tensor", "box") for algo in ("a2c", "sac")),
    *((algo, "graph", "gymnasium", "discrete") for algo in ("a2c", "sac")),
    *(
        (algo, how, "tensor", "discrete")
        for algo in ("dqn+", "ppo-memory")
        for how in ("graph", "xla")
    ),
    *((algo, "xla", "dataset", "box") for algo in OFFLINE),
    *((algo, "graph", "dataset", actions) for algo in OFFLINE for actions in ACTIONS),
]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def training(request):
    algo, how, kind, preferred = request.param
    made = []

    def run():
        agent, loop = prepared(algo, how, kind, sorted(ACTIONS, key=preferred.__ne__))
        made.append(agent)
        loop.run(1, 1)

    traced = trace(run)
    # The graphs hold the updates, and not the acting alone.
    used = set(map(id, variables_of(traced)))
    for name, network in made[0].networks.items():
        assert {id(weight.value) for weight in network.trainable_weights} <= used, name
    assert any("gradient_tape" in node.name for g in traced.graphs for node, _ in nodes_of(g))
    # A graph does not keep its agent's variables alive.
    yield traced


@needs_gpu_kernels
def test_every_op_has_a_gpu_kernel_for_its_dtypes(training):
    missing = without_gpu_kernel(training)
    assert not missing, " ".join(missing)


def test_no_variable_is_int32(training):
    """TensorFlow keeps such a variable on the CPU, where XLA on a GPU refuses to reach it."""
    assert int32_variables(training) == []


def test_no_gradient_passes_through_min_or_max(training):
    """It divides by the count of entries equal to the result, which XLA on a GPU can make 0."""
    assert training.extremes == []


@needs_gpu_kernels
@pytest.mark.parametrize(
    ("dtype", "expected"), [(tf.bool, ["ResourceScatterNdUpdate(bool, int32)"]), (tf.uint8, [])]
)
def test_the_kernel_guard_tells_dtypes_apart_inside_a_loop(dtype, expected):
    flags = tf.Variable(tf.zeros([3], dtype))

    def mark(index):
        flags.scatter_nd_update([[index]], tf.ones([1], dtype))
        return [index + 1]

    traced = trace_function(lambda: tf.while_loop(lambda index: index < 3, mark, [0]))
    assert without_gpu_kernel(traced) == expected


@needs_gpu_kernels
def test_the_kernel_guard_sees_what_xla_cannot_compile():
    def factorize():
        return list(tf.linalg.lu(tf.eye(2)))

    assert without_gpu_kernel(trace_function(factorize)) == []
    assert without_gpu_kernel(trace_function(factorize, True)) == ["Lu(float32, int32)"]


def test_the_variable_guard_sees_inside_a_loop():
    count = tf.Variable(0, name="count")
    traced = trace_function(lambda: tf.while_loop(lambda i: i < 3, lambda i: [i + count], [0]))
    assert int32_variables(traced) == ["count:0 ()"]


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [(tf.reduce_min, ["Min"]), (keras.ops.max, ["Max"]), (tf.reduce_logsumexp, [])],
)
def test_the_gradient_guard_bites(reduce, expected):
    weights = tf.Variable([1.0, 2.0])

    def gradient():
        with tf.GradientTape() as tape:
            loss = reduce(2 * weights)
        return [tape.gradient(loss, weights)]

    assert trace_function(gradient).extremes == expected


def test_an_op_that_cannot_run_where_it_was_put_runs_on_the_cpu():
    """A GPU that is not there stands in for a kernel that is not there."""

    def misplaced(values):
        with tf.device("/GPU:99"):
            return [values + 1]

    assert direct_call.DirectCall(misplaced, jit_compile=False)(np.float32([1])) == [2]
