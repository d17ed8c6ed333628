"""The SavedModel contract: what a policy's signatures take, and what it needs of an agent."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.envs.task import Task
from tfrl.errors import InputError
from tfrl.ops.distributions import Distribution
from tfrl.serving import checks
from tfrl.serving.checks import Tensors
from tfrl.serving.records import TWINS, Records
from tfrl.serving.signatures import DEFAULT_SIGNATURE
from tfrl.spaces.spaces import MASK, Observation, Spaces

ConcreteFunction: TypeAlias = tf.types.experimental.ConcreteFunction


class Servable(Protocol):
    spaces: Spaces
    config: Any
    task: Task

    @property
    def stochastic(self) -> bool: ...

    @property
    def state_size(self) -> int: ...

    @property
    def full_state_size(self) -> int: ...

    def serve(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]: ...

    def distribution(self, observation: Observation, state: tf.Tensor) -> Distribution: ...

    def settings_in_force(self) -> dict[str, Any]: ...

    def require_built(self) -> None: ...

    def portable(self) -> contextlib.AbstractContextManager[None]: ...


def input_specs(agent: Servable, sample: bool, rows: int | None = None) -> dict[str, tf.TensorSpec]:
    agent.require_built()
    specs = agent.spaces.acting.given.specs(rows)
    if agent.state_size:
        specs["state"] = tf.TensorSpec([rows, agent.state_size], tf.float32, "state")
    if sample:
        if not agent.stochastic:
            raise InputError(f"{type(agent).__name__}'s policy is deterministic: it cannot sample.")
        specs["seed"] = tf.TensorSpec([rows], tf.int64, "seed")
    return specs


def trace(
    agent: Servable, compute: Callable[[Tensors], Tensors], specs: dict[str, tf.TensorSpec]
) -> ConcreteFunction:
    """`compute` as a function of one tensor for each spec, in their order."""

    def policy(*tensors: tf.Tensor) -> Tensors:
        return compute(dict(zip(specs, tensors, strict=True)))

    function = tf.function(policy, autograph=False)
    with agent.portable():
        return function.get_concrete_function(*specs.values())


def sample_logged(agent: Servable, inputs: Tensors) -> Tensors:
    seen, codec = agent.spaces.with_mask(inputs), agent.spaces.actions
    policy = agent.distribution(seen, inputs.get("state"))
    outputs = agent.serve(inputs)
    # The client's action may have been clipped or rounded, and the probability is of that one.
    logs = codec.log_probability(policy, codec.from_env(codec.unflatten(outputs)))
    return outputs | {"log_probability": logs}


def signatures(agent: Servable, records: Records | None = None) -> dict[str, ConcreteFunction]:
    """Each signature that this agent's SavedModel has. They check their inputs."""

    def add(name: str, compute: Callable[[Tensors], Tensors]) -> None:
        specs, spaces = input_specs(agent, name != DEFAULT_SIGNATURE), agent.spaces.acting

        def policy(inputs: Tensors, of_records: bool = False) -> Tensors:
            inputs = checks.checked_inputs(spaces, specs, inputs, of_records)
            return checks.checked_outputs(compute(inputs))

        traced[name] = trace(agent, policy, specs)
        if records:
            of_columns = records.around(functools.partial(policy, of_records=True))
            traced[TWINS[name]] = trace(agent, of_columns, records.specs(specs))

    traced: dict[str, ConcreteFunction] = {}
    add(DEFAULT_SIGNATURE, agent.serve)
    if agent.stochastic:
        add("sample", agent.serve)
        # A policy that samples through a latent variable cannot give a probability, and says so.
        with contextlib.suppress(InputError, NotImplementedError):
            add("sample_logged", functools.partial(sample_logged, agent))
    return traced


def example_inputs(spaces: Spaces, specs: dict[str, tf.TensorSpec]) -> dict[str, np.ndarray]:
    """One valid row: every action allowed, and zeros, or a space's first choice, elsewhere."""

    def example(name: str, spec: tf.TensorSpec) -> np.ndarray:
        is_mask = name == MASK or (spaces.mask_observed and name in spaces.mask_leaves)
        value = 1 if is_mask else getattr(spaces.leaves.get(name), "start", 0)
        return np.full([1, *spec.shape[1:]], value, spec.dtype.as_numpy_dtype)

    return {name: example(name, spec) for name, spec in specs.items()}
