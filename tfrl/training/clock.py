"""How long an agent has learned, and the value that each of its schedules has reached."""

from collections.abc import Iterable

import tensorflow as tf

from tfrl.settings import Adjustable, Config, Schedule


def _counter(start: int) -> tf.Variable:
    return tf.Variable(start, dtype=tf.int64, trainable=False)


class Clock:
    """The loop moves it, and it is saved with the agent.

    Attributes:
        steps: Environment steps taken, or updates on a dataset, over all `fit` calls.
        updates: Calls of `train_step` that have finished.
        held_until: A policy from `init_from` stays as it is until this step. Otherwise it is -1.
        starts: The step at which a setting was given, if that was after the agent's first.
    """

    def __init__(self) -> None:
        self.steps, self.updates, self.held_until = _counter(0), _counter(0), _counter(-1)
        self.starts: dict[str, int] = {}
        self._settings: dict[str, Adjustable] = {}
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
        for name, value in self._settings.items():
            if isinstance(value, float):
                fresh = tf.Variable(value, dtype=tf.float32, trainable=False)
                self._numbers.setdefault(name, fresh).assign(value)

    def current(self, setting: str) -> tf.Tensor | float:
        """An adjustable setting's value now. Zero is a plain 0.0, so its term can be left out."""
        value = self._settings[setting]
        if isinstance(value, Schedule):
            return tf.cast(value(self.steps_since(setting)), tf.float32)
        return value and tf.convert_to_tensor(self._numbers[setting])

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
