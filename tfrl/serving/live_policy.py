"""Acting with an agent in this process, from NumPy arrays."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from gymnasium.spaces import Dict
from numpy.typing import ArrayLike

from tfrl.errors import InputError
from tfrl.runtime import devices
from tfrl.runtime.direct_call import DirectCall
from tfrl.serving import checks, contract
from tfrl.serving.frames import Frames
from tfrl.serving.signatures import in_slices
from tfrl.spaces.labels import LabelledDiscrete, numbered
from tfrl.spaces.leaves import Nested
from tfrl.spaces.masks import flatten_mask
from tfrl.spaces.records import layout_of
from tfrl.spaces.sequences import pad, pad_batch
from tfrl.spaces.spaces import MASK, Spaces


class LivePolicy:
    """One signature, on the agent's current weights. It is traced once for all batch sizes.

    With `full_state`, it carries the critic's memory too, which no signature does.
    """

    def __init__(
        self, agent: contract.Servable, sample: bool, logged: bool = False, full_state: bool = False
    ) -> None:
        self.inputs = contract.input_specs(agent, sample)
        if full_state:
            self.inputs["state"] = tf.TensorSpec([None, agent.full_state_size], tf.float32, "state")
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
        self._policies: dict[tuple[bool, bool], LivePolicy] = {}
        self._state: np.ndarray | None = None
        self._frames: tuple[Spaces | None, Frames | None] = None, None
        # Separate from the agent's own seeds, so that acting does not change a run.
        self._random = np.random.default_rng([agent.config.seed, 3])

    def policy(self, sample: bool, full_state: bool = False) -> LivePolicy:
        if (kind := (sample, full_state)) not in self._policies:
            self._policies[kind] = LivePolicy(self._agent, sample, full_state=full_state)
        return self._policies[kind]

    def retrace(self) -> None:
        """Forget the graphs, which hold the settings that they read. Memory is kept."""
        for policy in self._policies.values():
            policy.retrace()

    def inputs(
        self,
        observations: Nested,
        state: ArrayLike | None,
        mask: Nested,
        for_critic: bool = True,
    ) -> dict[str, np.ndarray]:
        """A checked batch, with all that the critic reads or else with what the policy does."""
        agent = self._agent
        agent.require_built()
        spaces = agent.spaces if for_critic else agent.spaces.acting
        # The critic's memory can move on only where the batch holds all that the critic reads.
        state_size = agent.full_state_size if spaces is agent.spaces else agent.state_size
        leaves = _leaves(spaces, observations, is_batch=True)
        inputs = self._inputs(spaces, leaves, state, mask, state_size)
        dtypes = {name: leaf.dtype for name, leaf in spaces.leaves.items()}
        dtypes |= {MASK: bool, "state": np.float32}
        return {name: np.asarray(values, dtypes[name]) for name, values in inputs.items()}

    def predict(
        self, observations: Nested, state: ArrayLike | None, mask: Nested, batch_size: int
    ) -> Any:
        frames = self._frames_for(observations)
        if frames:
            frame, spaces = pd.DataFrame(observations), self._agent.spaces.acting
            size = self._agent.state_size
            inputs = self._inputs(spaces, frames.inputs(frame), state, mask, size, of_records=True)
        else:
            inputs = self.inputs(observations, state, mask, for_critic=False)
        is_full = "state" in inputs and inputs["state"].shape[1] > self._agent.state_size
        policy = self.policy(sample=False, full_state=is_full)
        outputs = in_slices(policy, inputs, batch_size)
        codec = self._agent.spaces.actions
        actions = frames.answer(outputs, frame.index) if frames else codec.unflatten(outputs)
        return (actions, outputs["state"]) if "state" in inputs else actions

    def act(self, observation: Nested, mask: Nested, sample: bool) -> Any:
        policy, spaces = self.policy(sample), self._agent.spaces.acting
        if frames := self._frames_for(observation):
            is_frame = isinstance(observation, pd.DataFrame)
            frame = observation if is_frame else pd.DataFrame([dict(observation)])
            if len(frame) != 1:
                raise InputError(f"act takes one row, not {len(frame)}. predict takes a batch.")
            row = frames.inputs(frame)
        else:
            row = {name: leaf[None] for name, leaf in _leaves(spaces, observation, False).items()}
        masks = None if mask is None else [mask]
        inputs = self._inputs(spaces, row, self._state, masks, self._agent.state_size, bool(frames))
        if sample:
            inputs["seed"] = self._random.integers(2**63, size=1)
        outputs = policy(inputs)
        self._state = outputs.get("state")
        if frames:
            return frames.answer(outputs, frame.index).to_dict("records")[0]
        return self._agent.spaces.actions.unflatten({k: rows[0] for k, rows in outputs.items()})

    def reset(self) -> None:
        self._state = None

    def _frames_for(self, given: Any) -> Frames | None:
        """What converts `given`, if it holds a log's columns."""
        self._agent.require_built()
        spaces = self._agent.spaces
        if not isinstance(given, pd.DataFrame | pd.Series | Mapping | list) or not spaces.columns:
            return None
        if self._frames[0] is not spaces:
            self._frames = spaces, (layout := layout_of(spaces)) and Frames(spaces, layout)
        frames = self._frames[1]
        return frames if frames and frames.is_record(given) else None

    def _inputs(
        self,
        spaces: Spaces,
        inputs: dict[str, np.ndarray],
        state: ArrayLike | None,
        mask: Nested,
        state_size: int,
        of_records: bool = False,
    ) -> dict[str, np.ndarray]:
        """The state is `state_size` wide, or else is the policy's own, as an export gives it."""
        for name, leaf in spaces.leaves.items():
            if isinstance(leaf, LabelledDiscrete) and (texts := inputs[name]).dtype.kind == "U":
                places = numbered(texts.ravel().tolist(), leaf.labels).reshape(texts.shape)
                inputs[name], of_records = np.where(places < 0, leaf.n, places), True
        rows = next(iter(inputs.values())).shape[:1]
        shapes = {name: space.shape for name, space in spaces.leaves.items()}
        if state is not None and np.shape(state)[1:] == (self._agent.state_size,):
            state_size = self._agent.state_size
        if mask is not None and spaces.masked and rows:
            mask = _masks(spaces, mask, rows)
        for name, given, width, default in (
            ("state", state, state_size, 0),
            (MASK, mask, spaces.given.masked * spaces.actions.mask_width, 1),
        ):
            if width:
                inputs[name] = (
                    np.full((*rows, width), default) if given is None else np.asarray(given)
                )
                shapes[name] = (width,)
            elif given is not None and not (name == MASK and spaces.mask_observed):
                raise InputError(f"This agent was built without {name}, so it takes none.")
        for name, shape in shapes.items():
            if not rows or inputs[name].shape != (*rows, *shape):
                raise InputError(
                    f"Expected each {name} to have the shape {shape}, got a batch of shape "
                    f"{inputs[name].shape}. predict takes a batch, and act takes one."
                )
        seen = spaces.with_mask(inputs, np)
        checks.check_values(spaces, seen, of_records)
        if mask is not None and not np.array_equal(np.asarray(mask, bool), seen[MASK] != 0):
            raise InputError(f'This agent obeys observation["{MASK}"], so put the mask there.')
        return inputs


def _masks(spaces: Spaces, given: Nested, rows: tuple[int, ...]) -> np.ndarray:
    """A batch of masks is nested as a batch of actions is, or else is a list of masks."""
    if isinstance(given, list):
        return np.array([flatten_mask(spaces.action, each, is_sorted=True) for each in given])
    return flatten_mask(spaces.action, given, rows, is_sorted=True)


def _leaves(spaces: Spaces, given: Nested, is_batch: bool) -> dict[str, np.ndarray]:
    """A batch of a Dict is a dict of batches, or a list of observations."""
    lists_rows = is_batch and isinstance(spaces.observation, Dict) and isinstance(given, list)
    rows = [_leaves(spaces, row, is_batch=False) for row in given] if lists_rows else []
    if spaces.sets and not rows:
        given = (pad_batch if is_batch else pad)(spaces.observation, given)
    try:
        if rows:
            return {name: np.stack([row[name] for row in rows]) for name in spaces.leaves}
        return {name: np.asarray(leaf) for name, leaf in spaces.flatten(given).items()}
    except (LookupError, TypeError, ValueError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else repr(error)
        raise InputError(f"Expected observations of {spaces.observation}: {cause}") from error
