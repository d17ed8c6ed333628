"""Training on the start of a series, and judging forecasts of the rest."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfrl.errors import InputError, argument
from tfrl.forecasting.env import SeriesEnv
from tfrl.forecasting.reading import read_series
from tfrl.runtime import files

_TRAINING_SHARE = 0.75
_PLOTTED = 200


class Forecast:
    """`env` holds the training part alone, so all scaling is fitted on that."""

    def __init__(
        self, path: str, column: str, window: int, encoding: str | None, form: str
    ) -> None:
        """`form` is RDPG's setting, which says whether errors are on each window's own scale."""
        self.values = read_series(path, column, encoding)
        self._column, self._window = column, window
        self._split = int(len(self.values) * _TRAINING_SHARE)
        if self._split < window + 2:
            raise InputError(
                f"{argument('column', column)} has {len(self.values)} values, "
                f"of which {self._split} are for training: too few for `window={window}`."
            )
        self.env = SeriesEnv(self.values[: self._split], window, relative=form == "forecast")

    def judge(self, predict: Callable[[np.ndarray], np.ndarray], plot: Path) -> dict[str, float]:
        """Mean absolute errors on the test part, in the column's units."""
        spans = np.lib.stride_tricks.sliding_window_view(self.values, self._window + 1)
        training, test = np.split(spans, [self._split - self._window])
        windows, truth = test[:, :-1], test[:, -1]
        fitted = np.linalg.lstsq(_with_constant(training[:, :-1]), training[:, -1])[0]
        forecasts = {
            "agent": predict(windows)[:, 0],
            "last_value": windows[:, -1],
            "least_squares": _with_constant(windows) @ fitted,
        }
        self._draw(truth, forecasts["agent"], plot)
        return {name: float(np.abs(each - truth).mean()) for name, each in forecasts.items()}

    def _draw(self, truth: np.ndarray, forecast: np.ndarray, path: Path) -> None:
        figure = Figure(figsize=(10, 6), layout="constrained")
        rows = np.arange(self._split, len(self.values))
        parts = {"The test part": slice(None), "Its end": slice(-_PLOTTED, None)}
        for axes, (title, part) in zip(figure.subplots(2), parts.items(), strict=True):
            axes.plot(rows[part], truth[part], linewidth=1, label="truth")
            axes.plot(rows[part], forecast[part], linewidth=1, label="forecast")
            axes.set(title=title, xlabel="value number")
            axes.set_ylabel(self._column, parse_math=False)
            axes.legend(loc="lower left")
        with files.staged(path) as draft:
            figure.savefig(draft, dpi=120)


def verdict(errors: Mapping[str, float]) -> str:
    """A sentence on how the agent's error compares with those of the baselines."""
    names = {"last_value": "repeating the last value", "least_squares": "least squares"}
    beaten = [words for name, words in names.items() if errors["agent"] < errors[name]]
    best = names[min(names, key=errors.__getitem__)]
    if not beaten:
        return f"The agent beats no baseline: {best} forecasts this series at least as well."
    if len(beaten) < len(names):
        return f"The agent beats {beaten[0]}, but not {best}."
    return "The agent beats both baselines."


def _with_constant(windows: np.ndarray) -> np.ndarray:
    return np.column_stack([windows, np.ones(len(windows))])
