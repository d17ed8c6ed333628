"""The probability that a collecting policy, with its noise, gave the action that was taken."""

import math
import statistics

import numpy as np
from gymnasium.spaces import Box

from tfrl.spaces.leaves import Nested, bounds
from tfrl.spaces.masks import choice_places
from tfrl.spaces.spaces import MASK, Observation, Spaces


def uniform_probability(spaces: Spaces, observation: Observation) -> float:
    """Of any allowed choices, times the density of any amounts, when all are drawn uniformly."""
    if (widths := _widths(spaces)) is None:
        return math.nan
    parts = np.split(_allowed(spaces, observation), np.cumsum(spaces.actions.choices))[:-1]
    return float(1 / (math.prod(int(part.sum()) for part in parts) * widths[widths > 0].prod()))


def probability(
    spaces: Spaces,
    observation: Observation,
    outputs: dict[str, np.ndarray],
    action: Nested,
    noise: float,
    samples: bool,
) -> float:
    """Of `action`, after the policy gave `outputs` and `noise` was added; NaN if it is unknown."""
    if spaces.actions.nested and spaces.actions.discrete and not samples:
        return 1.0
    if spaces.actions.nested or not spaces.actions.discrete:
        if samples and not noise:
            return float(np.exp(np.float64(outputs.get("log_probability", [np.nan])[0])))
        noisy = noise and not samples
        return _noisy_density(spaces, outputs["action"], action, noise) if noisy else math.nan
    places = choice_places(spaces.action, action)[0]
    if not samples:
        own = float(np.array_equal(action, outputs["action"]))
    elif "probabilities" in outputs:
        own = float(outputs["probabilities"][0, places].prod(dtype=np.float64))
    else:
        return math.nan
    is_allowed = _allowed(spaces, observation)[places].all()
    at_random = uniform_probability(spaces, observation) if is_allowed else 0
    return (1 - min(noise, 1)) * own + min(noise, 1) * at_random


def _allowed(spaces: Spaces, observation: Observation) -> np.ndarray:
    width = spaces.actions.mask_width
    return observation[MASK][0] if MASK in observation else np.ones(width, bool)


def _widths(spaces: Spaces) -> np.ndarray | None:
    """Of each amount. A Box of integers has no density."""
    boxes = [leaf for leaf in spaces.actions.leaves.values() if isinstance(leaf, Box)]
    if any(box.low.dtype.kind != "f" for box in boxes):
        return None
    return np.concatenate([[], *(np.ravel(box.high.astype(np.float64) - box.low) for box in boxes)])


def _noisy_density(spaces: Spaces, centre: np.ndarray, action: np.ndarray, noise: float) -> float:
    """A Gaussian's density. On a bound it is the mass beyond, which clipping put there."""
    widths = _widths(spaces)
    if widths is None:
        return math.nan
    low, high = map(np.ravel, bounds(spaces.actions.space))
    density = 1.0
    for i in np.flatnonzero(widths):
        bell = statistics.NormalDist(float(centre.flat[i]), noise * widths[i] / 2)
        value = float(action.flat[i])
        beyond = bell.cdf(value) if value <= low[i] else 1 - bell.cdf(value)
        density *= bell.pdf(value) if low[i] < value < high[i] else beyond
    return density
