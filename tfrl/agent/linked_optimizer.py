"""The one optimizer that Keras expects of a model, standing for those of all its networks."""

from collections.abc import Sequence
from typing import Any

import keras

from tfrl.agent.optimizers import has_plain_rate, unwrapped
from tfrl.networks.network import Network
from tfrl.runtime import private_apis
from tfrl.settings import Rate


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
        return super().learning_rate if has_plain_rate(first) else first.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        if callable(rate) or not has_plain_rate(self._optimizers()[0]):
            for optimizer in self._optimizers():
                optimizer.learning_rate = rate
        else:
            self.synchronize()
            super().learning_rate.assign(rate)
            self.synchronize()

    def synchronize(self) -> None:
        """Pass on a rate that was assigned here, or else take up the first network's."""
        if not has_plain_rate(first := self._optimizers()[0]):
            return
        plain = list(filter(has_plain_rate, self._optimizers()))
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
        # Keras saves what it finds under these names, and that optimizer is a network's to save.
        return [name for name in super().__dir__() if name != "inner_optimizer"]

    def _optimizers(self) -> list[keras.Optimizer]:
        return [unwrapped(network.optimizer) for network in self._networks()]

    def _averages(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """Each weight once, beside its average. An optimizer that never stepped has none."""
        found: dict[int, tuple[keras.Variable, keras.Variable]] = {}
        for network, optimizer in zip(self._networks(), self._optimizers(), strict=True):
            if optimizer.use_ema and int(optimizer.iterations):
                for weight, average in private_apis.moving_averages(optimizer):
                    if id(weight) not in network.borrowed:
                        found.setdefault(id(weight), (weight, average))
        return list(found.values())
