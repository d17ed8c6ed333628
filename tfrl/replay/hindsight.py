"""Hindsight replay (Andrychowicz et al. 2017): goals that an episode went on to achieve."""

import tensorflow as tf

from tfrl.batches.experience import Experience
from tfrl.envs.goals import ACHIEVED, DESIRED
from tfrl.ops import noise
from tfrl.replay.storage import Storage
from tfrl.runtime.buffer import Buffer


class Hindsight:
    """Tracks where stored episodes end, and gives `goals` of every `goals + 1` rows a new goal."""

    def __init__(self, storage: Storage, goals: int) -> None:
        self._storage, self._share = storage, goals / (goals + 1)
        # At each row: when its episode began. At an episode's first row: its newest step's time.
        self._first_time, self._last_time = (
            Buffer(tf.zeros([storage.spare_row + 1], tf.int64), storage.used_rows) for _ in range(2)
        )

    @property
    def state(self) -> dict[str, Buffer]:
        return {"first_time": self._first_time, "last_time": self._last_time}

    def add(self, rollout: Experience, times: tf.Tensor, rows: tf.Tensor) -> None:
        """Take note of steps that the storage has just been given, [T, lanes]."""
        storage = self._storage
        lanes = tf.range(storage.lanes, dtype=tf.int64)
        previous = storage.rows(lanes, times - 1)
        begins = storage.ended(previous) | tf.equal(times, 0)
        carried = tf.minimum(self._first_time.gather(previous[0]), times[0])
        first = _running_maximum(tf.where(begins, times, carried))
        self._first_time.scatter(tf.reshape(rows, [-1]), tf.reshape(first, [-1]))

        is_last = rollout.valid & (rollout.ended | tf.equal(times, storage.written() - 1))
        is_held = first >= storage.oldest()
        first_rows = tf.where(is_last & is_held, storage.rows(lanes, first), storage.spare_row)
        self._last_time.scatter(tf.reshape(first_rows, [-1]), tf.reshape(times, [-1]))

    def draw(
        self, seed: tf.Tensor, lanes: tf.Tensor, times: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Which of these steps get a new goal, and for each a goal achieved from then on."""
        storage, count = self._storage, lanes.shape[0]
        choice_seed, time_seed = noise.fork(seed)
        first = self._first_time.gather(storage.rows(lanes, times))
        # The oldest episode may have lost its first row, and with it the record of its end.
        is_whole = first >= tf.gather(storage.oldest(), lanes)
        last = tf.where(is_whole, self._last_time.gather(storage.rows(lanes, first)), times)
        later = storage.rows(lanes, times + noise.integers(time_seed, count, last - times + 1))
        achieved = {ACHIEVED: storage.columns.next_observation[ACHIEVED]}
        relabelled = is_whole & (noise.uniform(choice_seed, count) < self._share)
        return relabelled, storage.observations(achieved, later)[ACHIEVED]


def with_achieved_goals(rollout: Experience) -> Experience:
    """`rollout` as if each step's goal had been what it achieved."""
    goal = {DESIRED: rollout.next_observation[ACHIEVED]}
    return rollout._replace(observation=rollout.observation | goal)


def _running_maximum(values: tf.Tensor) -> tf.Tensor:
    span = 1
    while span < values.shape[0]:
        values = tf.maximum(values, tf.concat([values[:span], values[:-span]], axis=0))
        span *= 2
    return values
