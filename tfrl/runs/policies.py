"""A policy from a file, a folder or a URL."""

from pathlib import Path

from tfrl.agent.loading import load_agent
from tfrl.serving.remote_policy import RemotePolicy
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.serving.signatures import DEFAULT_SIGNATURE
from tfrl.training.evaluation import Policy


def open_policy(model: str, sample: bool) -> Policy:
    """`model` is a .keras file, a SavedModel or a folder of its versions, or a server's URL."""
    signature = "sample" if sample else DEFAULT_SIGNATURE
    if model.lower().startswith(("http://", "https://")):
        return RemotePolicy(model, signature)
    if Path(model).is_file() or model.endswith(".keras"):
        return load_agent(model).policy(sample)
    return SavedPolicy(model, signature)
