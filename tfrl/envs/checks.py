"""Checking what an environment returns against the spaces that it declares."""

import reprlib
import traceback
import warnings
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from tfrl.errors import InputError
from tfrl.spaces.actions import ActionCodec
from tfrl.spaces.leaves import (
    MASK,
    KeyPath,
    LeafSpace,
    Nested,
    bounds,
    input_name,
    leaves,
    shape_of,
    written,
)
from tfrl.spaces.masks import flatten_mask

_OLD_API = (
    "That is the old Gym API. In Gymnasium's, reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)."
)
# A Box's bounds do not bear on learning, so only the first batches are held to them.
_BATCHES_HELD_TO_BOUNDS = 32


def _shown(value: object) -> str:
    if isinstance(value, np.ndarray):
        return " ".join(np.array2string(value, threshold=8, edgeitems=2).split())
    return reprlib.repr(value)


def require_results(method: str, results: object, count: int) -> None:
    """Raise unless `results` are as many as `method` should give, with the info last."""
    if not isinstance(results, tuple | list):
        found = f"a single {type(results).__name__}"
    elif len(results) != count:
        found = f"{len(results)} results"
    elif not isinstance(results[-1], dict):
        found = f"{_shown(results[-1])} where the info belongs"
    else:
        return
    raise InputError(f"The environment's {method} returned {found}. {_OLD_API}")


def refuse_old_api(error: Exception) -> None:
    """Explain `error` if Gymnasium or tfrl met it in calling an environment of Gym's old API."""
    place = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    if not any(place.is_relative_to(Path(file).parent) for file in (gymnasium.__file__, __file__)):
        return
    if "(expected 5, got 4)" in str(error):
        raise InputError(f"The environment's step returned 4 results. {_OLD_API}") from error
    if "reset() got an unexpected keyword argument" in str(error):
        raise InputError(f"The environment's {error}. {_OLD_API}") from error


def single_number(what: str, value: object, index: int) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(
            f"Environment {index} returned {_shown(value)} as its {what}, which must be one number."
        )
    return float(array.item())


class ObservationReader:
    """Takes observations apart into arrays that have their leaves' shapes and dtypes.

    `who` names the environment in errors. With `rows`, it reads batches of that many.
    """

    def __init__(self, space: Space, who: str, rows: int | None = None) -> None:
        self._who, batch = who, () if rows is None else (rows,)
        self._leaves = [
            (input_name(path), path, (*batch, *shape_of(leaf)), np.dtype(leaf.dtype))
            for path, leaf in leaves(space, sort_keys=True).items()
        ]

    def __call__(self, observation: Nested) -> dict[str, np.ndarray]:
        """The arrays may be the environment's own, which it is free to overwrite."""
        found = {}
        for name, path, shape, dtype in self._leaves:
            value = self._pick(observation, path) if path else observation
            if type(value) is not np.ndarray or value.shape != shape or value.dtype != dtype:
                value = self._convert(value, path, shape, dtype)
            found[name] = value
        return found

    def _pick(self, value: Nested, path: KeyPath) -> Nested:
        for depth, key in enumerate(path):
            try:
                value = value[key]
            except (LookupError, TypeError):
                has = f"the keys {list(value)}" if isinstance(value, dict) else _shown(value)
                raise InputError(
                    f"{self._who} returned no {written(path[: depth + 1])}, which its space "
                    f"declares. Its {written(path[:depth])} holds {has}."
                ) from None
        return value

    def _convert(
        self, value: Nested, path: KeyPath, shape: tuple[int, ...], dtype: np.dtype
    ) -> np.ndarray:
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.empty((), object)
        if array.dtype.kind not in "biuf":
            fault = f"{_shown(value)}, where its space declares {dtype} of shape {shape}"
        elif array.shape != shape:
            fault = f"{_shown(array)} of shape {array.shape}, where its space declares {shape}"
        elif array.dtype == dtype or dtype.kind == "f":
            return array.astype(dtype)
        else:
            with np.errstate(invalid="ignore"):
                converted = array.astype(dtype)
            if not (changed := converted != array).any():
                return converted
            lost = array[changed][0]
            fault = f"{array.dtype} values such as {lost}, which its space's {dtype} cannot hold"
        raise InputError(f"{self._who} returned, as its {written(path)}, {fault}.")


def _first_fault(what: str, values: np.ndarray, faulty: np.ndarray) -> str:
    row, *place = np.argwhere(faulty)[0].tolist()
    return f"Environment {row} returned {values[(row, *place)]} as its {what}{place or ''}"


def require_finite(what: str, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"{_first_fault(what, values, ~np.isfinite(values))}.")


class ValueChecks:
    """Checks the values in batches of observations whose shapes and dtypes are already right."""

    def __init__(self, space: Space) -> None:
        self._leaves = [
            (input_name(path), written(path), leaf, *bounds(leaf))
            for path, leaf in leaves(space).items()
        ]
        self._bounded_batches = _BATCHES_HELD_TO_BOUNDS

    def __call__(self, observation: dict[str, np.ndarray]) -> None:
        self._bounded_batches -= 1
        for name, what, leaf, low, high in self._leaves:
            values = observation[name]
            if values.dtype.kind == "f":
                require_finite(what, values)
            if self._bounded_batches >= 0 or not isinstance(leaf, Box):
                outside = (values < low) | (values > high)
                if outside.any():
                    self._report(leaf, _first_fault(what, values, outside))

    def _report(self, leaf: LeafSpace, fault: str) -> None:
        if not isinstance(leaf, Box):
            raise InputError(f"{fault}, which is outside its space, {leaf}.")
        self._bounded_batches = 0
        warnings.warn(f"{fault}, which is outside its space's bounds.", stacklevel=1)


def flat_mask(given: Nested, actions: ActionCodec, index: int) -> np.ndarray:
    """One environment's mask as a row. It may come in the action's own structure."""
    is_row = type(given) is np.ndarray and given.shape == (actions.mask_width,)
    flat = given if is_row and not actions.nested else flatten_mask(actions.space, given)
    if flat.dtype != bool and not ((flat == 0) | (flat == 1)).all():
        raise InputError(
            f"Environment {index} gave {_shown(flat)} as its {MASK}, which must hold 1 for each "
            "action that is allowed and 0 for the others."
        )
    return flat


def require_choice(mask: np.ndarray, choices: tuple[int, ...], over: np.ndarray | bool) -> None:
    """Raise if a row allows nothing, unless its episode is `over`: then allow it everything."""
    starts = np.cumsum((0, *choices[:-1]))
    empty = ~np.logical_or.reduceat(mask, starts, axis=1).all(axis=1)
    if empty.any():
        if (stuck := empty & ~np.asarray(over)).any():
            row = int(stuck.argmax())
            raise InputError(
                f"Environment {row}'s {MASK}, {_shown(mask[row])}, allows no action"
                f"{' in one of its parts' if len(choices) > 1 else ''}, though its episode goes "
                "on. End the episode there, or allow an action."
            )
        mask[empty] = True


def refuse_late_mask(observations: Space) -> None:
    """For a mask in a step's info, where reset gave none and the observation holds none."""
    if not (isinstance(observations, Dict) and MASK in observations.spaces):
        raise InputError(
            f'The environment gives info["{MASK}"] in step but not in reset. Give it in both, '
            "with all ones in reset if every first action is allowed."
        )
