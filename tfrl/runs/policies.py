"""A policy from a file, a folder or a URL."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tfrl.agent.loading import load_agent
from tfrl.errors import InputError
from tfrl.serving import contract
from tfrl.serving.live_policy import LivePolicy
from tfrl.serving.remote_policy import RemotePolicy, is_url
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.serving.signatures import DEFAULT_SIGNATURE, Policy


def open_policy(model: str, sample: bool) -> Policy:
    """`model` is a .keras file, a SavedModel or a folder of its versions, or a server's URL."""
    signature = "sample" if sample else DEFAULT_SIGNATURE
    if is_url(model):
        return RemotePolicy(model, signature)
    if Path(model).is_file() or model.endswith(".keras"):
        return load_agent(model).policy(sample)
    return SavedPolicy(model, signature)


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


class _WithProbabilities:
    """Samples, with the probabilities of all discrete choices from the greedy signature."""

    def __init__(self, sampling: Policy, greedy: Policy) -> None:
        self.inputs, self._sampling, self._greedy = sampling.inputs, sampling, greedy

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = self._sampling(inputs)
        if "action" not in outputs or outputs["action"].dtype.kind == "f":
            return outputs
        return self._greedy({name: inputs[name] for name in self._greedy.inputs}) | outputs
