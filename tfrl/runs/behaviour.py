"""The probability that a collecting policy, with its noise, gave the action that was taken."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tfrl.agent.loading import load_agent
from tfrl.datasets.dataset import choice_places
from tfrl.errors import InputError
from tfrl.runs.policies import open_policy
from tfrl.serving import contract
from tfrl.serving.live_policy import LivePolicy
from tfrl.serving.remote_policy import RemotePolicy
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.spaces.leaves import bounds
from tfrl.spaces.spaces import MASK, Observation, Spaces
from tfrl.training.evaluation import Policy

Outputs = dict[str, np.ndarray]


def open_logging_policy(model: str, sample: bool) -> Policy:
    """As `open_policy`, but a sample comes with "probabilities" or "log_probability" if it can."""
    if not sample:
        return open_policy(model, sample)
    if Path(model).is_file():
        agent = load_agent(model)
        logged = "sample_logged" in contract.signatures(agent)
        return _WithProbabilities(LivePolicy(agent, sample, logged), agent.policy())
    policy = open_policy(model, sample)
    reopen = SavedPolicy if isinstance(policy, SavedPolicy) else RemotePolicy
    with contextlib.suppress(InputError):  # Older exports, and latent policies, have none.
        policy = reopen(model, "sample_logged")
    return _WithProbabilities(policy, open_policy(model, sample=False))


def uniform_probability(spaces: Spaces, observation: Observation) -> float:
    """Of any allowed action, or the density of a Box, when they are drawn uniformly."""
    if spaces.actions.discrete:
        parts = np.split(_allowed(spaces, observation), np.cumsum(spaces.actions.choices)[:-1])
        return 1 / math.prod(int(part.sum()) for part in parts)
    widths = _widths(spaces)
    return math.nan if widths is None else float(1 / widths[widths > 0].prod())


def probability(
    spaces: Spaces,
    observation: Observation,
    outputs: Outputs,
    action: np.ndarray,
    noise: float,
    samples: bool,
) -> float:
    """Of `action`, after the policy gave `outputs` and `noise` was added; NaN if it is unknown."""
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
    share = min(noise, 1) * _allowed(spaces, observation)[places].all()
    return (1 - min(noise, 1)) * own + share * uniform_probability(spaces, observation)


def _allowed(spaces: Spaces, observation: Observation) -> np.ndarray:
    return observation[MASK][0] if MASK in observation else np.ones(spaces.actions.width, bool)


def _widths(spaces: Spaces) -> np.ndarray | None:
    """Of a Box of floats. One of integers has no density."""
    if spaces.actions.nested:
        return None
    low, high = bounds(spaces.actions.space)
    return np.ravel(high.astype(np.float64) - low) if low.dtype.kind == "f" else None


def _noisy_density(spaces: Spaces, centre: np.ndarray, action: np.ndarray, noise: float) -> float:
    """A Gaussian's density. On a bound it is the mass beyond, which clipping put there."""
    widths = _widths(spaces)
    if widths is None:
        return math.nan
    low, high = map(np.ravel, bounds(spaces.actions.space))
    density = 1.0
    for i in np.flatnonzero(widths):
        value, deviation = action.flat[i], noise * widths[i] / 2
        distance = (float(value) - float(centre.flat[i])) / deviation
        if low[i] < value < high[i]:
            density *= math.exp(-(distance**2) / 2) / (deviation * math.sqrt(2 * math.pi))
        else:
            density *= math.erfc(abs(distance) / math.sqrt(2)) / 2
    return density


class _WithProbabilities:
    """Samples, with the probabilities of all discrete choices from the greedy signature."""

    def __init__(self, sampling: Policy, greedy: Policy) -> None:
        self.inputs, self._sampling, self._greedy = sampling.inputs, sampling, greedy

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Outputs:
        outputs = self._sampling(inputs)
        if "action" not in outputs or outputs["action"].dtype.kind == "f":
            return outputs
        return self._greedy({name: inputs[name] for name in self._greedy.inputs}) | outputs
