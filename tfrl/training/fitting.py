"""Preparing one `fit` call: its loop, its validation, its checkpoints and its callbacks."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import keras
import pandas as pd
import tensorflow as tf

from tfrl.datasets.dataset import Dataset
from tfrl.envs.info import InfoMetrics
from tfrl.envs.making import Env
from tfrl.errors import InputError
from tfrl.settings import Schedule
from tfrl.training import edits
from tfrl.training.checkpoints import Resume
from tfrl.training.epochs import EpochSchedule, Position
from tfrl.training.fingerprint import fingerprint
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop
from tfrl.training.online import OnlineLoop, ReplayLoop
from tfrl.training.sources import Source
from tfrl.training.trainer import Trainer
from tfrl.training.validation import Validation, validator_on_log

_Callbacks = Sequence[keras.callbacks.Callback]


@contextlib.contextmanager
def fitting(
    trainer: Trainer,
    source: Source,
    steps: int,
    epochs: range,
    validation: tuple[Env | Dataset | None, int, int],
    callbacks: _Callbacks,
    info_metrics: InfoMetrics,
) -> Iterator[tuple[EpochSchedule, _Callbacks]]:
    """Yields the call's schedule, and all the callbacks that `keras.Model.fit` must run."""
    learner, (validated, episodes, frequency) = trainer.learner, validation
    env = None if isinstance(validated, Dataset) else validated
    counts = {"steps": steps, "epochs": len(epochs)}
    counts |= {"validation_episodes": episodes, "validation_freq": frequency}
    for name, count in counts.items():
        if not isinstance(count, numbers.Real) or not count >= 1 or count % 1:
            raise InputError(f"`{name}` must be a whole number of at least 1, not {count!r}.")

    resumers = [callback for callback in callbacks if isinstance(callback, Resume)]
    readers = [each.on_episodes_end for each in callbacks if hasattr(each, "on_episodes_end")]
    if readers and isinstance(source, Dataset | tf.data.Dataset):
        raise InputError("A callback's `on_episodes_end` needs an environment, and not a dataset.")
    if readers:
        callbacks = [_episode_reporter(trainer, readers), *callbacks]
    trainer.logs_episodes = bool(readers)
    for resumer in resumers:
        resumer.keep_defaults(learner)
    last_step = int(learner.clock.steps) + int(steps)
    learner.clock.check_schedules(learner.config, last_step)
    with _undone_on_refusal(learner):
        loop = _open(trainer, source, env, info_metrics)
        if env is not None:
            own = loop.self_play if isinstance(loop, OnlineLoop) else None
            scored = learner.task.resolve(env)
            play = trainer.scorer.validator(scored, int(episodes), info_metrics, own)
        elif isinstance(validated, Dataset):
            play = validator_on_log(learner, validated)
        position = Position(trainer.steps, epochs.start)
        for resumer in resumers:
            log = fingerprint(source) if isinstance(source, Dataset) else trainer.filled_from
            task = learner.task.fingerprint() if isinstance(loop, OnlineLoop) else None
            resumer.attach(trainer, position, int(steps), log, task)
    if isinstance(source, Dataset):
        trainer.note_seen(source)
    if isinstance(validated, Dataset) and any(map(_acts_on_validation, callbacks)):
        trainer.note_seen(validated)
    # A checkpoint may have brought back a setting or an attribute that a callback had changed.
    trainer.retrace_in_place()
    loop = cast(Loop, trainer.loop)
    schedule = EpochSchedule(loop, position, int(steps), epochs.stop, trainer.env_attributes)

    def follow_edits(within_epoch: bool) -> None:
        if reopened := trainer.follow_edits(within_epoch):
            schedule.loop = reopened

    # The loop follows an edit before `Resume` saves, so that the checkpoint is of the new loop.
    split = callbacks.index(resumers[0]) if resumers else len(callbacks)
    users = edits.around(callbacks[:split], trainer.remember, follow_edits)
    users += edits.around(callbacks[split:], trainer.remember, follow_edits)
    validating = [] if validated is None else [Validation(play, frequency, users)]
    remembering = keras.callbacks.LambdaCallback(on_train_end=lambda _: trainer.remember())
    try:
        learner.clock.last_step = last_step
        yield schedule, [schedule, *validating, remembering, *users]
    except BaseException as error:
        _note_misread_schedules(learner, error)
        # An environment may have been left in the middle of a rollout.
        trainer.source_is_stale = True
        raise
    finally:
        learner.clock.last_step = 0
        try:
            for resumer in resumers:
                resumer.detach()
        finally:
            if learner.weight_average:  # An epoch that was cut short has yet to do this.
                learner.weight_average.swap_in()


def _acts_on_validation(callback: keras.callbacks.Callback) -> bool:
    """As Keras's own do, which stop, keep the best or lower the rate by what they `monitor`."""
    is_monitoring = str(getattr(callback, "monitor", "")).startswith("val_")
    return is_monitoring and getattr(callback, "save_best_only", True)


def _episode_reporter(
    trainer: Trainer, readers: Sequence[Callable[[pd.DataFrame], None]]
) -> keras.callbacks.Callback:
    def report(*_: object, **__: object) -> None:
        log = cast(OnlineLoop, trainer.loop).collector.episode_log
        if log and (episodes := log.take()) is not None:
            for read in readers:
                read(episodes.copy())

    return keras.callbacks.LambdaCallback(on_train_batch_end=report)


def _note_misread_schedules(learner: Learner, error: BaseException) -> None:
    """An algorithm that reads a setting from `config` finds the schedule there, and no number."""
    for name, value in vars(learner.config).items():
        if isinstance(value, Schedule) and type(value).__name__ in str(error):
            error.add_note(f'`{name}` is a schedule, so read it as self.current("{name}").')


def _open(trainer: Trainer, source: Source, validated: Env | None, metrics: InfoMetrics) -> Loop:
    """Open `source`, and make the agent's task that of this call."""
    learner, loop = trainer.learner, trainer.open(source)
    if isinstance(loop, ReplayLoop) and learner.config.dataset_share and not trainer.replays.log:
        raise InputError("`dataset_share` needs a dataset. Give one to fill_replay first.")
    if isinstance(loop, OnlineLoop):
        trainer.take_as_task(loop, metrics)
    elif validated is not None:
        learner.task = trainer.scorer.task_in(learner.task.resolve(validated), metrics)
    elif len(metrics) > 1:
        raise InputError("`log_info` reads an environment's info, and a dataset has none.")
    loop.metrics.reset()
    return loop


@contextlib.contextmanager
def _undone_on_refusal(learner: Learner) -> Iterator[None]:
    """Opening a source changes the agent's task, and draws a seed for the first episodes."""
    task, seeds = learner.task, learner.seeds.get_weights() if learner.built else None
    try:
        yield
    except BaseException:
        learner.task = dataclasses.replace(task, spaces=learner.task.spaces)
        if seeds:
            learner.seeds.set_weights(seeds)
        raise
