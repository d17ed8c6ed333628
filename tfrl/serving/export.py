"""Writing a policy as a SavedModel that needs nothing of tfrl."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.errors import InputError
from tfrl.runtime import files, json_text, private_apis
from tfrl.serving import contract
from tfrl.serving.records import TWINS, Records, parameter_name
from tfrl.serving.saved_policy import GRAPH_FILE
from tfrl.serving.signatures import DEFAULT_SIGNATURE
from tfrl.serving.versions import version_folders
from tfrl.spaces.records import layout_of
from tfrl.version import library_versions

FORMAT_VERSION = 1
DESCRIPTION_FILE = Path("assets.extra", "tfrl.json")


def refuse_existing(path: Path, *, unless_empty: bool = False) -> None:
    if path.exists() and not (unless_empty and path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} already exists, and an export never overwrites one.")


def save_signatures(
    signatures: Mapping[str, contract.ConcreteFunction], path: Path, tables: Iterable[Any] = ()
) -> None:
    # Only the variables that acting reads are saved: no critic, target or optimizer.
    module = tf.Module()
    used = {id(v): v for function in signatures.values() for v in function.variables}
    module.weights = list(used.values())
    if tables := list(tables):
        module.tables = tables
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures, options)


def export_saved_model(
    agent: contract.Servable, path: str | os.PathLike[str], score: Mapping[str, Any] | None
) -> None:
    # Imported here, since its protobufs are slow to load and only exporting needs them.
    from tfrl.serving.warmup import write_warmup_requests

    path = Path(path)
    refuse_existing(path, unless_empty=True)
    layout = layout_of(agent.spaces)
    records = Records(agent.spaces, layout) if layout else None
    signatures = contract.signatures(agent, records)
    description = {
        "format_version": FORMAT_VERSION,
        "algorithm": type(agent).__name__,
        "spaces": agent.spaces.acting.get_config(),
        "config": agent.settings_in_force(),
        "environment": agent.task.to_dict(),
        "score": score,
        "versions": library_versions(),
    }
    examples = {
        name: contract.example_inputs(
            agent.spaces, contract.input_specs(agent, sample=name != DEFAULT_SIGNATURE)
        )
        for name in signatures
        if name in TWINS
    }
    if records:
        examples |= {TWINS[name]: records.example(row) for name, row in examples.items()}
    with files.staged(path) as draft:
        save_signatures(signatures, draft, records.tables.values() if records else ())
        _name_inputs(draft, examples)
        write_warmup_requests(draft, examples)
        _write_description(draft, description)


def export_next_version(
    agent: Any, base: Path, score: Mapping[str, Any] | None = None, export_id: str = ""
) -> Path:
    """Export to `base/N`, after the versions that are there, even if others export there too.

    With an `export_id`, which the description records, `find_export` can find it after a crash.
    """
    with files.writing(base), files.scratch_in(base, export_id) as scratch:
        agent.export(draft := scratch / "export", score=score)
        if export_id:
            _write_description(draft, read_description(draft) | {"export_id": export_id})
        while True:
            path = base / str(max(version_folders(base), default=0) + 1)
            try:
                return draft.rename(path)
            except OSError:
                if not path.is_dir():
                    raise


def find_export(base: Path, export_id: str) -> Path | None:
    for folder in reversed(version_folders(base).values()):
        # Other programs may keep their versions here too.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            if read_description(folder).get("export_id") == export_id:
                return folder
    return None


def _name_inputs(folder: Path, names: Mapping[str, Iterable[str]]) -> None:
    """Servers take a column by its own name, though Python cannot have a space in a parameter's."""
    keys = {each: {parameter_name(name): name for name in names[each]} for each in names}
    if any(safe != name for each in keys.values() for safe, name in each.items()):
        graph = folder / GRAPH_FILE
        graph.write_bytes(private_apis.with_input_keys(graph.read_bytes(), keys))


def read_description(folder: Path) -> dict[str, Any]:
    return json_text.parse((folder / DESCRIPTION_FILE).read_bytes())


def _write_description(folder: Path, description: Mapping[str, Any]) -> None:
    files.write_text(folder / DESCRIPTION_FILE, json.dumps(description, indent=2) + "\n")
