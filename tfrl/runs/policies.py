"""A policy from a file, a folder or a URL, and the environment that it records."""

import dataclasses
import json
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from tfrl.agent.loading import load_agent
from tfrl.errors import argument
from tfrl.runs.settings import EnvSettings
from tfrl.serving.export import DESCRIPTION_FILE
from tfrl.serving.remote_policy import RemotePolicy
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.serving.signatures import DEFAULT_SIGNATURE
from tfrl.serving.versions import version_folders
from tfrl.training.evaluation import Policy

_Settings = TypeVar("_Settings", bound=EnvSettings)


def open_policy(model: str, sample: bool) -> Policy:
    """`model` is a .keras file, a SavedModel or a folder of its versions, or a server's URL."""
    signature = "sample" if sample else DEFAULT_SIGNATURE
    if model.lower().startswith(("http://", "https://")):
        return RemotePolicy(model, signature)
    if Path(model).is_file() or model.endswith(".keras"):
        return load_agent(model).policy(sample)
    return SavedPolicy(model, signature)


def with_recorded_env(
    settings: _Settings, given: Collection[str], model: str, say: Callable[[str], None]
) -> _Settings:
    """`settings`, with what `model` records of its environment for those that were not `given`."""
    recorded = _recorded_env(Path(model))
    usual = {"env_kwargs": {}, "vectorization": "sync", "frame_stack": 1}
    for name in ("wrappers", "log_info"):
        recorded[name] = ",".join(recorded.get(name, ())) or None
    if settings.env not in (None, recorded.get("env")):
        # Wrappers make the policy's input anywhere, but arguments belong to one environment.
        recorded = {name: recorded.get(name) for name in ("wrappers", "frame_stack")}
    taken = {
        name: value
        for name, value in recorded.items()
        if name in EnvSettings.options()
        and name not in given
        and value not in (None, usual.get(name))
    }
    if taken:
        texts = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in taken.items()}
        say(f"As the model was trained: {' '.join(argument(*pair) for pair in texts.items())}")
    return dataclasses.replace(settings, **taken)


def _recorded_env(model: Path) -> dict[str, Any]:
    """Empty for a server, for a file from before the record, and for one that will not load."""
    try:
        if model.is_file():
            with zipfile.ZipFile(model) as archive:
                return dict(json.loads(archive.read("config.json"))["config"]["environment"])
        newest = [model, *version_folders(model).values()][-1]
        return dict(json.loads((newest / DESCRIPTION_FILE).read_bytes())["environment"])
    except (LookupError, OSError, TypeError, ValueError, zipfile.BadZipFile):
        return {}
