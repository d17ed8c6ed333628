"""An agent's spaces: raw observations as named tensors, and spaces as JSON."""

import functools
import operator
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tfrl.envs.actions import ActionCodec
from tfrl.errors import InputError

MASK = "action_mask"

# Raw observations, and the action mask if there is one, under the SavedModel's input names.
Observation = dict[str, Any]
Path = tuple[str | int, ...]


def _walk(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, Dict):
        for key in sorted(space.spaces, key=str):
            yield from _walk(space[key], (*path, key))
    elif isinstance(space, Tuple):
        for index, part in enumerate(space):
            yield from _walk(part, (*path, index))
    elif isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        yield path, space
    else:
        raise InputError(
            "Observations must be Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple "
            f"of these, not {type(space).__name__}."
        )


def _input_name(path: Path) -> str:
    return re.sub(r"\W", "_", "_".join(map(str, ("observation", *path))), flags=re.ASCII)


def is_image(space: Space) -> bool:
    return (
        isinstance(space, Box)
        and space.dtype == np.uint8
        and 2 <= len(space.shape) <= 4
        and space.high.max() == 255
    )


@dataclass(frozen=True)
class Spaces:
    """What an agent sees and does. `masked` says that an action mask comes with observations."""

    observation: Space
    action: Space
    masked: bool = False

    def __post_init__(self) -> None:
        paths = [path for path, _ in _walk(self.observation)]
        if len(self.leaves) < len(paths):
            raise InputError(f"Two observation keys give the same input name, among {paths}.")
        if not paths:
            raise InputError("The observation space is empty.")
        if self.masked and not self.actions.discrete:
            raise InputError("Only discrete actions can be masked.")

    @functools.cached_property
    def actions(self) -> ActionCodec:
        return ActionCodec(self.action)

    @functools.cached_property
    def leaves(self) -> dict[str, Any]:
        return {_input_name(path): space for path, space in _walk(self.observation)}

    @functools.cached_property
    def _paths(self) -> dict[str, Path]:
        return {_input_name(path): path for path, _ in _walk(self.observation)}

    def flatten(self, observation: Any) -> Observation:
        """Name the leaves of an observation, or of a batch of them."""
        return {
            name: functools.reduce(operator.getitem, path, observation)
            for name, path in self._paths.items()
        }

    def unflatten(self, named: Mapping[str, Any]) -> Any:
        def build(space: Space, path: Path) -> Any:
            if isinstance(space, Dict):
                return {key: build(part, (*path, key)) for key, part in space.items()}
            if isinstance(space, Tuple):
                return tuple(build(part, (*path, index)) for index, part in enumerate(space))
            return named[_input_name(path)]

        return build(self.observation, ())

    def specs(self, rows: int | None = None) -> dict[str, tf.TensorSpec]:
        specs = {
            name: tf.TensorSpec([rows, *space.shape], space.dtype, name)
            for name, space in self.leaves.items()
        }
        if self.masked:
            specs[MASK] = tf.TensorSpec([rows, self.actions.width], tf.bool, MASK)
        return specs

    def check_same(self, other: Self) -> None:
        """Raise unless an agent with these spaces can learn and act in `other`."""

        def layout(spaces: Spaces) -> dict[str, Any]:
            leaves = spaces.leaves.items()
            return {name: leaf.shape if isinstance(leaf, Box) else leaf for name, leaf in leaves}

        if layout(self) != layout(other):
            raise InputError(f"The agent observes {self.observation}, not {other.observation}.")
        if self.action != other.action:
            raise InputError(f"The agent acts in {self.action}, not {other.action}.")
        if self.masked and not other.masked:
            raise InputError(f'The agent needs info["{MASK}"], which is not given here.')

    def get_config(self) -> dict[str, Any]:
        return {
            "observation": space_to_config(self.observation),
            "action": space_to_config(self.action),
            "masked": self.masked,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        observation, action = (space_from_config(config[key]) for key in ("observation", "action"))
        return cls(observation, action, config["masked"])


def _bound_to_config(bound: np.ndarray) -> Any:
    """One value if all are alike. Infinities become text, which JSON can hold."""
    values = bound.ravel().tolist()
    values = [value if np.isfinite(value) else str(value) for value in values]
    return values[:1] if len(set(values)) == 1 else values


def space_to_config(space: Any) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": [[k, space_to_config(v)] for k, v in space.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_config(part) for part in space]}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, Discrete):
        fields = {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif isinstance(space, MultiDiscrete):
        fields = {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    else:
        bounds = {"low": _bound_to_config(space.low), "high": _bound_to_config(space.high)}
        fields = {"type": "Box", "shape": list(space.shape), **bounds}
    return {**fields, "dtype": str(space.dtype)}


def space_from_config(config: Mapping[str, Any]) -> Space:
    match config["type"]:
        case "Dict":
            return Dict([(key, space_from_config(part)) for key, part in config["spaces"]])
        case "Tuple":
            return Tuple([space_from_config(part) for part in config["spaces"]])
        case "MultiBinary":
            return MultiBinary(config["n"])
        case "Discrete":
            return Discrete(config["n"], start=config["start"], dtype=config["dtype"])
        case "MultiDiscrete":
            return MultiDiscrete(config["n"], config["dtype"], start=config["start"])
    shape, dtype = tuple(config["shape"]), config["dtype"]
    low, high = (np.resize(np.array(config[key], dtype), shape) for key in ("low", "high"))
    return Box(low, high, shape, dtype)
