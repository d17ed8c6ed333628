"""How long an agent has learned, and the value that each of its schedules has reached."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.settings import Adjustable, Config, Option, Schedule

_STEPS_CHECKED = 33
_ROUNDING = 1e-6


def _counter(start: int) -> tf.Variable:
    return tf.Variable(start, dtype=tf.int64, trainable=False)


class Clock:
    """The loop moves it, and it is saved with the agent.

    Attributes:
        steps: Environment steps taken, or updates on a dataset, over all `fit` calls.
        updates: Calls of `train_step` that have finished.
        held_until: A policy from `init_from` stays as it is until this step. Otherwise it is -1.
        starts: The step at which a setting was given, if that was after the agent's first.
        last_step: Where the running `fit` call ends. Outside one it is 0.
    """

    def __init__(self) -> None:
        self.steps, self.updates, self.held_until = _counter(0), _counter(0), _counter(-1)
        self.starts: dict[str, int] = {}
        self.last_step = 0
        self._settings: dict[str, Adjustable] = {}
        self._options: dict[str, Option] = {}
        self._numbers: dict[str, tf.Variable] = {}

    @property
    def state(self) -> dict[str, tf.Variable]:
        return {"steps": self.steps, "updates": self.updates, "held_until": self.held_until}

    def is_held(self) -> tf.Tensor:
        return self.steps < self.held_until

    def is_untrained(self) -> tf.Tensor:
        """Whether the policy still has its first, random weights."""
        return tf.equal(self.updates, 0) & (self.held_until < 0)

    def take_settings(self, config: Config) -> None:
        """Numbers go into variables, so that a compiled loop sees a new one with no new trace."""
        self._settings = {name: getattr(config, name) for name in config.adjustable()}
        self._options = {name: config.options()[name][1] for name in self._settings}
        for name, value in self._settings.items():
            if isinstance(value, float):
                fresh = tf.Variable(value, dtype=tf.float64, trainable=False)
                self._numbers.setdefault(name, fresh).assign(value)

    def check_schedules(self, config: Config, last_step: int) -> None:
        """Refuse a schedule that is seen to pass its setting's bounds between now and `last_step`.

        It may reach a bound that a number may not, since decaying to zero is usual.
        """
        for name in config.adjustable():
            if not isinstance(schedule := getattr(config, name), Schedule):
                continue
            now, option = int(self.steps), config.options()[name][1]
            first = int(self.steps_since(name)) if schedule is self._settings[name] else 0
            last, dtype = first + max(last_step - now, 0), tf.float32
            if name.endswith("learning_rate"):  # It counts updates, whose number is not known.
                first, last, dtype = 0, 0, tf.int64
            for step in np.unique(np.linspace(first, last, _STEPS_CHECKED).round()):
                try:
                    value = float(schedule(tf.cast(step, dtype)))
                except (TypeError, ValueError, tf.errors.OpError) as error:
                    raise InputError(
                        f"The schedule of `{name}` gives no number: {error}"
                    ) from error
                low, high = option.bounds
                if not (np.isfinite(value) and low - _ROUNDING <= value <= high + _ROUNDING):
                    raise InputError(
                        f"`{name}` must stay from {low:g} to {high:g}, but its schedule gives "
                        f"{value:g} at its step {step:,.0f}."
                    )

    def current(self, setting: str, dtype: tf.DType = tf.float32) -> tf.Tensor | float:
        """An adjustable setting's value now. Zero and None are plain, so a term can be left out."""
        if setting not in self._settings:
            raise InputError(
                f"`current` takes one of {', '.join(self._settings)}, not {setting!r}. "
                "Read a setting that is not Adjustable from `config`."
            )
        value = self._settings[setting]
        if isinstance(value, Schedule):
            # The last rollout may run past the steps that `check_schedules` has seen.
            scheduled = tf.cast(value(self.steps_since(setting)), dtype)
            return tf.clip_by_value(scheduled, *self._options[setting].bounds)
        return value and tf.cast(self._numbers[setting].value(), dtype)

    def steps_since(self, *settings: str) -> tf.Tensor:
        """The steps since the last of these settings was given, as float32."""
        start = max(self.starts.get(name, 0) for name in settings)
        return tf.cast(tf.maximum(self.steps - start, 0), tf.float32)

    def restart(self, settings: Iterable[str]) -> None:
        """Schedules that depend on these settings begin now."""
        if now := int(self.steps):
            self.starts |= dict.fromkeys(settings, now)

    def continue_from(self, other: "Clock") -> None:
        for name, counter in self.state.items():
            counter.assign(other.state[name])
        self.starts = dict(other.starts)
