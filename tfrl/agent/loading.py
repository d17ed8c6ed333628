"""Saved agents, for commands: loading one, and going on from one with other settings."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from tfrl.agent.agent import Agent
from tfrl.agent.registry import agent_class
from tfrl.errors import InputError

_OF_AN_OPTIMIZER = {
    *("optimizer", "learning_rate", "critic_learning_rate", "decay_steps", "max_gradient_norm")
}


def load_agent(path: str | os.PathLike[str]) -> Agent:
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file. Expected a .keras agent.")
    _import_algorithm_beside(Path(path))
    try:
        agent = keras.saving.load_model(Path(path).absolute())
    # A damaged file raises almost any type, depending on which part is read first.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(" Full object config")[0][:400]
        raise InputError(f"Cannot load {path} as a .keras agent: {cause}") from error
    if not isinstance(agent, Agent):
        raise InputError(f"{path} holds a {type(agent).__name__}, which is no tfrl agent.")
    agent.require_built()
    return agent


def _import_algorithm_beside(path: Path) -> None:
    """An agent in a run folder may be of a class outside tfrl, which the run's config names."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        agent_class(json.loads(path.with_name("config.json").read_bytes())["algo"])


def with_settings(agent: Agent, settings: Mapping[str, Any]) -> Agent:
    """`agent` if it has these settings, or else a new one with its weights and optimizer state."""
    present = agent.config.to_dict()
    if not (differing := {name for name in settings if settings[name] != present[name]}):
        return agent
    changed = type(agent).from_config(agent.get_config() | {"settings": dict(settings)})
    changed.build(agent.spaces)
    compiled = agent.get_compile_config()
    if differing & _OF_AN_OPTIMIZER:
        compiled["optimizer"] = None
    changed.compile_from_config(compiled)
    first_seed = changed.seeds.get_weights()
    if [w.shape for w in changed.weights] != [w.shape for w in agent.weights]:
        raise InputError("These settings change the shape of the saved agent's networks.")
    changed.set_weights(agent.get_weights())
    changed.clock.continue_from(agent.clock)
    changed.clock.restart(differing)
    if changed.config.seed != agent.config.seed:
        changed.seeds.set_weights(first_seed)
    for new, old in zip(changed.networks.values(), agent.networks.values(), strict=True):
        if type(new.optimizer) is type(old.optimizer):
            for mine, theirs in zip(_slots(new.optimizer), _slots(old.optimizer), strict=True):
                mine.assign(theirs)
    return changed


def _slots(optimizer: keras.Optimizer) -> list[keras.Variable]:
    return [variable for variable in optimizer.variables if variable.name != "learning_rate"]
