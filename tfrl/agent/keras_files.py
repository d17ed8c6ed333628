"""An agent in a .keras file: the config that the file holds, and reading it back."""

import re
from typing import Any, TypeVar

import keras

from tfrl.agent.algorithm import Algorithm
from tfrl.envs.task import Task
from tfrl.errors import InputError
from tfrl.migrations import agent_files
from tfrl.migrations.settings import with_former_values
from tfrl.networks import backend

FORMAT_VERSION = 3

_Agent = TypeVar("_Agent", bound=Algorithm)


def config_of(agent: Algorithm) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "name": agent.name,
        "dtype_policy": agent.layers_policy,
        "settings": agent.config.to_dict(),
        "bodies": keras.saving.serialize_keras_object(dict(agent.bodies)),
        "torsos": keras.saving.serialize_keras_object(dict(agent.torsos)),
        "environment": agent.task.to_dict(),
        "schedule_starts": agent.clock.starts,
    }


def from_config(kind: type[_Agent], config: dict[str, Any]) -> _Agent:
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(f"The agent has format {config['format_version']}: update tfrl.")
    stored = with_former_values(config["settings"], kind.config_class)
    settings = keras.saving.deserialize_keras_object(stored)
    with backend.dtype_policy(config.get("dtype_policy", "float32")):
        parts = {key: _load_parts(config[key]) for key in ("bodies", "torsos") if config.get(key)}
        agent = kind(name=config["name"], **parts, **settings)
    agent.clock.starts = dict(config.get("schedule_starts", {}))
    agent.task = Task.from_dict(agent_files.current_task(config.get("environment", {})))
    return agent


def _load_parts(config: dict[str, Any]) -> dict[str, keras.Model]:
    try:
        return keras.saving.deserialize_keras_object(config)
    except TypeError as error:
        # Keras wraps the first fault once for each model around the layer.
        while isinstance(error.__context__, TypeError):
            error = error.__context__
        cause = re.split(r"Full object config|config=", str(error))[0]
        raise InputError(
            f"A body or torso cannot be loaded. {' '.join(cause.split())} Import the module "
            "that defines it before loading, or give it to load_model in custom_objects."
        ) from error
