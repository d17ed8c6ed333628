"""A user's own metrics: numbers in each step's `info`, reduced to one for each episode."""

import collections
import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tfrl.errors import InputError

MOST_INFO_KEYS = 32
_REDUCTIONS = ("sum", "mean", "min", "max", "last")
# The column of an episode's success, whose mean is logged as `success_rate`.
SUCCESS_COLUMN = "success"

# Keys, each perhaps as "key:reduction"; the same joined by commas; or reductions by key.
LogInfo: TypeAlias = str | Iterable[str] | Mapping[str, str | Sequence[str]]
_Array = TypeVar("_Array")


class InfoMetric(NamedTuple):
    """A key of `info`, how an episode's values become one, and the name that it is logged by."""

    key: str
    reduction: str
    name: str


SUCCESS = InfoMetric("is_success", "last", "success_rate")
InfoMetrics: TypeAlias = tuple[InfoMetric, ...]


def parse_log_info(log_info: LogInfo | None) -> InfoMetrics:
    """The success rate, which is always logged, and then the metrics that `log_info` names.

    A metric is named info_KEY. Of several for one key, all but the sum are info_KEY_REDUCTION.
    """
    if isinstance(log_info, str):
        log_info = [part.strip() for part in log_info.split(",") if part.strip()]
    elif isinstance(log_info, Mapping):
        log_info = [
            f"{key}:{reduction}"
            for key, given in log_info.items()
            for reduction in (given if isinstance(given, list | tuple) else [given])
        ]
    texts = list(log_info) if isinstance(log_info, Iterable) else [log_info] * bool(log_info)
    asked = dict.fromkeys(map(_key_and_reduction, texts))
    if len(asked) >= MOST_INFO_KEYS:
        raise InputError(f"`log_info` takes at most {MOST_INFO_KEYS - 1} keys, not {len(asked)}.")
    ways = collections.Counter(key for key, _ in asked)
    metrics: dict[str, InfoMetric] = {}
    for key, reduction in asked:
        name = f"info_{key}" if ways[key] == 1 or reduction == "sum" else f"info_{key}_{reduction}"
        if name in metrics:
            raise InputError(f"`log_info` would log two metrics as {name!r}. Rename a key of info.")
        metrics[name] = InfoMetric(key, reduction, name)
    return (SUCCESS, *metrics.values())


def _key_and_reduction(text: object) -> tuple[str, str]:
    if not isinstance(text, str) or not text:
        raise InputError(f'`log_info` takes keys of info, as in ["cost"], not {text!r}.')
    key, colon, reduction = text.rpartition(":")
    if not colon:
        return text, "last" if text == SUCCESS.key else "sum"
    if reduction not in _REDUCTIONS:
        raise InputError(
            f"In `log_info`, a key's colon is followed by one of {', '.join(_REDUCTIONS)}, "
            f"not {reduction!r}."
        )
    return key, reduction


def with_keys(info_metrics: InfoMetrics, keys: Sequence[str]) -> InfoMetrics:
    """`info_metrics`, followed by the keys that an algorithm learns from."""
    if len(info_metrics) + len(keys) > MOST_INFO_KEYS:
        raise InputError(
            f"`log_info` and the batch spec's `info` take at most {MOST_INFO_KEYS - 1} keys in all."
        )
    return (*info_metrics, *(InfoMetric(key, "sum", key) for key in keys))


def with_sums(info_metrics: InfoMetrics, keys: Iterable[str]) -> InfoMetrics:
    """`info_metrics`, and each of these keys' sum, as info_KEY."""
    sums = [f"{key}:sum" for key in keys]
    return parse_log_info([*as_log_info(info_metrics), *sums]) if sums else info_metrics


def as_log_info(info_metrics: InfoMetrics) -> list[str]:
    return [f"{metric.key}:{metric.reduction}" for metric in info_metrics if metric != SUCCESS]


class Tally(NamedTuple, Generic[_Array]):
    """Each field is float64 [environments, keys]. The first two are of episodes in progress."""

    value: _Array
    steps: _Array
    # Of the episodes that have ended: their values' sum, how many had one, and how many there are.
    total: _Array
    reported: _Array
    episodes: _Array


def advance(
    xp: ModuleType,
    tally: Tally,
    info_metrics: InfoMetrics,
    values: _Array,
    given: _Array,
    ended: _Array,
) -> tuple[Tally, _Array]:
    """Add one step. `xp` is NumPy or TensorFlow. `given` and `ended` are bool, and broadcast.

    Also returns each episode's values up to this step, which are NaN where it has none.
    """
    is_mean, is_min, is_max, is_last = (
        np.array([metric.reduction == reduction for metric in info_metrics])
        for reduction in ("mean", "min", "max", "last")
    )
    value, steps, total, reported, episodes = tally
    merged = xp.where(is_max, xp.maximum(value, values), value + values)
    merged = xp.where(is_min, xp.minimum(value, values), merged) if is_min.any() else merged
    value = xp.where(given, xp.where((steps < 1) | is_last, values, merged), value)
    steps = xp.where(given, steps + 1, steps)
    was_given, cleared = steps > 0, xp.zeros_like(value)
    result = xp.where(is_mean & was_given, value / xp.maximum(steps, 1), value)
    tally = Tally(
        xp.where(ended, cleared, value),
        xp.where(ended, cleared, steps),
        xp.where(ended, total + result, total),
        xp.where(ended & was_given, reported + 1, reported),
        xp.where(ended, episodes + 1, episodes),
    )
    return tally, xp.where(was_given, result, _never_given(info_metrics))


def _never_given(info_metrics: InfoMetrics) -> np.ndarray:
    """An episode that never gave a key sums to 0 and is no success. It has no other value."""
    counts = [metric.reduction == "sum" or metric.key == SUCCESS.key for metric in info_metrics]
    return np.where(counts, 0.0, np.nan)


def means(
    tally: Tally[np.ndarray], info_metrics: InfoMetrics, seen: Iterable[bool]
) -> dict[str, float]:
    """Over the episodes that ended and have a value."""
    total, reported, episodes = (each.sum(axis=0) for each in tally[2:])
    counts = np.where(np.isnan(_never_given(info_metrics)), reported, episodes)
    return {
        metric.name: float(summed / count) if count and was_seen else np.nan
        for metric, was_seen, summed, count in zip(info_metrics, seen, total, counts, strict=True)
        if was_seen or metric != SUCCESS
    }


def columns(
    values: np.ndarray, info_metrics: InfoMetrics, seen: Iterable[bool]
) -> dict[str, np.ndarray]:
    """The columns of `values`, [episodes, metrics], by name. A key that no step gave is NaN."""
    return {
        SUCCESS_COLUMN if metric == SUCCESS else metric.name: np.where(was_seen, column, np.nan)
        for metric, was_seen, column in zip(info_metrics, seen, values.T, strict=True)
        if was_seen or metric != SUCCESS
    }


class InfoTracker:
    """Reduces the info of environments that Python steps to a mean over their episodes."""

    def __init__(self, info_metrics: InfoMetrics, num_envs: int) -> None:
        self.info_metrics = info_metrics
        self._tally = Tally(*np.zeros((len(Tally._fields), num_envs, len(info_metrics))))
        self._seen = np.zeros(len(info_metrics), bool)
        self._idle = True
        self._no_values = np.tile(_never_given(info_metrics), (num_envs, 1))

    def add(self, info: np.ndarray | None, ended: np.ndarray) -> np.ndarray:
        """`info` is [environments, 2, keys]: the values, then whether each was given.

        Any keys after those of this tracker's metrics are passed over. Returns the episodes'
        values, [environments, metrics], of which only the rows that `ended` mean anything.
        """
        if info is None and not np.count_nonzero(ended):
            return self._no_values
        if info is None and self._idle:
            self._tally.episodes[ended] += 1
            return self._no_values
        if info is None:
            info = np.zeros((len(ended), 2, len(self.info_metrics)))
        info = info[..., : len(self.info_metrics)]
        given, self._idle = info[:, 1] > 0, False
        self._seen |= given.any(axis=0)
        self._tally, values = advance(
            np, self._tally, self.info_metrics, info[:, 0], given, ended[:, None]
        )
        return values

    def drop(self, rows: np.ndarray | slice = slice(None)) -> None:
        """Forget these environments' episodes in progress."""
        self._tally.value[rows] = self._tally.steps[rows] = 0

    def reset(self) -> None:
        """Forget the episodes that have ended."""
        for sums in self._tally[2:]:
            sums[:] = 0

    def logs(self) -> dict[str, float]:
        return means(self._tally, self.info_metrics, self._seen)

    def columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return columns(values, self.info_metrics, self._seen)

    def warn_of_missing_keys(self) -> None:
        for metric, seen in zip(self.info_metrics, self._seen, strict=True):
            if not seen and metric != SUCCESS and self._tally.episodes.any():
                message = f"`log_info` names {metric.key!r}, which no step's info has held."
                warnings.warn(message, stacklevel=1)
