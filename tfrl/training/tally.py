"""An epoch's logs, summed inside the graph and read once a call."""

import numpy as np
import tensorflow as tf

from tfrl.data.experience import Experience
from tfrl.networks.network import Logs
from tfrl.ops import returns

_COUNTS = ("iterations", "steps", "episodes", "return", "squared_return", "length", "updates")
_MOST_METRICS = 25


class Tally:
    """Sums in one variable: the counts, then what `train_step` returns, in order of name."""

    def __init__(self) -> None:
        size = len(_COUNTS) + _MOST_METRICS
        self.sums = tf.Variable(tf.zeros([size], tf.float64), trainable=False)
        self._metrics: list[str] = []

    def reset(self) -> None:
        self.sums.assign(np.zeros(self.sums.shape))

    def count(self, name: str) -> tf.Tensor:
        return self.sums[_COUNTS.index(name)]

    def add(self, **amounts: tf.Tensor | int) -> None:
        self._add(0, [amounts.get(name, 0) for name in _COUNTS])

    def add_update(self, logs: Logs) -> None:
        if len(logs) > _MOST_METRICS:
            raise ValueError(f"train_step may log {_MOST_METRICS} values, not {len(logs)}.")
        self._metrics = sorted(logs)
        self._add(_COUNTS.index("updates"), [1, *(logs[name] for name in self._metrics)])

    def _add(self, offset: int, amounts: list[tf.Tensor | int]) -> None:
        vector = tf.cast(tf.stack([tf.cast(amount, tf.float32) for amount in amounts]), tf.float64)
        self.sums.assign_add(tf.pad(vector, [[offset, self.sums.shape[0] - offset - len(amounts)]]))

    def is_finite(self) -> tf.Tensor:
        return tf.reduce_all(tf.math.is_finite(self.sums))

    def non_finite(self) -> list[str]:
        sums = zip((*_COUNTS, *self._metrics), self.sums.numpy(), strict=False)
        return [name for name, total in sums if not np.isfinite(total) and name != "squared_return"]

    def logs(self, with_episodes: bool) -> dict[str, float]:
        """Means since the last reset. Returns are NaN if no episode has ended."""
        sums = dict(zip((*_COUNTS, *self._metrics), self.sums.numpy().tolist(), strict=False))
        logs = {name: sums[name] / max(sums["updates"], 1) for name in self._metrics}
        if not with_episodes:
            return logs
        episodes = sums["episodes"] or np.nan
        mean = sums["return"] / episodes
        return {
            "return": mean,
            "return_std": float(
                np.sqrt(np.maximum(sums["squared_return"] / episodes - mean**2, 0))
            ),
            "length": sums["length"] / episodes,
            "episodes": sums["episodes"],
            "updates": sums["updates"],
            **logs,
        }


class EpisodeTracker:
    """Follows each environment's return, length and discounted return across rollouts."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.so_far = tf.Variable(tf.zeros([num_envs, 3]), trainable=False)
        self._discounts = [1.0, 1.0, gamma]

    def reset(self) -> None:
        self.so_far.assign(tf.zeros_like(self.so_far))

    def record(self, rollout: Experience, tally: Tally) -> tf.Tensor:
        """Tally the episodes that ended. Returns the discounted return so far at each step."""
        gains = tf.stack([rollout.reward, tf.ones_like(rollout.reward), rollout.reward], axis=-1)
        gains = tf.where(rollout.valid[..., None], gains, 0.0)
        decays = tf.where(rollout.ended[..., None], 0.0, self._discounts)
        sums = returns.running_sum(gains, decays, self.so_far)
        self.so_far.assign(sums[-1] * decays[-1])

        ended = tf.cast(rollout.ended & rollout.valid, tf.float32)
        total, length, discounted = tf.unstack(sums, axis=-1)
        parts = [ended, ended * total, ended * tf.square(total), ended * length]
        amounts = tf.unstack(tf.reduce_sum(tf.stack(parts), axis=[1, 2]))
        tally.add(
            **dict(zip(("episodes", "return", "squared_return", "length"), amounts, strict=True))
        )
        return discounted
