"""A sweep's unfinished trials, run on Ray Tune.

Tune places trials, reuses workers and retries a trial whose worker died. Its own saved state is
thrown away: a sweep resumes from sweep.json and the run folders alone.
"""

import collections
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
from ray import tune

from tfrl.errors import Interrupted, TfrlError
from tfrl.runtime import signals
from tfrl.runtime.console import rounded
from tfrl.sweeps import search
from tfrl.sweeps.cluster import Resources
from tfrl.sweeps.outcomes import TrialOutcome
from tfrl.sweeps.stopping import median_curve
from tfrl.sweeps.sweep import Sweep, Trial
from tfrl.sweeps.trial import Job

_RETRIES = 3
_LOST = (
    "Its workers died or could not start. Every node needs tfrl, enough memory, and the sweep's "
    "folder at the same path."
)
_TUNE_SWITCHES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # With the newer output, verbose=0 still prints.
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Worker(tune.Trainable):
    """Runs a whole trial as one step."""

    def step(self) -> dict[str, Any]:
        failure = None
        try:
            self.config["job"].run()
        except Interrupted:
            # The machine is being taken away and the run is saved, so Tune should place it anew.
            sys.exit(1)
        except TfrlError as error:
            failure = str(error)
        except Exception as error:
            # Reported and not raised: a retry would only repeat a fault in the user's code.
            failure = f"{type(error).__name__}: {error}"
        keras.utils.clear_session()
        return {"done": True, "failure": failure}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Lets the process take the next trial, without importing TensorFlow again."""
        return True


class Dispatcher(tune.search.Searcher):
    """Hands Tune the unfinished trials, and then those of newly drawn candidates."""

    def __init__(
        self, sweep: Sweep, folder: Path, resources: Resources, log: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._sweep, self._folder, self._resources, self._log = sweep, folder, resources, log
        read = {trial: TrialOutcome.read(folder / trial.name) for trial in sweep.trials()}
        self._outcomes = {trial: outcome for trial, outcome in read.items() if outcome}
        self._waiting = collections.deque(trial for trial in read if not read[trial])
        self._running: dict[str, Trial] = {}
        self._total = sweep.total * len(sweep.seeds)
        self.failures: dict[Trial, str] = {}

    @property
    def remaining(self) -> int:
        return self._total - len(self._outcomes) - len(self.failures)

    def suggest(self, trial_id: str) -> dict[str, Job]:
        sweep = self._sweep
        if not self._waiting:
            sweep.candidates.append(search.draw(sweep, self._outcomes, self.failures))
            sweep.write(self._folder)
            self._waiting.extend(sweep.trials_of(len(sweep.candidates) - 1))
        trial = self._running[trial_id] = self._waiting.popleft()
        flags = sweep.flags | sweep.candidates[trial.candidate]
        flags |= {"seed": trial.seed, "threads": self._resources.cpus}
        median = median_curve(self._outcomes.values()) if sweep.early_stopping else None
        path = self._folder / trial.name
        return {"job": Job(sweep.algo, flags, path, median, self._resources.device, sweep.trust)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        trial = self._running.pop(trial_id)
        if outcome := TrialOutcome.read(self._folder / trial.name):
            self._outcomes[trial] = outcome
            news = f"validation {rounded(outcome.validation)}"
            news += f", stopped at step {outcome.steps[-1]:,.0f}" if outcome.stopped_early else ""
        else:
            self.failures[trial] = " ".join(((result or {}).get("failure") or _LOST).split())
            news = f"failed: {self.failures[trial]}"
        self._log(f"[{self._total - self.remaining}/{self._total}] {trial.name}: {news}")

    def save(self, checkpoint_path: str) -> None:
        """Tune expects a file here. There is no state to put in it."""
        Path(checkpoint_path).touch()


class StopOnSignal(tune.Callback):
    """Turns a signal into an exception between Tune's steps, where Ray cannot swallow it."""

    def __init__(self) -> None:
        self._signal = 0

    def note(self, number: int) -> None:
        self._signal = number

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if self._signal:
            signals.abandon(self._signal)


def run_trials(
    sweep: Sweep, folder: Path, resources: Resources, at_once: int, log: Callable[[str], None]
) -> dict[Trial, str]:
    """Ray must be connected. Returns the reason for each trial that failed."""
    dispatcher = Dispatcher(sweep, folder.absolute(), resources, log)
    log(
        f"{dispatcher.remaining} trials to run, up to {at_once} at a time, in {folder}, "
        f"on the {resources.device.upper()}"
    )
    os.environ |= _TUNE_SWITCHES
    stopper = StopOnSignal()
    # Tune's scratch folder has to be where every node sees it.
    scratch = folder.absolute() / ".tune"
    tuner = tune.Tuner(
        tune.with_resources(Worker, {"cpu": resources.cpus, "gpu": resources.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=dispatcher,
            num_samples=dispatcher.remaining,
            max_concurrent_trials=at_once,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            storage_path=str(scratch),
            failure_config=tune.FailureConfig(max_failures=_RETRIES),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=[stopper],
            verbose=0,
        ),
    )
    try:
        with signals.handled(signals.heeded(), stopper.note):
            tuner.fit()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return dispatcher.failures
