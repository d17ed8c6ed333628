"""Choosing a loop, from the batch that an agent declares and from what `fit` is given."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import Experience, from_logged
from tfrl.batches.specs import RolloutSpec, TransitionSpec
from tfrl.datasets import matching, stream
from tfrl.datasets.dataset import Dataset, find_jumps
from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.making import Env, open_for_training
from tfrl.envs.python.bridge import Bridge
from tfrl.envs.task import states_wrappers
from tfrl.errors import InputError
from tfrl.training.execution import Execution
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop
from tfrl.training.offline import DatasetLoop, StreamLoop
from tfrl.training.online import OnPolicyLoop, ReplayLoop
from tfrl.training.replays import Replays

Source: TypeAlias = Env | Dataset | tf.data.Dataset
# How to run, which is known only once the agent is built.
_How = Callable[[], Execution]
_OTHER_SCALE = 10


def open_loop(learner: Learner, source: Source, replays: Replays, how: _How) -> Loop:
    """Open `source`, and build the agent for it."""
    if isinstance(source, Dataset | tf.data.Dataset):
        return _open_logged(learner, source, replays, how)
    spec, config = learner.batch_spec(), learner.config
    if isinstance(spec, RolloutSpec) and spec.episodes:
        wanted = min(config.num_envs, spec.episodes)
        envs = open_for_training(source, wanted, config.seed, spec.steps)
    else:
        envs = open_for_training(source, config.num_envs, config.seed)
        if not learner.built:
            learner.config = dataclasses.replace(config, num_envs=envs.num_envs)
    try:
        learner.task.require_fit(envs, states_wrappers(source), training=True)
        if not learner.built:
            learner.build(envs.spaces)
        return _online_loop(learner, envs, replays, how)
    except BaseException:
        if isinstance(envs, Bridge):
            envs.close()
        raise


def _online_loop(learner: Learner, envs: Bridge | Simulator, replays: Replays, how: _How) -> Loop:
    spec = learner.batch_spec()
    if isinstance(spec, RolloutSpec) and spec.episodes:
        quota = math.ceil(spec.episodes / envs.num_envs)
        steps = quota * min(spec.steps, envs.time_limit or spec.steps)
        return OnPolicyLoop(learner, how(), envs, steps, quota)
    if isinstance(spec, RolloutSpec):
        return OnPolicyLoop(learner, how(), envs, spec.steps)
    return ReplayLoop(learner, how(), envs, replays)


def steps_of(learner: Learner, dataset: Dataset) -> Experience:
    """Build the agent for `dataset`, and give its steps in the policy's units."""
    if not isinstance(dataset, Dataset):
        raise InputError(f"Expected a tfrl.Dataset, got a {type(dataset).__name__}.")
    if not dataset.has_rewards and getattr(learner, "needs_rewards", True):
        raise InputError(
            'The log has no rewards, so only cloning (`algo="bc"`) can learn from it. If it has '
            'them, name them as in `columns="rewards=NAME"`.'
        )
    own = matching.spaces_of(dataset)
    _require_same_masking(learner, dataset.action_masks is not None)
    if learner.built:
        dataset = matching.conform(dataset, learner.spaces)
        columns = {**own.columns, **learner.spaces.columns}
        learner.spaces = dataclasses.replace(learner.spaces, columns=columns)
    else:
        learner.build(own)
    logged = vars(dataset)
    if getattr(learner.batch_spec(), "n_step", 1) > 1:
        # A sum of rewards must not run on into a row that does not follow, as in shuffled rows.
        seen, reached = dataset.observations, dataset.next_observations
        jumps = find_jumps(dataset.observation_space, seen, reached, np.arange(len(dataset)))
        logged = logged | {"truncated": dataset.truncated | (jumps & ~dataset.terminated)}
    return from_logged(learner.spaces, logged)


def _open_logged(
    learner: Learner, source: Dataset | tf.data.Dataset, replays: Replays, how: _How
) -> Loop:
    spec = replays.spec
    if getattr(spec, "hindsight_goals", 0):
        raise InputError(
            "`hindsight_goals` needs an environment's compute_reward. Give the dataset to "
            "fill_replay, and the environment to fit."
        )
    if isinstance(source, Dataset):
        steps = steps_of(learner, source)
        fit_normalizers(learner, steps)
        return DatasetLoop(learner, how(), replays.make_log(steps))
    if not isinstance(spec, TransitionSpec) or spec.n_step > 1 or spec.priority_exponent:
        raise InputError(
            "A tf.data.Dataset gives single transitions in its own order, so sequences, `n_step` "
            "and `priority_exponent` need a tfrl.Dataset. For IQL, set `n_step=1`."
        )
    rows = stream.rows_of(source)
    first = stream.preview(rows)
    _require_same_masking(learner, "action_masks" in first)
    if not learner.built:
        learner.build(matching.with_observed_mask(stream.infer_spaces(first), first))
    replays.require_learnable_from_log()
    matching.check_batch(first, learner.spaces)
    fit_normalizers(learner, from_logged(learner.spaces, first))
    return StreamLoop(learner, how(), rows, spec.size)


def _require_same_masking(learner: Learner, masked: bool) -> None:
    if not learner.built or learner.spaces.masked == masked or learner.spaces.mask_observed:
        return
    if masked:
        raise InputError(
            "The log has action masks, but the agent was built without them and would ignore "
            "them. Let the log build the agent, or use an environment that gives masks too."
        )
    raise InputError(
        "The agent obeys action masks, which this log does not hold. If it has them, name them "
        'as in `columns="action_mask=NAME"`.'
    )


def fit_normalizers(learner: Learner, steps: Experience) -> None:
    """Take the statistics of a log that replaces any other, unless the networks rely on the old.

    Rewards on quite another scale are no use to a critic in the old units, so it learns anew.
    """
    if learner.clock.is_untrained():
        for moments in learner.preprocessor.moments.values():
            moments.reset()
        learner.preprocessor.update(steps.observation, steps.valid)
    moments = learner.scale_rewards.moments
    old, new = float(moments.root_mean_square()), float(np.sqrt(np.mean(np.square(steps.reward))))
    is_alike = not new or old / _OTHER_SCALE < new < old * _OTHER_SCALE
    if not (int(learner.clock.updates) and is_alike):
        moments.reset()
        learner.scale_rewards.update(steps.reward, steps.valid)
