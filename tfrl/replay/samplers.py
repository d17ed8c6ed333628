"""Reading a batch out of a `Storage`, around steps that have been picked."""

from typing import NamedTuple

import tensorflow as tf

from tfrl.batches.experience import DETOUR, Sequences, Transitions
from tfrl.batches.specs import SequenceSpec
from tfrl.envs.goals import ACHIEVED, DESIRED, Goals
from tfrl.ops import noise, returns, statistics
from tfrl.replay.storage import Storage
from tfrl.runtime import control


class Picks(NamedTuple):
    """Stored steps, [B], with their weights."""

    lanes: tf.Tensor
    times: tf.Tensor
    weights: tf.Tensor


class NewGoals(NamedTuple):
    """The picks where `relabelled` get these `goals`, and are judged anew by `judge`."""

    relabelled: tf.Tensor
    goals: tf.Tensor
    judge: Goals


def pick_uniformly(storage: Storage, seed: tf.Tensor, count: int) -> Picks:
    """With replacement. Lanes may be uneven, or empty, where a game's players come and go."""
    lane_seed, time_seed = noise.fork(seed)
    oldest = storage.oldest()
    sizes = storage.written() - oldest
    ends = tf.cumsum(sizes)
    places = noise.integers(lane_seed, count, ends[-1])
    by_size = tf.reduce_sum(tf.cast(places[:, None] >= ends, tf.int64), axis=1)
    # Even lanes keep the draws of earlier releases, so that a stored run resumes as it would have.
    lanes = tf.where(tf.reduce_all(tf.equal(sizes, sizes[0])), places % storage.lanes, by_size)
    times = tf.gather(oldest, lanes) + noise.integers(time_seed, count, tf.gather(sizes, lanes))
    return Picks(lanes, times, tf.ones([count]))


def read_transitions(
    storage: Storage,
    picks: Picks,
    gamma: tf.Tensor | float,
    n_step: int,
    new: NewGoals | None = None,
) -> Transitions:
    """Each pick with up to `n_step` rewards.

    It has fewer where its episode or what is stored ends, and where a `DETOUR` follows.
    """
    columns, offsets = storage.columns, tf.range(n_step, dtype=tf.int64)
    lanes, times = picks.lanes[:, None], picks.times[:, None] + offsets
    rows = storage.rows(lanes, times)
    rewards, terminated = columns.reward.gather(rows), columns.terminated.gather(rows)
    info = {key: column.gather(rows) for key, column in columns.info.items()}
    if new:
        rewards, terminated = _judged_anew(storage, rows, rewards, terminated, new)
    discounts, last_rows = returns.discounts(terminated, tf.cast(gamma, tf.float32)), rows[:, 0]
    if n_step > 1:
        is_newest = times >= tf.gather(storage.written(), lanes) - 1
        is_last = storage.ended(rows) | terminated | is_newest
        if DETOUR in columns.extras:
            is_last |= columns.extras[DETOUR].gather(storage.rows(lanes, times + 1)) > 0
        counted = _until_first(is_last)
        powers = gamma ** tf.cast(offsets, tf.float64)
        decays = tf.where(counted, tf.cast(powers, tf.float32), 0.0)
        last = tf.reduce_sum(tf.cast(counted, tf.int64), axis=1) - 1
        rewards *= decays
        info = {key: values * decays for key, values in info.items()}
        discounts *= decays * tf.one_hot(last, n_step)
        last_rows = storage.rows(picks.lanes, picks.times + last)
    rewards, discounts = tf.reduce_sum(rewards, axis=1), tf.reduce_sum(discounts, axis=1)
    batch = _read(storage, rows[:, 0], last_rows, rewards, discounts, picks.weights)
    batch = batch._replace(info={key: tf.reduce_sum(each, axis=1) for key, each in info.items()})
    if new:
        goals = {DESIRED: control.select_rows(*new[:2], batch.observation[DESIRED])}
        reached = {DESIRED: control.select_rows(*new[:2], batch.next_observation[DESIRED])}
        return batch._replace(
            observation=batch.observation | goals, next_observation=batch.next_observation | reached
        )
    return batch


def read_sequences(
    storage: Storage, picks: Picks, gamma: tf.Tensor | float, spec: SequenceSpec, seed: tf.Tensor
) -> Sequences:
    """A sequence placed at random around each pick, and padded past its episode's end.

    A sequence that would begin before the pick's episode begins with that episode, and then needs
    no burn-in.
    """
    columns, lanes, anchors = storage.columns, picks.lanes[:, None], picks.times[:, None]
    offsets = tf.range(spec.burn_in + spec.length, dtype=tf.int64)

    earlier = anchors - 1 - offsets
    is_gone = earlier < tf.gather(storage.oldest(), lanes)
    outside = storage.ended(storage.rows(lanes, earlier)) | is_gone
    age = tf.reduce_sum(tf.cast(_until_first(outside) & ~outside, tf.int64), 1, keepdims=True)
    reach = spec.burn_in + noise.integers(seed, lanes.shape[0], spec.length)[:, None]
    from_start = age <= reach

    times = anchors - tf.minimum(age, reach) + offsets
    rows = storage.rows(lanes, times)
    real = _until_first(storage.ended(rows)) & (times < tf.gather(storage.written(), lanes))
    weights = statistics.unit_mean(real & (from_start | (offsets >= spec.burn_in)))
    discounts = returns.discounts(columns.terminated.gather(rows), tf.cast(gamma, tf.float32))
    steps = _read(storage, rows, rows, columns.reward.gather(rows), discounts, weights)
    steps = steps._replace(info={key: column.gather(rows) for key, column in columns.info.items()})
    previous = columns.action.gather(storage.rows(lanes, times[:, :1] - 1)[:, 0])
    return Sequences(steps, tf.where(from_start, tf.zeros_like(previous), previous))


def _read(
    storage: Storage,
    rows: tf.Tensor,
    last_rows: tf.Tensor,
    rewards: tf.Tensor,
    discounts: tf.Tensor,
    weights: tf.Tensor,
) -> Transitions:
    columns = storage.columns
    return Transitions(
        observation=storage.observations(columns.observation, rows),
        action=columns.action.gather(rows),
        reward=rewards,
        discount=discounts,
        next_observation=storage.observations(columns.next_observation, last_rows),
        weight=weights,
        index=rows,
        extras={name: each.gather(rows) for name, each in columns.extras.items() if name != DETOUR},
    )


def _until_first(flags: tf.Tensor) -> tf.Tensor:
    """True along each row, up to and including its first true flag."""
    return tf.equal(tf.cumsum(tf.cast(flags, tf.int64), axis=1, exclusive=True), 0)


def _judged_anew(
    storage: Storage, rows: tf.Tensor, rewards: tf.Tensor, terminated: tf.Tensor, new: NewGoals
) -> tuple[tf.Tensor, tf.Tensor]:
    reached = {name: storage.columns.next_observation[name] for name in (ACHIEVED, DESIRED)}
    reached = storage.observations(reached, tf.reshape(rows, [-1]))
    desired, relabelled = control.repeat_rows(new.goals, rows.shape[1]), new.relabelled[:, None]
    earned = tf.reshape(new.judge.reward(reached[ACHIEVED], desired), rows.shape)
    at_new_goal = tf.reshape(new.judge.terminated(reached[ACHIEVED], desired), rows.shape)
    at_own_goal = tf.cond(
        tf.reduce_any(terminated),
        lambda: tf.reshape(new.judge.terminated(reached[ACHIEVED], reached[DESIRED]), rows.shape),
        lambda: terminated,
    )
    # An end that the step's own goal does not explain, such as a crash, comes under any goal.
    ends = at_new_goal | (terminated & ~at_own_goal)
    return tf.where(relabelled, earned, rewards), (relabelled & ends) | (~relabelled & terminated)
