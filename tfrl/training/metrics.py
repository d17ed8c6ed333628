"""An epoch's logs, summed inside the graph and read once a call."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import EpisodeTotals, Experience
from tfrl.envs import info
from tfrl.errors import InputError
from tfrl.networks.network import Logs
from tfrl.ops import returns
from tfrl.training.clock import Clock

_EPISODE_SUMS = ("episodes", "return", "squared_return", "length")
_COUNTS = ("iterations", "steps", *_EPISODE_SUMS, "updates")
_MOST_LOGS = 25


class Metrics:
    """Sums in one variable: the counts, then what `train_step` returns, in order of name."""

    def __init__(self) -> None:
        self.sums = tf.Variable(tf.zeros([len(_COUNTS) + _MOST_LOGS], tf.float64), trainable=False)
        self._logged: list[str] = []
        self.info: info.InfoTracker | GraphInfoTracker | None = None

    def reset(self) -> None:
        if self.info:
            self.info.reset()
        self.sums.assign(np.zeros(self.sums.shape))

    def continue_from(self, other: "Metrics") -> None:
        self.sums.assign(other.sums)
        self._logged = other._logged

    def count(self, name: str) -> tf.Tensor:
        return self.sums[_COUNTS.index(name)]

    def add_iteration(self, steps: tf.Tensor | int) -> None:
        self._add("iterations", tf.stack([1, steps]))

    def add_episodes(self, sums: tf.Tensor) -> None:
        self._add("episodes", sums)

    def add_update(self, logs: Logs) -> None:
        if len(logs) > _MOST_LOGS:
            raise InputError(f"train_step may log {_MOST_LOGS} values, not {len(logs)}.")
        self._logged = sorted(logs)
        values = [tf.cast(logs[name], tf.float32) for name in self._logged]
        for name, value in zip(self._logged, values, strict=True):
            if name in _COUNTS or value.shape.rank:
                raise InputError(
                    f"train_step logs scalars with names other than {', '.join(_COUNTS)}, "
                    f"but gave {name!r} of shape {value.shape}."
                )
        self._add("updates", tf.stack([1.0, *values]))

    def _add(self, first: str, amounts: tf.Tensor) -> None:
        before = _COUNTS.index(first)
        after = self.sums.shape[0] - before - amounts.shape[0]
        self.sums.assign_add(tf.pad(tf.cast(amounts, tf.float64), [[before, after]]))

    def is_finite(self) -> tf.Tensor:
        return tf.reduce_all(tf.math.is_finite(self.sums))

    def non_finite(self) -> list[str]:
        sums = self._by_name().items()
        return [name for name, total in sums if not np.isfinite(total) and name != "squared_return"]

    def logs(self, with_episodes: bool) -> dict[str, float]:
        """Means since the last reset. Returns are NaN if no episode has ended."""
        sums = self._by_name()
        logs = {name: sums[name] / max(sums["updates"], 1) for name in self._logged}
        if not with_episodes:
            return logs
        episodes = sums["episodes"] or np.nan
        mean = sums["return"] / episodes
        variance = np.maximum(sums["squared_return"] / episodes - mean**2, 0)
        return {
            "return": mean,
            "return_std": float(np.sqrt(variance)),
            "length": sums["length"] / episodes,
            "episodes": sums["episodes"],
            "updates": sums["updates"],
            **(self.info.logs() if self.info else {}),
            **logs,
        }

    def _by_name(self) -> dict[str, float]:
        return dict(zip((*_COUNTS, *self._logged), self.sums.numpy().tolist(), strict=False))


class EpisodeTracker:
    """Follows each episode's return, length, discounted return and sums of `info` over rollouts."""

    def __init__(self, num_envs: int, clock: Clock, info_keys: Sequence[str]) -> None:
        self.so_far = tf.Variable(tf.zeros([num_envs, 3 + len(info_keys)]), trainable=False)
        self._clock, self._keys = clock, info_keys

    def reset(self) -> None:
        self.so_far.assign(tf.zeros_like(self.so_far))

    def record(self, rollout: Experience, metrics: Metrics) -> tuple[EpisodeTotals, tf.Tensor]:
        """Add the episodes that ended. Also returns the discounted return so far at each step."""
        reward, keys = rollout.reward, self._keys
        gains = [reward, tf.ones_like(reward), reward, *(rollout.info[key] for key in keys)]
        gains = tf.where(rollout.valid[..., None], tf.stack(gains, axis=-1), 0.0)
        discounts = tf.stack([1.0, 1.0, self._clock.current("gamma"), *[1.0] * len(keys)])
        decays = tf.where(rollout.ended[..., None], 0.0, discounts)
        sums = returns.running_sum(gains, decays, self.so_far)
        self.so_far.assign(sums[-1] * decays[-1])
        total, length, discounted, *of_info = tf.unstack(sums, axis=-1)
        of_keys = dict(zip(keys, of_info, strict=True))
        totals = EpisodeTotals(
            rollout.ended & rollout.valid, total, length, of_keys, rollout.extras
        )

        # In float64, since the square of a large return overflows float32.
        ended, total, length = (tf.cast(each, tf.float64) for each in totals[:3])
        parts = [ended, ended * total, ended * tf.square(total), ended * length]
        metrics.add_episodes(tf.reduce_sum(tf.stack(parts), axis=[1, 2]))
        return totals, discounted


class GraphInfoTracker:
    """An `InfoTracker` for environments inside the graph, which give every key at every step."""

    def __init__(self, info_metrics: info.InfoMetrics, num_envs: int) -> None:
        self.info_metrics = info_metrics
        self._seen = [True] * len(info_metrics)
        shape = [len(info.Tally._fields), num_envs, len(info_metrics)]
        self.tally = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)

    def add(self, noted: tf.Tensor, ended: tf.Tensor) -> tf.Tensor:
        noted = noted[..., : len(self.info_metrics)]
        tally, given = info.Tally(*tf.unstack(self.tally)), noted[:, 1] > 0
        tally, values = info.advance(
            tf, tally, self.info_metrics, noted[:, 0], given, ended[:, None]
        )
        self.tally.assign(tf.stack(tally))
        return values

    def drop(self) -> None:
        self.tally.assign(tf.concat([tf.zeros_like(self.tally[:2]), self.tally[2:]], axis=0))

    def reset(self) -> None:
        self.tally.assign(tf.concat([self.tally[:2], tf.zeros_like(self.tally[2:])], axis=0))

    def logs(self) -> dict[str, float]:
        return info.means(info.Tally(*self.tally.numpy()), self.info_metrics, self._seen)

    def columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return info.columns(values, self.info_metrics, self._seen)
