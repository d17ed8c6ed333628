"""Parts of a log, each of whole episodes."""

import dataclasses
import numbers

import numpy as np
import tensorflow as tf

from tfrl.datasets.dataset import Dataset, Origin
from tfrl.datasets.identities import coins, identify
from tfrl.errors import InputError
from tfrl.migrations.run_folders import held_out_by_position

SPLITS = ("identity", "position")
ROW_FIELDS = (
    *("observations", "actions", "rewards", "next_observations", "terminated", "truncated"),
    *("action_masks", "next_action_masks", "action_probabilities"),
)


def hold_out(dataset: Dataset, share: float, by: str = "identity") -> tuple[Dataset, Dataset]:
    """Split a log into episodes to train on, and about a `share` of them to judge by.

    Each episode's side follows from what it holds, so it keeps that side as the log grows, moves or
    is renamed. A smaller share is part of a larger one, and either side can be split again.
    `by="position"` holds out exactly that share, but other episodes once the log has changed.
    """
    if not isinstance(dataset, Dataset):
        raise InputError(f"Expected a tfrl.Dataset, got a {type(dataset).__name__}.")
    if not isinstance(share, numbers.Real) or not 0 < share < 1:
        raise InputError(f"The share to hold out must lie between 0 and 1, not {share!r}.")
    if by not in SPLITS:
        raise InputError(f"`by` must be one of {SPLITS}, not {by!r}.")
    dataset = with_origin(dataset)
    assert dataset.origin
    ids, (low, high) = identify(dataset), dataset.origin.coin_span
    edge = low + share * (high - low)
    held = coins(ids) < edge if by == "identity" else held_out_by_position(len(ids), share)
    if held.all() or not held.any():
        raise InputError(
            f"Holding out {share:g} of {len(ids):,} episodes leaves one side with none. "
            "Change the share, or log more episodes."
        )
    spans = [(edge, high), (low, edge)] if by == "identity" else [None, None]
    return select(dataset, ~held, spans[0]), select(dataset, held, spans[1])


def with_origin(dataset: Dataset) -> Dataset:
    """The same log, with what its parts will keep of it worked out."""
    earlier = dataset.origin.reward_range if dataset.origin else ()
    extremes = [float(dataset.rewards.min()), float(dataset.rewards.max()), *earlier]
    span = dataset.origin.coin_span if dataset.origin else Origin.coin_span
    origin = Origin(identify(dataset), (min(extremes), max(extremes)), span)
    return dataclasses.replace(dataset, origin=origin)


def select(
    dataset: Dataset, chosen: np.ndarray, coin_span: tuple[float, float] | None = None
) -> Dataset:
    """The episodes that `chosen` marks, of a log that has its origin."""
    assert dataset.origin
    rows, returns = np.repeat(chosen, dataset.episode_lengths), dataset.episode_returns
    fields = {
        name: tf.nest.map_structure(lambda column: column[rows], columns)
        for name in ROW_FIELDS
        if (columns := getattr(dataset, name)) is not None
    }
    # A log also has returns for episodes too short to hold a transition.
    returns = returns[chosen] if len(returns) == len(chosen) else np.empty(0)
    origin = dataclasses.replace(
        dataset.origin,
        episode_ids=dataset.origin.episode_ids[chosen],
        coin_span=coin_span or dataset.origin.coin_span,
    )
    return dataclasses.replace(dataset, **fields, episode_returns=returns, origin=origin)
