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
from tfrl.datasets.shards import ShardedDataset
from tfrl.envs.compiled.simulator import Simulator
from tfrl.envs.making import Env, open_for_training
from tfrl.envs.players.opening import players_in
from tfrl.envs.players.pgx_games import Match
from tfrl.envs.players.seats import SELF, Table
from tfrl.envs.python.bridge import Bridge
from tfrl.envs.task import states_wrappers
from tfrl.errors import InputError
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop
from tfrl.training.offline import DatasetLoop, ShardLoop, StreamLoop
from tfrl.training.online import OnlineLoop, OnPolicyLoop, ReplayLoop
from tfrl.training.opponents import fill_match, fill_table
from tfrl.training.replays import Replays
from tfrl.training.self_play import OPPONENT_SLIPS, SelfPlay

Source: TypeAlias = Env | Dataset | tf.data.Dataset
# Rewards that are this many times larger or smaller than earlier ones are on another scale.
_OTHER_SCALE = 10


def open_loop(
    learner: Learner, source: Source, replays: Replays, self_play: Callable[[], SelfPlay]
) -> Loop:
    """Open `source`, and build the agent for it. `self_play` is called only if it is needed."""
    if isinstance(source, Dataset | tf.data.Dataset):
        return _open_logged(learner, source, replays)
    spec, config = learner.batch_spec(), learner.config
    central = getattr(config, "central_critic", False)
    if isinstance(spec, RolloutSpec) and spec.episodes:
        wanted = min(config.num_envs, spec.episodes)
        envs = open_for_training(source, wanted, config.seed, spec.steps, central)
    else:
        envs = open_for_training(source, config.num_envs, config.seed, central=central)
    try:
        learner.task.require_fit(envs, states_wrappers(source), training=True)
        if not learner.built:
            take_defaults_for(learner, envs)
            learner.build(envs.spaces)
        opponents = _seat_others(learner, envs, self_play)
        loop = _online_loop(learner, envs, replays)
        loop.self_play = opponents
        return loop
    except BaseException:
        if isinstance(envs, Bridge):
            envs.close()
        raise


def take_defaults_for(learner: Learner, envs: Bridge | Simulator) -> None:
    """Before the agent is built. In a game of several players, some of its defaults differ."""
    if players := players_in(envs):
        learner.take_defaults(learner.config_class.defaults_for(players))


def _online_loop(learner: Learner, envs: Bridge | Simulator, replays: Replays) -> OnlineLoop:
    spec = learner.batch_spec()
    if not isinstance(spec, RolloutSpec):
        return ReplayLoop(learner, envs, replays)
    if not spec.episodes:
        return OnPolicyLoop(learner, envs, spec.steps)
    quota = math.ceil(spec.episodes / envs.num_envs)
    longest = min(spec.steps, envs.time_limit or spec.steps)
    return OnPolicyLoop(learner, envs, quota * longest, quota)


def _seat_others(
    learner: Learner, envs: Bridge | Simulator, self_play: Callable[[], SelfPlay]
) -> SelfPlay | None:
    """Choose who moves for a game's other players. Returns the pool, if that is the opponent."""
    game = envs.env if isinstance(envs, Simulator) else getattr(envs, "table", None)
    if not isinstance(game, Match | Table):
        return None
    if envs.spaces.masked and not learner.spaces.masked:
        raise InputError("The game gives action masks, so build the agent for the game itself.")
    own = self_play() if game.asked == SELF else None
    opponent, game.opponent_slips = (own.pool.playing, OPPONENT_SLIPS) if own else (game.asked, 0.0)
    if isinstance(game, Match):
        fill_match(game, opponent, envs.spaces)
    else:
        fill_table(game, learner.policy(learner.stochastic), opponent, sample=True)
    return own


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
    learner.make_room_for(dataset)
    steps = _steps(learner, dataset)
    columns = {**own.columns, **learner.spaces.columns}
    learner.spaces = dataclasses.replace(learner.spaces, columns=columns)
    return steps


def _steps(learner: Learner, dataset: Dataset) -> Experience:
    dataset = matching.conform(dataset, learner.spaces)
    logged = vars(dataset)
    spec = learner.batch_spec()
    if isinstance(spec, TransitionSpec) and max((spec.n_step, *spec.lookaheads)) > 1:
        # A sum of rewards must not run on into a row that does not follow, as in shuffled rows.
        seen, reached = dataset.observations, dataset.next_observations
        jumps = find_jumps(dataset.observation_space, seen, reached, np.arange(len(dataset)))
        logged = logged | {"truncated": dataset.truncated | (jumps & ~dataset.terminated)}
    return from_logged(learner.spaces, logged)


def _open_logged(learner: Learner, source: Dataset | tf.data.Dataset, replays: Replays) -> Loop:
    spec = replays.spec
    if isinstance(spec, TransitionSpec) and getattr(learner.config, "n_step", 1) is None:
        # Longer sums would value the log's policy, which may be far from the agent's.
        spec = dataclasses.replace(spec, n_step=1)
    if getattr(spec, "hindsight_goals", 0):
        raise InputError(
            "`hindsight_goals` needs an environment's compute_reward. Give the dataset to "
            "fill_replay, and the environment to fit."
        )
    if isinstance(source, Dataset):
        steps = steps_of(learner, source)
        fit_normalizers(learner, steps)
        log = replays.make_log(steps, spec)
        if not isinstance(source, ShardedDataset):
            return DatasetLoop(learner, log)
        if log.priorities:
            raise InputError("`priority_exponent` needs a log that is small enough to hold whole.")
        return ShardLoop(learner, log, source.count, lambda at: _steps(learner, source.shard(at)))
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
    return StreamLoop(learner, rows, spec.size)


def _require_same_masking(learner: Learner, masked: bool) -> None:
    if not learner.built or learner.spaces.masked == masked or learner.spaces.mask_observed:
        return
    if masked:
        raise InputError(
            "The log has action masks, but the agent was built without them and would ignore "
            "them. Let the log build the agent, or use an environment that gives masks too."
        )
    raise InputError(matching.LACKS_MASKS)


def fit_normalizers(learner: Learner, steps: Experience) -> None:
    """Set the normalisers from a log, unless the networks have learned with the present ones.

    Rewards on quite another scale are measured anew even then, and the critic has to adapt.
    """
    if learner.clock.is_untrained():
        for moments in learner.preprocessor.moments.values():
            moments.reset()
        learner.preprocessor.update(steps.observation, steps.valid)
    if learner.largest_return:
        learner.largest_return.follow(steps, tf.constant(0.0))
    moments = learner.scale_rewards.moments
    old, new = float(moments.root_mean_square()), float(np.sqrt(np.mean(np.square(steps.reward))))
    is_alike = not new or old / _OTHER_SCALE < new < old * _OTHER_SCALE
    if not (int(learner.clock.updates) and is_alike):
        moments.reset()
        learner.scale_rewards.update(steps.reward, steps.valid)
