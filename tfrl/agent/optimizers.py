"""An optimizer, a loss and metrics for each of an agent's networks."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfrl.agent.config import CRITICS, AgentConfig
from tfrl.errors import InputError
from tfrl.networks.network import Network
from tfrl.settings import Rate, Schedule
from tfrl.training.clock import Clock

SETTINGS = frozenset(
    ("optimizer", "learning_rate", "critic_learning_rate", "decay_steps", "max_gradient_norm")
)
_FINAL_SHARE = 0.01

OptimizerChoice: TypeAlias = keras.Optimizer | str | Mapping[str, keras.Optimizer | str] | None


@keras.saving.register_keras_serializable("tfrl")
class LinearDecay(Schedule):
    """Falls from `rate` to a hundredth of it, over `steps` of the agent's steps.

    It reads the agent's clock, since the number of updates that a step brings is not fixed.
    """

    clock: Clock

    def __init__(self, rate: float, steps: int) -> None:
        self.rate, self.steps = rate, steps

    def __call__(self, _: object) -> tf.Tensor:
        done = tf.minimum(self.clock.steps_since("decay_steps") / self.steps, 1.0)
        return self.rate * (1 - done * (1 - _FINAL_SHARE))

    def get_config(self) -> dict[str, Any]:
        return {"rate": self.rate, "steps": self.steps}


def from_settings(config: AgentConfig, network: str) -> keras.Optimizer:
    rate = config.learning_rate_of(network)
    if config.decay_steps and not isinstance(rate, Schedule):
        rate = LinearDecay(rate, config.decay_steps)
    shared = {"learning_rate": rate, "global_clipnorm": config.max_gradient_norm}
    if config.optimizer == "rmsprop":
        # Keras adds epsilon under the square root, so this is the usual 1e-5.
        return keras.optimizers.RMSprop(rho=0.99, epsilon=1e-10, **shared)
    return {"adam": keras.optimizers.Adam, "sgd": keras.optimizers.SGD}[config.optimizer](**shared)


@dataclasses.dataclass
class Choices:
    """What `compile` has been given. Optimizers wait here only until the agent is built."""

    optimizer: OptimizerChoice = None
    loss: dict[str, Any] = dataclasses.field(default_factory=dict)
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    jit_compile: bool | str = "auto"
    run_eagerly: bool = False

    def apply(self, networks: Mapping[str, Network], clock: Clock) -> None:
        optimizers = self.optimizer
        if not isinstance(optimizers, Mapping):
            optimizers = {} if optimizers is None else dict.fromkeys(networks, optimizers)
        for what, named in (
            ("optimizer", optimizers),
            ("loss", self.loss),
            ("metrics", self.metrics),
        ):
            if unknown := sorted(named.keys() - networks.keys()):
                raise InputError(f"`{what}` may name any of {list(networks)}, not {unknown}.")
        for name, network in networks.items():
            network.compiled_by_user = name in self.loss or name in self.metrics
            optimizer = network.optimizer
            if optimizers.get(name) is not None:
                chosen = keras.optimizers.get(optimizers[name])
                optimizer = type(chosen).from_config(chosen.get_config())
            if optimizer is not network.optimizer or network.compiled_by_user:
                attach(network, optimizer, clock, self.loss.get(name), self.metrics.get(name))
        self.optimizer = None


def attach(
    network: Network,
    optimizer: keras.Optimizer,
    clock: Clock,
    loss: Any = None,
    metrics: Any = None,
) -> None:
    if isinstance(schedule := _schedule_of(unwrapped(optimizer)), LinearDecay):
        schedule.clock = clock
    if metrics is not None and not isinstance(metrics, list | tuple):
        metrics = [metrics]
    # Weighted, so that padding is left out of them.
    network.compile(optimizer, loss or getattr(network, "loss", None), weighted_metrics=metrics)
    if not network.optimizer.built:
        # Variables cannot be made inside a compiled loop, and loading needs the slots.
        network.optimizer.build(network.trainable_variables)


def set_rates(
    networks: Mapping[str, Network], before: AgentConfig, now: AgentConfig, given: Collection[str]
) -> None:
    """Give the networks their rates in `now`, or else refuse and change none.

    A rate that is `given` counts even if `before` has it too, since a callback may have moved it.
    """
    changes = []
    for name, network in networks.items():
        optimizer, rate = unwrapped(network.optimizer), now.learning_rate_of(name)
        is_new = rate != before.learning_rate_of(name)
        if not has_plain_rate(optimizer) or callable(rate):
            if is_new:
                raise InputError(
                    "Once the agent is built, a `learning_rate` cannot change to or from a "
                    "schedule or `decay_steps`. Give compile an optimizer with the new rate."
                )
        elif is_new or now.rate_setting_of(name) in given:
            changes.append((optimizer, rate))
    for optimizer, rate in changes:
        optimizer.learning_rate = rate


def settings_in_force(networks: Mapping[str, Network], config: AgentConfig) -> dict[str, Any]:
    """`config.to_dict()`, but with the optimizers as `compile` or a callback has left them."""
    optimizers = {name: unwrapped(network.optimizer) for name, network in networks.items()}
    rates = {k: _rate_of(each, config.learning_rate_of(k)) for k, each in optimizers.items()}
    kinds = {name: type(each).__name__.lower() for name, each in optimizers.items()}
    settings, first = config.to_dict(), next(iter(optimizers))
    policy = next((name for name in rates if name not in CRITICS), first)
    settings[config.rate_setting_of(policy)] = rates[policy]
    critic = next((name for name in rates if name in CRITICS), None)
    if critic and rates[critic] != settings[config.rate_setting_of(critic)]:
        settings["critic_learning_rate"] = rates[critic]
    if not isinstance(config.learning_rate_of(first), Schedule):
        decay = _schedule_of(optimizers[first])
        settings["decay_steps"] = decay.steps if isinstance(decay, LinearDecay) else None
    settings["optimizer"] = kinds[first] if len(set(kinds.values())) == 1 else kinds
    return settings | {"max_gradient_norm": optimizers[first].global_clipnorm}


def _rate_of(optimizer: keras.Optimizer, stated: Rate) -> float | dict[str, Any]:
    """As JSON holds it. A schedule that cannot be stored gives its present value."""
    if isinstance(schedule := _schedule_of(optimizer), LinearDecay):
        return schedule.rate
    if schedule is not None:
        with contextlib.suppress(NotImplementedError):
            return keras.saving.serialize_keras_object(schedule)
    rate = np.float32(float(optimizer.learning_rate))
    return stated if isinstance(stated, float) and np.float32(stated) == rate else float(str(rate))


def _schedule_of(optimizer: keras.Optimizer) -> Schedule | None:
    return next((each for each in vars(optimizer).values() if isinstance(each, Schedule)), None)


def unwrapped(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimizer itself, inside any wrapper that scales its loss."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def has_plain_rate(optimizer: keras.Optimizer) -> bool:
    """Whether the rate is a variable that can be set, and not a schedule."""
    return isinstance(optimizer.learning_rate, keras.Variable)
