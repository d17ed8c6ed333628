"""What an agent keeps between `fit` calls but does not save: its loop, and how it runs."""

import contextlib
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from tfrl.envs.making import EnvConfig, is_live, spaces_of
from tfrl.errors import InputError
from tfrl.training.callbacks import LinkedRates, Validation
from tfrl.training.checkpoints import Resume
from tfrl.training.loop import Loop
from tfrl.training.pacer import Pacer, Position


class Session:
    """Keeps one loop for as long as `fit` is given the same source, so nothing is traced twice."""

    def __init__(self) -> None:
        self.loop: Loop | None = None
        self.optimizer_choice: Any = None
        self.execution: dict[str, bool] = {}
        self._source: Any = None

    @property
    def steps(self) -> int:
        return int(self.loop.steps) if self.loop else 0

    def configure(self, optimizer_choice: Any, execution: dict[str, bool]) -> None:
        """Take note of a `compile` call, after which the loop must be traced anew."""
        self.optimizer_choice, self.execution, self._source = optimizer_choice, execution, None

    def open(self, agent: Any, source: Any) -> Loop:
        """The loop that learns from `source`. Making it builds the agent."""
        same = source is self._source or (
            isinstance(source, str | EnvConfig) and source == self._source
        )
        if self.loop is None or source is None or not same:
            loop = agent.make_loop(source)
            if self.loop:
                loop.steps.assign(self.loop.steps)
                self.loop.close()
            self.loop, self._source = loop, source
            loop.restart()
        elif is_live(source):
            self.loop.restart()
        return self.loop

    @contextlib.contextmanager
    def fitting(
        self,
        agent: Any,
        source: Any,
        steps: int,
        epochs: range,
        validation: tuple[Any, int, int],
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> Iterator[dict[str, Any]]:
        """Prepare one call, and yield the arguments for `keras.Model.fit`."""
        env, episodes, frequency = validation
        counts = {"steps": steps, "epochs": len(epochs)}
        counts |= {"validation_episodes": episodes, "validation_freq": frequency}
        for name, count in counts.items():
            if not isinstance(count, numbers.Real) or not count >= 1 or count % 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {count!r}.")

        loop = self.open(agent, source)
        loop.tally.reset()
        own: list[keras.callbacks.Callback] = []
        if env is not None:
            agent.spaces.check_same(spaces_of(env))
            # Validating in the training environment itself ends its episodes.
            after = loop.restart if env is source and is_live(env) else lambda: None
            after()
            own.append(Validation(env, episodes, frequency, after))

        position = Position(self.steps, epochs.start)
        resumers = [callback for callback in callbacks if isinstance(callback, Resume)]
        for resumer in resumers:
            resumer.attach(agent, loop, position)
        self.pacer = Pacer(loop, position, int(steps), epochs.stop)
        own.append(LinkedRates([network.optimizer for network in agent.networks.values()]))
        try:
            yield {
                "x": self.pacer.placeholder_data(),
                "initial_epoch": position.epoch,
                "epochs": self.pacer.epochs,
                "steps_per_epoch": self.pacer.batches,
                "shuffle": False,
                "callbacks": [self.pacer, *own, *callbacks],
            }
        except BaseException:
            # An environment may have been left in the middle of a rollout.
            self._source = None
            raise
        finally:
            for resumer in resumers:
                resumer.detach()
