"""Changing an agent's settings after it is made: a change takes effect, or else is refused."""

import numbers
from collections.abc import Collection

import keras

from tfrl.agent import optimizers
from tfrl.agent.algorithm import Algorithm
from tfrl.agent.config import AgentConfig
from tfrl.agent.factory import FixedParts
from tfrl.agent.linked_optimizer import LinkedOptimizer
from tfrl.errors import InputError
from tfrl.settings import Schedule


def adjust(agent: Algorithm, config: AgentConfig, given: Collection[str]) -> bool:
    """Make a built agent follow the `given` settings of `config`. True if its graphs are stale."""
    before = agent.config
    changed = [name for name in given if getattr(config, name) != getattr(before, name)]
    if fixed := [name for name in changed if name not in config.adjustable()]:
        raise InputError(
            f"`{fixed[0]}` cannot change once the agent is built. Make a new agent with it, "
            "whose init_from can go on from this one. The settings that can change are "
            f"{', '.join(config.adjustable())}."
        )
    agent.optimizer.synchronize()
    optimizers.set_rates(agent.networks, before, config, given)
    agent.clock.restart(name for name in changed if callable(getattr(config, name)))

    in_graph = [name for name in changed if not name.endswith("learning_rate")]
    # The weights so far were learned for another objective, and would outweigh a short next `fit`.
    if in_graph and agent.weight_average and not agent.clock.last_step:
        agent.weight_average.restart()

    # A graph holds its schedules, and leaves out a term whose weight is zero. Only tfrl's own
    # algorithms are known to read every other number through `current`. Another may have taken one
    # from `config`, at any time and by any route, and without a new trace it would keep the old.
    values = [getattr(each, name) for name in in_graph for each in (before, config)]
    is_ours = type(agent).__module__.startswith("tfrl.")
    return not all(is_ours and isinstance(value, float) and value for value in values)


def refuse_if_ignored(agent: Algorithm, name: str, value: object) -> None:
    """Raise if `agent.name = value` would look like a change, and make none to training."""
    if isinstance(parts := vars(agent).get(name), FixedParts):
        parts.refuse()
    is_optimizer = isinstance(value, keras.Optimizer) and not isinstance(value, LinkedOptimizer)
    if name == "optimizer" and is_optimizer:
        raise InputError("To change the optimizer, give it to compile.")
    # An algorithm may keep a part of its own under a setting's name, as SAC's temperature is.
    is_plain = isinstance(value, numbers.Number | str | tuple | list | Schedule)
    is_setting = is_plain and name in agent.config_class.options() and hasattr(agent, "config")
    if is_setting and value != getattr(agent.config, name):
        raise InputError(f"To change that setting, call configure({name}={value!r}).")
