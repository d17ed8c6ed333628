"""Saved agents, for commands: loading one, and going on from one with other settings."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import keras

from tfrl.agent import optimizers, transfer
from tfrl.agent.agent import Agent
from tfrl.agent.registry import agent_class
from tfrl.errors import InputError
from tfrl.runtime import keras_archives


def load_agent(path: str | os.PathLike[str], trust: bool = False) -> Agent:
    """Load a .keras agent, as `keras.saving.load_model` does, but with plainer errors.

    Args:
        trust: Lets the file name code to import and run: its algorithm's module now, and its own
            environment and wrappers when `fit` or `evaluate` is given their id.
    """
    import_algorithm(path, trust)
    agent = keras_archives.read_agent(path)
    agent.require_built()
    agent.task = dataclasses.replace(agent.task, trusted=trust)
    return agent


def import_algorithm(path: str | os.PathLike[str], trust: bool) -> None:
    """Make sure that Keras knows the class of an agent whose algorithm is not tfrl's own."""
    stored = keras_archives.read_config(path)
    is_agent = isinstance(stored.get("config"), dict) and "format_version" in stored["config"]
    if not is_agent or keras.saving.get_registered_object(str(stored.get("registered_name"))):
        return
    algo = f"{stored.get('module')}:{stored.get('class_name')}"
    if not trust:
        raise InputError(
            f"{path} names the algorithm {algo!r}, and a file alone may not choose what code "
            "runs. If you trust it, give `trust=True`."
        )
    agent_class(algo)


def with_settings(agent: Agent, settings: Mapping[str, Any]) -> Agent:
    """`agent` if it has these settings, or else a new one with its weights and optimizer state."""
    present = agent.config.to_dict()
    if not (differing := {name for name in settings if settings[name] != present[name]}):
        return agent
    changed = type(agent).from_config(agent.get_config() | {"settings": dict(settings)})
    changed.build(agent.spaces)
    changed.task = agent.task
    compiled = agent.get_compile_config()
    if differing & optimizers.SETTINGS:
        compiled["optimizer"] = None
    changed.compile_from_config(compiled)
    first_seed = changed.seeds.get_weights()
    fresh, learned = transfer.carried_weights(changed, agent)
    if [w.shape for w in fresh] != [w.shape for w in learned]:
        shaping = differing & transfer.inherited_settings(type(agent), agent).keys() or differing
        stored = ", ".join(f"`{name}={present[name]!r}`" for name in sorted(shaping))
        raise InputError(
            f"These settings change the shape of the saved agent's networks. Keep its {stored}."
        )
    for weight, value in zip(fresh, learned, strict=True):
        weight.assign(value)
    changed.clock.continue_from(agent.clock)
    changed.clock.restart(differing)
    changed.trainer.seen = agent.trainer.seen
    if changed.config.seed != agent.config.seed:
        changed.seeds.set_weights(first_seed)
    for new, old in zip(changed.networks.values(), agent.networks.values(), strict=True):
        if type(new.optimizer) is type(old.optimizer):
            for mine, theirs in zip(_slots(new.optimizer), _slots(old.optimizer), strict=True):
                mine.assign(theirs)
    return changed


def _slots(optimizer: keras.Optimizer) -> list[keras.Variable]:
    return [variable for variable in optimizer.variables if variable.name != "learning_rate"]
