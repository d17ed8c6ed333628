"""The callbacks that fill a run folder and show a run's progress."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfrl.envs.making import EnvConfig
from tfrl.errors import InputError, argument
from tfrl.runs import limits, video
from tfrl.runs.best import BestAgent
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.runtime import console
from tfrl.training.checkpoint_file import Checkpoint
from tfrl.training.checkpoints import Resume
from tfrl.training.evaluation import VALIDATION_SEED

_SHOWN = ("return", "val_return", "val_rating", "critic_loss")
_SECONDS_BETWEEN_LINES = 10


class RunCheckpoints(Resume):
    """A run's checkpoints, which are all of one `fit` call.

    The first comes before any other result is written. So a run that has results and no
    checkpoint has lost its checkpoints, and was not merely killed early.
    """

    def __init__(self, folder: RunFolder, plan: Plan) -> None:
        super().__init__(
            folder.checkpoints, plan.run.checkpoint_interval, plan.run.keep_checkpoints
        )
        self._folder, self._algo = folder, plan.algo

    def require_usable(self) -> None:
        """Raise if a resume would overwrite trained work, because its records are missing."""
        folder, newest = self._folder, self.newest()
        results = (folder.metrics, folder.best, folder.final, folder.ending, folder.result)
        if newest is None and any(path.exists() for path in results):
            raise InputError(f"{folder.path} has trained, but has no checkpoint. {self._way_on()}")
        if newest and newest.position.epoch and folder.best.exists() and not folder.read_metrics():
            raise InputError(
                f"{folder.metrics} is missing or empty, so a worse agent might replace "
                f"{folder.best}. To go on, move that file elsewhere."
            )

    def on_train_batch_end(self, batch: int, logs: Any) -> None:
        super().on_train_batch_end(batch, logs)
        if batch == 0 and self.newest_step() is None:
            self._save()

    def _is_of_this_call(self, found: Checkpoint) -> bool:
        return True

    def _way_on(self) -> str:
        agents = [path for path in (self._folder.final, self._folder.best) if path.exists()]
        if not agents:
            return "Nothing was changed. No agent is saved there either, so start a new run."
        flags = f"{argument('algo', self._algo)} {argument('init_from', str(agents[0]))}"
        return f"Nothing was changed. To go on from its agent, start a new run with {flags}."


class EpochRecorder(keras.callbacks.Callback):
    """Writes metrics.csv, and keeps the agent whenever validation is at least as good as ever.

    An agent that keeps its `cost_limits` is better than any that does not.
    """

    def __init__(self, folder: RunFolder, best: BestAgent, target_return: float | None) -> None:
        super().__init__()
        self._folder, self._best, self._target = folder, best, target_return
        self.latest_is_best = False
        self.rows = folder.read_metrics()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Rows after the checkpoint that a run resumed from are about to be made again.
        self.rows = [row for row in self.rows if row["epoch"] < epoch]
        self.latest_is_best = False
        self._started = time.perf_counter() - (self.rows[-1].get("seconds", 0) if self.rows else 0)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if "val_return" in logs:
            cost_limits = self.model.cost_limits
            self.latest_is_best = self.is_unbeaten(logs, cost_limits)
            if self.latest_is_best:
                self._best.keep()
            self._best.save_if_due()
            is_reached = self._target is not None and logs["val_return"] >= self._target
            if is_reached and not limits.excess(logs, cost_limits):
                self.model.stop_training = True
        seconds = round(time.perf_counter() - self._started, 3)
        self.rows.append({"epoch": epoch, **logs, "seconds": seconds})
        self._folder.write_metrics(self.rows)

    def is_unbeaten(self, logs: Mapping[str, float], held_to: limits.Limits) -> bool:
        """Whether no earlier validation is better than `logs`, of whose limits `held_to` count."""
        cost_limits = self.model.cost_limits
        earlier = (_merit(row, cost_limits, -1) for row in self.rows if "val_return" in row)
        return all(_merit(logs, held_to, 1) >= each for each in earlier)


def _merit(
    logs: Mapping[str, float], cost_limits: limits.Limits, doubt: int
) -> tuple[float, float]:
    """A rating counts in place of the return, at the upper or lower end of its interval.

    So a later agent, which has met more opponents, is kept unless it is plainly worse. On a log,
    the return in the `Chooser`'s larger model counts.
    """
    keeping, value = limits.merit(logs, cost_limits)
    if "val_rating" in logs:
        value = logs["val_rating"] + doubt * logs["val_rating_margin"]
    return keeping, logs.get("pooled_return", value)


class CloseCalls(keras.callbacks.Callback):
    """Measures the costs on further episodes, if a validation would be the best by its return.

    The best return lies right at a limit, where chance puts a validation on either side. The
    return stays that of the usual episodes, on which all validations can be compared.
    """

    def __init__(
        self, recorder: EpochRecorder, env: EnvConfig, episodes: int, interval: int
    ) -> None:
        super().__init__()
        self._recorder, self._env = recorder, env
        self._episodes, self._interval = episodes, interval

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self._recorder.is_unbeaten(logs, held_to={}):
            return
        cost_limits, count = self.model.cost_limits, self._episodes
        rounds = limits.further_rounds(
            self.model, self._env, VALIDATION_SEED, count, logs["val_length"], self._interval
        )
        further = limits.costs_until_plain(rounds, cost_limits)
        for key in cost_limits:
            total = count * np.nan_to_num(logs[f"val_info_{key}"]) + further[key].sum()
            logs[f"val_info_{key}"] = float(total / (count + len(further)))


class TensorBoardBySteps(keras.callbacks.TensorBoard):
    """Plots each epoch's logs at its count of steps, so that runs with other epochs line up."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, write_graph=False)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(int(logs["steps"]), logs)


class Videos(keras.callbacks.Callback):
    """Records a greedy episode each time that another `interval` steps have passed."""

    def __init__(self, env: EnvConfig, directory: Path, interval: int) -> None:
        super().__init__()
        self._env, self._directory, self._interval = env, directory, interval

    def on_train_begin(self, logs: Any = None) -> None:
        earlier = (int(path.stem[5:]) for path in self._directory.glob("step-[0-9]*.mp4"))
        self._last = max(earlier, default=0)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        steps = int(logs["steps"])
        if steps // self._interval > self._last // self._interval:
            self._last = steps
            video.record(self.model.policy(), self._env, self._directory / f"step-{steps}.mp4")


class ProgressDisplay(keras.callbacks.Callback):
    """One bar for the whole run, in steps. A pipe or a file gets a plain line now and then."""

    def __init__(self, steps: int, cost_limits: limits.Limits) -> None:
        super().__init__()
        # Under a limit the return may fall, and the costs beside it show why.
        self._names = [*_SHOWN, *(f"val_info_{key}" for key in cost_limits)]
        bar = keras.utils.Progbar(steps, interval=0.1, stateful_metrics=self._names)
        self._bar = bar if console.is_interactive() else None
        self._shown: dict[str, float] = {}
        self._steps, self._total, self._printed_at = 0, steps, -math.inf
        self._printed = ""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._shown |= {
            name: logs[name] for name in self._names if math.isfinite(logs.get(name, math.nan))
        }
        self._steps = min(int(logs["steps"]), self._total)
        self._show(last=False)

    on_epoch_end = on_train_batch_end

    def on_train_end(self, logs: Any = None) -> None:
        if self._steps:
            self._show(last=True)

    def _show(self, last: bool) -> None:
        if self._bar:
            self._bar.update(self._steps, list(self._shown.items()), finalize=last)
        elif last or time.monotonic() - self._printed_at >= _SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            shown = (f"{name}: {value:.4g}" for name, value in self._shown.items())
            line = " - ".join([f"{self._steps}/{self._total}", *shown])
            if line != self._printed:
                print(line, flush=True)
            self._printed = line
