"""Acting with an agent in this process, from NumPy arrays."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfrl.errors import InputError
from tfrl.runtime import devices
from tfrl.runtime.direct_call import DirectCall
from tfrl.serving import checks, contract
from tfrl.serving.signatures import in_slices
from tfrl.spaces.leaves import Nested
from tfrl.spaces.spaces import MASK


class LivePolicy:
    """One signature, on the agent's current weights. It is traced once for all batch sizes."""

    def __init__(self, agent: contract.Servable, sample: bool, logged: bool = False) -> None:
        self.inputs = contract.input_specs(agent, sample)
        self._agent, self._logged = agent, logged
        self._precision = devices.full_precision if devices.has_gpu() else contextlib.nullcontext
        self._dtypes = {name: spec.dtype.as_numpy_dtype for name, spec in self.inputs.items()}
        self.retrace()

    def retrace(self) -> None:
        self._call = DirectCall(self._serve, False, list(self.inputs.values()))

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = [np.asarray(inputs[name], dtype) for name, dtype in self._dtypes.items()]
        rows = len(arrays[0])
        # On some CPUs TensorFlow keeps a megabyte of kernels for every batch size that it meets.
        if rows.bit_count() > 1:
            padded = np.arange(2 ** rows.bit_length()) % rows
            arrays = [array[padded] for array in arrays]
        with self._precision():
            results = self._call(*arrays)
        return {name: result[:rows] for name, result in zip(self._outputs, results, strict=True)}

    def _serve(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        agent, inputs = self._agent, dict(zip(self.inputs, tensors, strict=True))
        with agent.portable():
            outputs = contract.sample_logged(agent, inputs) if self._logged else agent.serve(inputs)
        self._outputs = list(outputs)
        return list(outputs.values())


class Controller:
    """`predict` and `act`: checks a user's arrays, fills in what they leave out, keeps memory."""

    def __init__(self, agent: contract.Servable) -> None:
        self._agent = agent
        self._policies: dict[bool, LivePolicy] = {}
        self._state: np.ndarray | None = None
        # Separate from the agent's own seeds, so that acting does not change a run.
        self._random = np.random.default_rng([agent.config.seed, 3])

    def policy(self, sample: bool) -> LivePolicy:
        if sample not in self._policies:
            self._policies[sample] = LivePolicy(self._agent, sample)
        return self._policies[sample]

    def retrace(self) -> None:
        """Forget the graphs, which hold the settings that they read. Memory is kept."""
        for policy in self._policies.values():
            policy.retrace()

    def inputs(
        self, observations: Nested, state: ArrayLike | None, mask: ArrayLike | None
    ) -> dict[str, np.ndarray]:
        """A batch as the greedy signature takes it."""
        specs = contract.input_specs(self._agent, sample=False)
        inputs = self._inputs(self._leaves(observations), state, mask)
        return {name: np.asarray(inputs[name], specs[name].dtype.as_numpy_dtype) for name in specs}

    def predict(
        self, observations: Nested, state: ArrayLike | None, mask: ArrayLike | None, batch_size: int
    ) -> Any:
        policy = self.policy(sample=False)
        inputs = self._inputs(self._leaves(observations), state, mask)
        outputs = in_slices(policy, inputs, batch_size)
        actions = self._agent.spaces.actions.unflatten(outputs)
        return (actions, outputs["state"]) if "state" in inputs else actions

    def act(self, observation: Nested, mask: ArrayLike | None, sample: bool) -> Any:
        policy = self.policy(sample)
        leaves = {name: leaf[None] for name, leaf in self._leaves(observation).items()}
        inputs = self._inputs(leaves, self._state, None if mask is None else np.asarray(mask)[None])
        if sample:
            inputs["seed"] = self._random.integers(2**63, size=1)
        outputs = policy(inputs)
        self._state = outputs.get("state")
        return self._agent.spaces.actions.unflatten({k: rows[0] for k, rows in outputs.items()})

    def reset(self) -> None:
        self._state = None

    def _leaves(self, observation: Nested) -> dict[str, np.ndarray]:
        spaces = self._agent.spaces
        try:
            return {name: np.asarray(leaf) for name, leaf in spaces.flatten(observation).items()}
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"Expected observations of {spaces.observation}: {error!r}") from error

    def _inputs(
        self, inputs: dict[str, np.ndarray], state: ArrayLike | None, mask: ArrayLike | None
    ) -> dict[str, np.ndarray]:
        agent = self._agent
        rows = next(iter(inputs.values())).shape[:1]
        shapes = {name: space.shape for name, space in agent.spaces.leaves.items()}
        for name, given, width, default in (
            ("state", state, agent.state_size, 0),
            (MASK, mask, agent.spaces.given.masked * agent.spaces.actions.width, 1),
        ):
            if width:
                inputs[name] = (
                    np.full((*rows, width), default) if given is None else np.asarray(given)
                )
                shapes[name] = (width,)
            elif given is not None and not (name == MASK and agent.spaces.mask_observed):
                raise InputError(f"This agent was built without {name}, so it takes none.")
        for name, shape in shapes.items():
            if not rows or inputs[name].shape != (*rows, *shape):
                raise InputError(
                    f"Expected each {name} to have the shape {shape}, got a batch of shape "
                    f"{inputs[name].shape}. predict takes a batch, and act takes one."
                )
        seen = agent.spaces.with_mask(inputs, np)
        checks.check_values(agent.spaces, seen)
        if mask is not None and not np.array_equal(np.asarray(mask, bool), seen[MASK] != 0):
            raise InputError(f'This agent obeys observation["{MASK}"], so put the mask there.')
        return inputs
