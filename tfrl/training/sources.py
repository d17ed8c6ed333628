"""Choosing a loop, from the batch that an agent declares and from what `fit` is given."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import Experience, from_logged
from tfrl.batches.specs import RolloutSpec, TransitionSpec
from tfrl.datasets import names, stream
from tfrl.datasets.dataset import Dataset, find_jumps
from tfrl.envs.making import Env, open_for_training
from tfrl.errors import InputError
from tfrl.spaces.spaces import Spaces
from tfrl.training.execution import Execution
from tfrl.training.learner import Learner, adopt
from tfrl.training.loop import Loop
from tfrl.training.offline import DatasetLoop, StreamLoop
from tfrl.training.online import OnPolicyLoop, ReplayLoop
from tfrl.training.replays import Replays

Source: TypeAlias = Env | Dataset | tf.data.Dataset
# How to run, which is known only once the agent is built.
_How = Callable[[], Execution]


def open_loop(learner: Learner, source: Source, replays: Replays, how: _How) -> Loop:
    """Open `source`, and build the agent for it."""
    if isinstance(source, Dataset | tf.data.Dataset):
        return _open_logged(learner, source, replays, how)
    spec, config = learner.batch_spec(), learner.config
    if isinstance(spec, RolloutSpec) and spec.episodes:
        wanted = min(config.num_envs, spec.episodes)
        envs = open_for_training(source, wanted, config.seed, spec.steps)
        adopt(learner, envs.spaces)
        quota = math.ceil(spec.episodes / envs.num_envs)
        steps = quota * min(spec.steps, envs.time_limit or spec.steps)
        return OnPolicyLoop(learner, how(), envs, steps, quota)
    envs = open_for_training(source, config.num_envs, config.seed)
    if not learner.built:
        learner.config = dataclasses.replace(config, num_envs=envs.num_envs)
    adopt(learner, envs.spaces)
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
    masked = dataset.action_masks is not None
    _require_same_masking(learner, masked)
    columns = names.worth_keeping(dataset.columns)
    adopt(learner, Spaces(dataset.observation_space, dataset.action_space, masked, columns))
    names.require_same_places(learner.spaces.columns, dataset.columns)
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
        _fit_normalizers(learner, steps)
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
        learner.build(stream.infer_spaces(first))
    replays.require_learnable_from_log()
    _fit_normalizers(learner, from_logged(learner.spaces, first))
    return StreamLoop(learner, how(), rows, spec.size)


def _require_same_masking(learner: Learner, masked: bool) -> None:
    if not learner.built or learner.spaces.masked == masked:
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


def _fit_normalizers(learner: Learner, steps: Experience) -> None:
    """From the first data alone: once learning has begun, the networks rely on them."""
    if learner.clock.is_untrained():
        learner.preprocessor.update(steps.observation, steps.valid)
    if not int(learner.clock.updates):
        learner.scale_rewards.update(steps.reward, steps.valid)
