"""The callbacks that `fit` adds to the user's own."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from tfrl.training.evaluation import VALIDATION_SEED


class Validation(keras.callbacks.Callback):
    """Logs val_return, val_return_std and val_length, from the same episodes each time."""

    def __init__(self, env: Any, episodes: int, frequency: int, after: Callable[[], None]) -> None:
        super().__init__()
        self._env, self._episodes, self._frequency, self._after = env, episodes, frequency, after

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (epoch + 1) % self._frequency:
            return
        scores = self.model.evaluate(
            self._env, episodes=self._episodes, seed=VALIDATION_SEED, return_dict=True
        )
        logs.update({f"val_{name}": value for name, value in scores.items()})
        self._after()


class LinkedRates(keras.callbacks.Callback):
    """Scales the other networks' learning rates along with the first's.

    Callbacks such as LearningRateScheduler know only `model.optimizer`, which is the first's.
    """

    def __init__(self, optimizers: Sequence[keras.Optimizer]) -> None:
        super().__init__()
        self._first, *others = optimizers
        self._others = list(filter(_has_plain_rate, others))
        rate = float(self._first.learning_rate)
        linked = _has_plain_rate(self._first) and rate > 0
        self._shares = [float(other.learning_rate) / rate for other in self._others if linked]
        self._rate = rate

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._shares and (rate := float(self._first.learning_rate)) != self._rate:
            self._rate = rate
            for optimizer, share in zip(self._others, self._shares, strict=True):
                optimizer.learning_rate = rate * share

    def on_train_end(self, logs: Any = None) -> None:
        self.on_train_batch_begin(0)


def _has_plain_rate(optimizer: keras.Optimizer) -> bool:
    """Whether the rate is a variable that can be set, and not a schedule."""
    return isinstance(optimizer.learning_rate, keras.Variable)
