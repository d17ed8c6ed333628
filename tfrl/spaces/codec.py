"""Spaces as JSON, as agents, exports and datasets store them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tfrl.errors import InputError
from tfrl.spaces.labels import LabelledDiscrete, LabelledMultiDiscrete
from tfrl.spaces.readings import Readings
from tfrl.spaces.sequences import PaddedSequence

SpaceConfig = dict[str, Any]


def space_to_config(space: Space) -> SpaceConfig:
    if isinstance(space, PaddedSequence):
        sizes = {"max_items": space.max_items, "stack": space.stack}
        return {"type": "Sequence", "item": space_to_config(space.item), **sizes}
    if isinstance(space, Dict):
        # Pairs keep the keys' order and types, which a JSON object need not.
        return {"type": "Dict", "spaces": [[k, space_to_config(v)] for k, v in space.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_config(part) for part in space]}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, Discrete):
        fields = {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif isinstance(space, MultiDiscrete):
        fields = {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    elif isinstance(space, Box):
        bounds = {"low": _bound_to_config(space.low), "high": _bound_to_config(space.high)}
        fields = {"type": "Box", "shape": list(space.shape), **bounds}
    else:
        raise InputError(f"A {type(space).__name__} space cannot be saved.")
    if isinstance(space, LabelledDiscrete | LabelledMultiDiscrete):
        fields["labels"] = space.labels
        fields |= {"numeric": space.numeric} if np.any(space.numeric) else {}
    if isinstance(space, LabelledDiscrete) and space.common is not None:
        fields |= {"common": space.common, "embedded": space.embedded}
    if isinstance(space, Readings):
        fields["readings"] = {"gaps": space.gaps, "answers": space.answers}
    return {**fields, "dtype": str(space.dtype)}


def space_from_config(config: Mapping[str, Any]) -> Space:
    match config["type"]:
        case "Sequence":
            item = space_from_config(config["item"])
            return PaddedSequence(item, config["max_items"], config["stack"])
        case "Dict":
            return Dict([(key, space_from_config(part)) for key, part in config["spaces"]])
        case "Tuple":
            return Tuple([space_from_config(part) for part in config["spaces"]])
        case "MultiBinary":
            return MultiBinary(config["n"])
        case "Discrete" if "labels" in config:
            return LabelledDiscrete(
                config["labels"], **_among(config, "numeric", "common", "embedded")
            )
        case "MultiDiscrete" if "labels" in config:
            return LabelledMultiDiscrete(config["labels"], config.get("numeric"))
        case "Discrete":
            return Discrete(config["n"], start=config["start"], dtype=config["dtype"])
        case "MultiDiscrete":
            return MultiDiscrete(config["n"], config["dtype"], start=config["start"])
        case "Box" if "readings" in config:
            return Readings(config["shape"][0], config["dtype"], **config["readings"])
        case "Box":
            shape, dtype = tuple(config["shape"]), config["dtype"]
            low, high = (_bound_from_config(config[key], shape, dtype) for key in ("low", "high"))
            return Box(low, high, shape, dtype)
    raise InputError(f"Unknown type of space: {config['type']!r}.")


def _among(config: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: config[name] for name in names if name in config}


def _bound_to_config(bound: np.ndarray) -> list[float | str]:
    """One value if all are alike. Infinities become text, which JSON can hold."""
    values = [value if math.isfinite(value) else str(value) for value in bound.ravel().tolist()]
    return values[:1] if len(set(values)) == 1 else values


def _bound_from_config(values: list[float | str], shape: tuple[int, ...], dtype: str) -> np.ndarray:
    bound = np.array(values, dtype)
    return np.full(shape, bound.item(), dtype) if bound.size == 1 else bound.reshape(shape)
