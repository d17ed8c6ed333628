"""An optimizer for each of an agent's networks: from its settings, or from `compile`."""

from collections.abc import Mapping
from typing import Any

import keras

from tfrl.agents.config import AgentConfig
from tfrl.errors import InputError
from tfrl.networks.network import Network
from tfrl.settings import Schedule

_FINAL_SHARE = 0.01


def from_settings(config: AgentConfig, network: str, updates_per_step: float) -> keras.Optimizer:
    """`updates_per_step` turns `decay_steps` into a number of this optimizer's own updates."""
    rate = config.learning_rate_of(network)
    if config.decay_steps and not isinstance(rate, Schedule):
        updates = max(round(config.decay_steps * updates_per_step), 1)
        rate = keras.optimizers.schedules.PolynomialDecay(rate, updates, rate * _FINAL_SHARE)
    shared = {"learning_rate": rate, "global_clipnorm": config.max_gradient_norm}
    if config.optimizer == "rmsprop":
        # Keras adds epsilon under the square root, so this is the usual 1e-5.
        return keras.optimizers.RMSprop(rho=0.99, epsilon=1e-10, **shared)
    return {"adam": keras.optimizers.Adam, "sgd": keras.optimizers.SGD}[config.optimizer](**shared)


def chosen_for(networks: list[str], choice: Any) -> dict[str, keras.Optimizer]:
    """New optimizers from `compile`'s argument: one for all networks, or a dict by name."""
    choices = choice if isinstance(choice, Mapping) else dict.fromkeys(networks, choice)
    if unknown := sorted(choices.keys() - networks):
        raise InputError(f"Expected optimizers for any of {networks}, got one for {unknown}.")
    given = {name: keras.optimizers.get(each) for name, each in choices.items() if each is not None}
    return {name: type(each).from_config(each.get_config()) for name, each in given.items()}


def attach(network: Network, optimizer: keras.Optimizer) -> None:
    network.compile(optimizer, getattr(network, "loss", None))
    # Built now: variables cannot be made inside a compiled loop, and loading needs the slots.
    optimizer.build(network.trainable_variables)
