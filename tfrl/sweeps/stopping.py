"""The median rule, which ends a search's weak trials early."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from tfrl.runs.folder import RunFolder
from tfrl.sweeps.outcomes import TrialOutcome

_FEWEST_RIVALS = 3
_GRACE = 0.25

MedianCurve = tuple[list[float], list[float]]


def median_curve(outcomes: Iterable[TrialOutcome]) -> MedianCurve | None:
    """Steps, and at each the median of full-length trials' best validation up to there."""
    rivals = [outcome for outcome in outcomes if not outcome.stopped_early]
    if len(rivals) < _FEWEST_RIVALS:
        return None
    steps = max((rival.steps for rival in rivals), key=lambda steps: steps[-1])
    bests = [np.interp(steps, rival.steps, np.maximum.accumulate(rival.curve)) for rival in rivals]
    return steps, np.median(bests, axis=0).tolist()


class StopBehind(keras.callbacks.Callback):
    """Ends a run whose best validation is below the median, once it has had a fair start.

    Tune's schedulers would kill the trial. This lets it be scored and exported as any run is.
    """

    def __init__(self, median: MedianCurve, folder: RunFolder, steps: int) -> None:
        super().__init__()
        self._median, self._folder, self._earliest = median, folder, _GRACE * steps

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # The file, unlike this object, remembers validations from before a resume.
        best = max(row["val_return"] for row in self._folder.read_metrics())
        if logs["steps"] >= self._earliest and best < np.interp(logs["steps"], *self._median):
            self.model.stop_training = True
