"""A run's log in three parts: to learn from, to choose an agent by, and for the verdict."""

import dataclasses
from typing import cast

import numpy as np
import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.batches.specs import TransitionSpec
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.identities import coins, identify
from tfrl.datasets.shards import ShardedDataset
from tfrl.datasets.splitting import hold_out, select, with_origin
from tfrl.dynamics.model import can_follow
from tfrl.errors import InputError
from tfrl.estimation.estimates import NO_REWARDS
from tfrl.estimation.methods import FEWEST_EPISODES
from tfrl.runs.plan import Plan
from tfrl.training.fingerprint import fingerprint

USUAL_HOLDOUT = 0.3
UNUSED_HOLDOUT = "Leave out `holdout`, whose episodes would go unused."
# Of the held-out episodes, this share gives the verdict, and the others choose the agent.
_FOR_THE_VERDICT = 2 / 3
# With fewer episodes, the agent needs them all more than the verdict does.
_FEWEST_TO_SPLIT, _FEWEST_TO_VALIDATE = 30, 3
# A larger model is hardly better, and its search for like steps is slow, the more so in wide rows.
_MOST_POOLED_ROWS, _MOST_POOLED_NUMBERS = 50_000, 400_000


@dataclasses.dataclass(frozen=True)
class RunLog:
    """The parts of a log.

    Attributes:
        pooled: The validation episodes together with training ones, unless they are many already.
        holdout: The share that was held out.
        fingerprint: That of the whole log.
    """

    training: Dataset
    validation: Dataset | None
    pooled: Dataset | None
    held_out: Dataset | None
    holdout: float
    description: str
    fingerprint: str

    @property
    def training_rows(self) -> int:
        shards = self.training.count if isinstance(self.training, ShardedDataset) else 1
        return shards * len(self.training)


def open_log(plan: Plan, agent: Agent) -> RunLog:
    run, known = plan.run, agent.spaces if agent.built else None
    # With a simulator there is a score, and a policy with memory can get no estimate.
    can_judge = plan.offline and isinstance(agent.batch_spec(), TransitionSpec)
    wants_verdict = can_judge and run.estimate_updates and not run.env
    share = USUAL_HOLDOUT * bool(wants_verdict) if run.holdout is None else run.holdout
    chooses = can_judge and run.eval_episodes
    edge = share * (_FOR_THE_VERDICT if chooses and run.holdout_by == "identity" else 1)
    validation = pooled = held_out = None
    if plan.offline and (large := run.large_log(known)):
        held_out, validation, rest = large.split([edge, share])
        whole = training = cast(Dataset, rest)
        held_out = held_out if training.has_rewards or run.holdout else None
    else:
        whole = training = with_origin(run.load_dataset(known))
        drawn = coins(identify(whole))
        has_verdict = (drawn < edge).sum() >= FEWEST_EPISODES
        is_enough = len(drawn) >= _FEWEST_TO_SPLIT and has_verdict
        if run.holdout is None and not (is_enough and whole.has_rewards):
            share = 0.0
        if share and run.estimate_updates and not whole.has_rewards:
            raise InputError(f"{NO_REWARDS} {UNUSED_HOLDOUT}")
        if share:
            training, held_out = hold_out(whole, share, run.holdout_by)
        in_validation = (edge <= drawn) & (drawn < share)
        if has_verdict and in_validation.sum() >= _FEWEST_TO_VALIDATE and can_follow(whole):
            validation, held_out = select(whole, in_validation), select(whole, drawn < edge)
            is_pooled = _first_from(edge, drawn, whole)
            pooled = select(whole, is_pooled) if is_pooled.sum() > in_validation.sum() else None
    if validation and not (validation.has_rewards and can_follow(validation)):
        validation = None
    lines = [whole.describe()]
    if held_out:
        lines.append(f"{len(held_out):,} transitions are held out of training, for the verdict.")
    if validation:
        lines.append(f"Another {len(validation):,} say when to stop, and which agent to keep.")
    description = "\n".join(lines)
    return RunLog(training, validation, pooled, held_out, share, description, fingerprint(whole))


def _first_from(edge: float, drawn: np.ndarray, log: Dataset) -> np.ndarray:
    """Marks the episodes whose coins come next from `edge` on, as far as there is room."""
    width = sum(part[0].size for part in tf.nest.flatten(log.observations))
    room = min(_MOST_POOLED_ROWS, _MOST_POOLED_NUMBERS // width)
    order = np.argsort(drawn)
    rows_so_far = np.cumsum((log.episode_lengths * (drawn >= edge))[order])[np.argsort(order)]
    return (drawn >= edge) & (rows_so_far <= room)
