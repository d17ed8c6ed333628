"""A smooth regression that is solved in one step, and so needs no tuning."""

import numpy as np

_MOST_ROWS, _MOST_WAVES, _ROWS_A_WAVE = 20_000, 256, 20
_ROWS_AT_ONCE = 1000
# Straight lines are penalised far less than waves, so that a trend goes on beyond the data.
_LINE_GAIN = 10.0
_PENALTIES = np.logspace(-7, 5, 25)


class Regression:
    """Ridge regression on the inputs and on random waves of them (Rahimi and Recht 2007).

    Each output's penalty is chosen by generalised cross-validation. The inputs should be of about
    unit size.
    """

    def __init__(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        random, size = np.random.default_rng(0), inputs.shape[1]
        rows = random.permutation(len(inputs))[:_MOST_ROWS]
        inputs, targets = inputs[rows], targets[rows].astype(np.float64)
        waves = min(_MOST_WAVES, len(rows) // _ROWS_A_WAVE)
        spread = np.sqrt(max(inputs.var(axis=0).sum(), 1))
        self._frequencies = random.normal(size=(size, waves)) * random.uniform(0.5, 3, waves)
        self._frequencies /= spread
        self._phases = random.uniform(0, 2 * np.pi, waves)

        features = np.hstack([_LINE_GAIN * inputs, self._waves(inputs)])
        centre, offsets = features.mean(axis=0), targets.mean(axis=0)
        features, targets = features - centre, targets - offsets
        variances, axes = np.linalg.eigh(features.T @ features / len(rows))
        variances = np.maximum(variances, 0)[:, None]
        projected = axes.T @ (features.T @ targets) / len(rows)
        gains = 1 / (variances + _PENALTIES)
        explained = ((2 - variances * gains) * gains).T @ np.square(projected)
        freedom = np.maximum(1 - (variances * gains).sum(axis=0) / len(rows), 1e-9)
        errors = (np.square(targets).mean(axis=0) - explained) / np.square(freedom)[:, None]
        self._weights = axes @ (projected * gains[:, errors.argmin(axis=0)])
        self._offsets = offsets - centre @ self._weights

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        of_lines, of_waves = np.split(self._weights, [inputs.shape[1]])
        parts = np.array_split(inputs, len(inputs) // _ROWS_AT_ONCE + 1)
        waves = np.concatenate([self._waves(part) @ of_waves for part in parts])
        return _LINE_GAIN * (inputs @ of_lines) + waves + self._offsets

    def _waves(self, inputs: np.ndarray) -> np.ndarray:
        # In float32 the cosine is several times faster.
        return np.cos((inputs @ self._frequencies + self._phases).astype(np.float32))
