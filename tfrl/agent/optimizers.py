"""An optimizer, a loss and metrics for each of an agent's networks, and one face for them all."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfrl.agent.config import AgentConfig
from tfrl.errors import InputError
from tfrl.networks.network import Network
from tfrl.runtime import private_apis
from tfrl.settings import Rate, Schedule
from tfrl.training.clock import Clock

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
    for schedule in vars(_unwrapped(optimizer)).values():
        if isinstance(schedule, LinearDecay):
            schedule.clock = clock
    if metrics is not None and not isinstance(metrics, list | tuple):
        metrics = [metrics]
    # Weighted, so that padding is left out of them.
    network.compile(optimizer, loss or getattr(network, "loss", None), weighted_metrics=metrics)
    if not network.optimizer.built:
        # Variables cannot be made inside a compiled loop, and loading needs the slots.
        network.optimizer.build(network.trainable_variables)


class LinkedOptimizer(keras.optimizers.Optimizer):
    """An agent's `optimizer`, which is all that Keras and its callbacks know of.

    It reads as the first network's. Setting its learning rate scales every network's.
    """

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(learning_rate=0.0, name="optimizer")
        # A closure, so that Keras does not save the networks from here.
        self._networks = lambda: networks
        self._shares: Sequence[float] = ()
        self._rate_seen = 0.0
        self.built = True
        self.synchronize()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._optimizers()[0], name)

    @property
    def iterations(self) -> keras.Variable:
        return self._optimizers()[0].iterations

    @property
    def variables(self) -> list[keras.Variable]:
        return self._optimizers()[0].variables

    @property
    def learning_rate(self) -> Any:
        self.synchronize()
        first = self._optimizers()[0]
        return super().learning_rate if _has_plain_rate(first) else first.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        if callable(rate) or not _has_plain_rate(self._optimizers()[0]):
            for optimizer in self._optimizers():
                optimizer.learning_rate = rate
        else:
            self.synchronize()
            super().learning_rate.assign(rate)
            self.synchronize()

    def synchronize(self) -> None:
        """Pass on a rate that was assigned here, or else take up the first network's."""
        if not _has_plain_rate(first := self._optimizers()[0]):
            return
        plain = list(filter(_has_plain_rate, self._optimizers()))
        if present := float(first.learning_rate):
            self._shares = [float(each.learning_rate) / present for each in plain]
        if (wanted := float(super().learning_rate)) != self._rate_seen:
            for optimizer, share in zip(plain, self._shares or [1.0] * len(plain), strict=True):
                optimizer.learning_rate = wanted * share
        elif wanted != present:
            super().learning_rate.assign(wanted := present)
        self._rate_seen = wanted

    @property
    def inner_optimizer(self) -> object:
        """Where SwapEMAWeights looks for averages."""
        if not any(each.use_ema for each in self._optimizers()):
            return self._optimizers()[0]
        return private_apis.optimizer_for_swapping(self._averages())

    def finalize_variable_values(self, var_list: object) -> None:
        for weight, average in self._averages():
            weight.assign(average)

    def get_config(self) -> dict[str, Any]:
        return self._optimizers()[0].get_config()

    def save_own_variables(self, store: object) -> None:
        """Each network saves its own optimizer."""

    def load_own_variables(self, store: object) -> None:
        """Each network loads its own optimizer."""

    def __dir__(self) -> list[str]:
        # Keras saves whatever it finds under these names, and a network already has.
        return [name for name in super().__dir__() if name != "inner_optimizer"]

    def _optimizers(self) -> list[keras.Optimizer]:
        return [_unwrapped(network.optimizer) for network in self._networks()]

    def _averages(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """Each weight once, beside its average. An optimizer that never stepped has none."""
        found: dict[int, tuple[keras.Variable, keras.Variable]] = {}
        for network, optimizer in zip(self._networks(), self._optimizers(), strict=True):
            if optimizer.use_ema and int(optimizer.iterations):
                for weight, average in private_apis.moving_averages(optimizer):
                    if id(weight) not in network.borrowed:
                        found.setdefault(id(weight), (weight, average))
        return list(found.values())


def set_rates(networks: Mapping[str, Network], rates: Mapping[str, Rate]) -> None:
    """Give these networks new learning rates, or else refuse and change none."""
    optimizers = {name: _unwrapped(networks[name].optimizer) for name in rates}
    if not all(_has_plain_rate(optimizers[n]) and not callable(rates[n]) for n in rates):
        raise InputError(
            "Once the agent is built, a `learning_rate` cannot change to or from a schedule or "
            "`decay_steps`. Give compile an optimizer with the new rate."
        )
    for name, rate in rates.items():
        optimizers[name].learning_rate = rate


def _unwrapped(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimizer itself, inside any wrapper that scales its loss."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def _has_plain_rate(optimizer: keras.Optimizer) -> bool:
    """Whether the rate is a variable that can be set, and not a schedule."""
    return isinstance(optimizer.learning_rate, keras.Variable)
