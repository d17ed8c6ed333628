"""Writing a policy as a SavedModel that needs nothing of tfrl."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl import files
from tfrl.errors import InputError
from tfrl.serving import contract
from tfrl.serving.signatures import DEFAULT_SIGNATURE
from tfrl.serving.versions import versions
from tfrl.version import library_versions

FORMAT_VERSION = 1
DESCRIPTION_FILE = Path("assets.extra", "tfrl.json")


def refuse_existing(path: Path) -> None:
    """An empty folder is no export, and may be filled."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} already exists, and an export never overwrites one.")


def save_signatures(
    agent: contract.Servable, specs: Mapping[str, dict[str, tf.TensorSpec]], path: Path
) -> None:
    signatures = {name: contract.trace(agent, inputs) for name, inputs in specs.items()}
    # Only the variables that acting reads are saved: no critic, target or optimizer.
    module = tf.Module()
    used = {id(v): v for function in signatures.values() for v in function.variables}
    module.weights = list(used.values())
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures, options)


def export_saved_model(
    agent: contract.Servable, path: str | os.PathLike[str], score: Mapping[str, Any] | None
) -> None:
    # Imported here, since its protobufs are slow to load and only exporting needs them.
    from tfrl.serving.warmup import write_warmup_requests

    path = Path(path)
    refuse_existing(path)
    specs = {DEFAULT_SIGNATURE: contract.input_specs(agent, sample=False)}
    if agent.stochastic:
        specs["sample"] = contract.input_specs(agent, sample=True)
    description = {
        "format_version": FORMAT_VERSION,
        "algorithm": type(agent).__name__,
        "spaces": agent.spaces.get_config(),
        "config": agent.config.to_dict(),
        "score": score,
        "versions": library_versions(),
    }
    examples = {name: contract.example_inputs(agent.spaces, each) for name, each in specs.items()}
    with files.staged(path) as draft:
        save_signatures(agent, specs, draft)
        write_warmup_requests(draft, examples)
        files.write_text(draft / DESCRIPTION_FILE, json.dumps(description, indent=2) + "\n")


def export_next_version(agent: Any, base: Path, score: Mapping[str, Any] | None = None) -> Path:
    """Export to `base/N`, after the versions that are there, even if others export there too."""
    while True:
        path = base / str(max(versions(base), default=0) + 1)
        try:
            agent.export(path, score=score)
            return path
        except (InputError, OSError):
            if not path.is_dir():
                raise
