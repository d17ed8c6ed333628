"""Keeping a run's best agent, without writing a .keras file at every validation."""

import contextlib
import math
import time
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np

from tfrl.agent.agent import Agent
from tfrl.errors import InputError
from tfrl.runs.folder import RunFolder
from tfrl.runtime import files
from tfrl.runtime.signals import Abandoned
from tfrl.training.learner import state_of

_SECONDS_BETWEEN_SAVES = 10


def save_whole(agent: keras.Model, path: Path) -> None:
    with files.staged(path) as draft:
        agent.save(draft)


class BestAgent:
    """best.keras, which may lag by some seconds while a run goes on.

    Keras takes longer to save an agent than a fast run takes for an epoch. Until the next save,
    the best agent's variables wait in a plain file, which a resumed run finds after a kill.
    """

    def __init__(self, agent: Agent, folder: RunFolder) -> None:
        self._agent, self._path, self._waiting = agent, folder.best, folder.unsaved_best
        self._saved_at = -math.inf

    def keep(self) -> None:
        """Record the agent's present variables as the best."""
        with files.staged(self._waiting) as draft:
            np.savez(draft, *(variable.numpy() for variable in self._variables()))

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            self.save()

    @contextlib.contextmanager
    def saved_afterwards(self) -> Iterator[None]:
        try:
            yield
        except Abandoned:
            # The user asked to stop at once. A resumed run saves the waiting variables.
            raise
        except BaseException:
            # What stopped the run matters more than a second fault, such as the same full disk.
            with contextlib.suppress(OSError, InputError):
                self.save()
            raise
        self.save()

    def save(self) -> None:
        """Bring best.keras up to date, and leave the agent as it was."""
        if not self._waiting.exists():
            return
        variables = self._variables()
        try:
            with np.load(self._waiting) as stored:
                best = [stored[f"arr_{index}"] for index in range(len(stored))]
        except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
            best = []
        present = [variable.numpy() for variable in variables]
        if [array.shape for array in best] != [array.shape for array in present]:
            raise InputError(f"{self._waiting} is damaged, or another agent's. Delete it to go on.")
        try:
            _assign(variables, best)
            save_whole(self._agent, self._path)
        finally:
            _assign(variables, present)
        self._waiting.unlink()
        self._saved_at = time.monotonic()

    def _variables(self) -> list[keras.Variable]:
        return list(state_of(self._agent).values())


def _assign(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
