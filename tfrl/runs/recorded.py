"""The task that a model's file records, and the flags that it fills in for a command."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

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
from tfrl.runs.trust import require_trusted
from tfrl.runtime import json_text, keras_archives
from tfrl.serving.export import DESCRIPTION_FILE
from tfrl.serving.versions import version_folders
from tfrl.spaces.spaces import Spaces

_Settings = TypeVar("_Settings", bound=EnvSettings)


def recorded_task(model: str, trusted: bool) -> Task:
    """Of a .keras file or an export. A server, or another program's SavedModel, tells nothing."""
    path = Path(model)
    if path.is_file():
        import_algorithm(path, trusted)
        stored = keras_archives.read_config(path)
        description: Any = stored.get("config")
        spaces = stored.get("build_config")
    else:
        path = [path, *version_folders(path).values()][-1] / DESCRIPTION_FILE
        if not path.is_file():
            return Task()
        with json_text.blaming(path):
            description = json_text.parse(path.read_bytes())
            spaces = description["spaces"]
    with json_text.blaming(path):
        known = Spaces.from_config(spaces) if spaces and "observation" in spaces else None
        task = Task.from_dict(current_task(description.get("environment", {})), known)
    return dataclasses.replace(task, trusted=trusted)


def recorded_flags(task: Task, given: Mapping[str, Any], training: bool = False) -> dict[str, Any]:
    """The flags that `task` adds to those `given`. A given argument overrides the recorded one."""
    env, own_arguments = task.env, given.get("env_kwargs") or {}
    is_same_env = given.get("env") is None or task.is_named_by(given["env"])
    # These make the policy's input anywhere. The rest belongs to one environment.
    flags: dict[str, Any] = {
        "wrappers": ",".join(map(name_of, env.wrappers)),
        "frame_stack": env.frame_stack > 1 and env.frame_stack,
        "max_items": task.spaces and task.spaces.max_items,
    }
    if is_same_env:
        flags |= {
            "env": env.env,
            "env_kwargs": {k: v for k, v in env.kwargs.items() if k not in own_arguments},
            "training_wrappers": training and ",".join(map(name_of, env.training_wrappers)),
            "opponent": env.opponent,
            "max_episode_steps": env.max_episode_steps,
            "vectorization": env.vectorization == "envpool" and "envpool",
            "log_info": ",".join(as_log_info(task.info_metrics)),
        }
    replaced = given.keys() - {"env_kwargs"}
    if not task.trusted:
        require_trusted("The model's file", flags, replaced)
    if is_same_env and (missing := [name for name in task.withheld if name not in own_arguments]):
        raise InputError(
            f"The model was trained with the arguments {', '.join(missing)}, which its file "
            "leaves out. Give them again in `env_kwargs`."
        )
    if flags.get("env_kwargs"):
        flags["env_kwargs"] |= own_arguments
    return {name: value for name, value in flags.items() if value and name not in replaced}


def as_trained(
    settings: _Settings, given: Mapping[str, Any], task: Task, say: Callable[[str], None]
) -> _Settings:
    """`settings` with what `task` records, once their environment is known to fit the policy."""
    flags = recorded_flags(task, given)
    settings = dataclasses.replace(settings, **flags)
    env = settings.env_config()
    if flags:
        say(_describe(flags, env))
    with contextlib.closing(open_for_scoring(env, 1)) as bridge:
        task.require_fit(bridge, settings.wrappers is not None)
    return settings


def _describe(flags: Mapping[str, Any], env: EnvConfig) -> str:
    """A line on the recorded `flags` that make `env`. It shows no private argument."""
    shown = dict(flags)
    if "env_kwargs" in shown:
        hidden = dict.fromkeys(trust.private_arguments(env), "***")
        shown["env_kwargs"] = json.dumps(shown["env_kwargs"] | hidden)
    if "wrappers" in shown:
        shown["wrappers"] = ",".join(map(trust.shareable_name, env.wrappers))
    return f"As the model was trained: {' '.join(argument(*pair) for pair in shown.items())}"
