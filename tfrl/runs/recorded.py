"""The task that a model's file records, and the flags that it fills in for a command."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tfrl.agent import keras_files
from tfrl.agent.loading import import_algorithm
from tfrl.envs import trust
from tfrl.envs.config import EnvConfig
from tfrl.envs.info import as_log_info
from tfrl.envs.making import open_for_scoring
from tfrl.envs.task import Task
from tfrl.envs.wrappers import name_of
from tfrl.errors import InputError, argument
from tfrl.migrations.agent_files import current_task
from tfrl.runs.settings import EnvSettings
from tfrl.runtime import json_text
from tfrl.serving.export import DESCRIPTION_FILE
from tfrl.serving.versions import version_folders
from tfrl.spaces.spaces import Spaces

_Settings = TypeVar("_Settings", bound=EnvSettings)
_REMEDY = "Name it again with `env`, `env_kwargs` or `wrappers`, or give `trust=True`."


def recorded_task(model: str, trusted: bool) -> Task:
    """Of a .keras file or an export. A server, or another program's SavedModel, tells nothing."""
    path = Path(model)
    if path.is_file():
        import_algorithm(path, trusted)
        stored = keras_files.read_config(path)
        with json_text.blaming(path):
            environment, spaces = (
                stored["config"].get("environment", {}),
                stored.get("build_config"),
            )
    else:
        path = [path, *version_folders(path).values()][-1] / DESCRIPTION_FILE
        if not path.is_file():
            return Task()
        with json_text.blaming(path):
            stored = json_text.parse(path.read_bytes())
            environment, spaces = stored.get("environment", {}), stored["spaces"]
    with json_text.blaming(path):
        known = Spaces.from_config(spaces) if spaces and "observation" in spaces else None
        task = Task.from_dict(current_task(environment), known)
    return dataclasses.replace(task, trusted=trusted)


def recorded_flags(task: Task, given: Mapping[str, Any], training: bool = False) -> dict[str, Any]:
    """The flags that `task` adds to those `given`. Its arguments lie under any that are given."""
    env, own_arguments = task.env, given.get("env_kwargs") or {}
    wrapped = ("wrappers", "training_wrappers") if training else ("wrappers",)
    is_own = given.get("env") is None or task.is_named_by(given["env"])
    # Wrappers make the policy's input anywhere, but the rest belongs to one environment.
    kept = [name for name in wrapped if name not in given and (is_own or name == "wrappers")]
    arguments = {k: v for k, v in env.kwargs.items() if is_own and k not in own_arguments}
    if not task.trusted:
        wrappers = [each for name in kept for each in getattr(env, name)]
        taken = dataclasses.replace(env, kwargs=arguments, wrappers=wrappers, training_wrappers=())
        trust.require_trusted(taken, given.get("env") is not None, _REMEDY)
    if is_own and (missing := [name for name in task.withheld if name not in own_arguments]):
        raise InputError(
            f"The model was trained with the arguments {', '.join(missing)}, which its file "
            "leaves out. Give them again in `env_kwargs`."
        )
    flags = {name: ",".join(map(name_of, getattr(env, name))) for name in kept}
    flags["frame_stack"] = env.frame_stack > 1 and env.frame_stack
    if is_own:
        flags |= {
            "env": task.to_dict()["env"],
            "max_episode_steps": env.max_episode_steps,
            "vectorization": env.vectorization == "envpool" and "envpool",
            "log_info": ",".join(as_log_info(task.info_metrics)),
        }
    flags = {name: value for name, value in flags.items() if value and name not in given}
    return flags | ({"env_kwargs": arguments | own_arguments} if arguments else {})


def describe(flags: Mapping[str, Any], env: EnvConfig) -> str:
    """A line on the recorded `flags` that make `env`. It shows no private argument."""
    shown = dict(flags)
    if "env_kwargs" in shown:
        hidden = dict.fromkeys(trust.private_arguments(env), "***")
        shown["env_kwargs"] = json.dumps(shown["env_kwargs"] | hidden)
    for name in shown.keys() & {"wrappers", "training_wrappers"}:
        shown[name] = ",".join(map(trust.shareable_name, getattr(env, name)))
    return f"As the model was trained: {' '.join(argument(*pair) for pair in shown.items())}"


def as_trained(
    settings: _Settings, given: Mapping[str, Any], task: Task, say: Callable[[str], None]
) -> _Settings:
    """`settings` with what `task` records, once their environment is known to fit the policy."""
    flags = recorded_flags(task, given)
    settings = dataclasses.replace(settings, **flags)
    env = settings.env_config()
    if flags:
        say(describe(flags, env))
    with contextlib.closing(open_for_scoring(env, 1)) as bridge:
        task.require_fit(bridge, settings.wrappers is not None)
    return settings
