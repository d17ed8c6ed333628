"""An agent's spaces, with room for what another log holds. All that they had keeps its place."""

import dataclasses
import warnings

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from tfrl.datasets.dataset import Dataset, abbreviate
from tfrl.datasets.matching import as_labelled, column_order, spaces_of
from tfrl.datasets.retyping import retyped
from tfrl.spaces.labels import LabelledDiscrete, extended, labels_by_part, with_labels
from tfrl.spaces.leaves import leaves, pick, with_leaf, written
from tfrl.spaces.readings import Readings, has_gaps
from tfrl.spaces.spaces import Spaces

# Up to the first many labels get a one-hot vector, which may grow to the second.
_ONE_HOT_LABELS, _MOST_ONE_HOT = 200, 2000
# A user's body is built for one-hot vectors.
MOST_LABELS_FOR_A_BODY = 1000
# An optimizer's step takes time for every row of an embedding.
MOST_EMBEDDED = 2**15
# In a log of fewer than this many rows for each count, a label needs a lower count to be common.
_ROWS_A_COUNT = 1000


def with_room_for(spaces: Spaces, dataset: Dataset) -> Spaces:
    """With the log's new labels, and its new columns with gaps."""
    theirs = spaces_of(retyped(dataset, spaces))
    grown = {}
    for role in ("observation", "action"):
        space, others = getattr(spaces, role), leaves(getattr(theirs, role), role=role)
        for path, leaf in leaves(space, role=role).items():
            if path in others and leaf.shape == others[path].shape:
                order = column_order(f"{role}s", spaces, theirs) if leaf.shape else None
                adds_ids = role == "action" and is_of_a_table(spaces)
                space = with_leaf(space, path, _with_room(leaf, others[path], order, adds_ids))
        grown[role] = space
    return dataclasses.replace(spaces, **grown)


def is_of_a_table(spaces: Spaces) -> bool:
    """Whether a log gave these spaces, so that they hold only what it happened to show."""
    return any(isinstance(leaf, Readings | LabelledDiscrete) for leaf in spaces.leaves.values())


def _with_room(ours: Space, theirs: Space, order: list[int] | None, adds_ids: bool) -> Space:
    if isinstance(ours, Readings) and isinstance(theirs, Readings) and has_gaps(theirs):
        return ours.with_gaps([order.index(gap) if order else gap for gap in theirs.gaps])
    if mine := labels_by_part(ours):
        others = labels_by_part(as_labelled(theirs, like=ours))
        others = [others[part] for part in order] if others and order else others
        return with_labels(ours, list(map(extended, mine, others))) if others else ours
    if adds_ids and type(ours) is type(theirs) is Discrete:
        assert isinstance(ours, Discrete) and isinstance(theirs, Discrete)
        return Discrete(max(ours.n, theirs.start + theirs.n - ours.start), start=ours.start)
    return ours


def with_common_labels(
    spaces: Spaces, dataset: Dataset, least_count: int, *, is_new: bool, has_bodies: bool
) -> Spaces:
    """Each label that `dataset`, which is in `spaces`, holds often enough gets its own input."""
    observation, least = (
        spaces.observation,
        np.clip(len(dataset) // _ROWS_A_COUNT, 1, least_count or 1),
    )
    for path, leaf in leaves(observation).items():
        if not isinstance(leaf, LabelledDiscrete):
            continue
        fits_a_body = leaf.n <= MOST_LABELS_FOR_A_BODY and (has_bodies or not least_count)
        if fits_a_body if is_new else has_bodies or leaf.common is None:
            continue
        counts = np.bincount(pick(dataset.observations, path), minlength=leaf.n)
        common = [] if is_new else leaf.common or []
        counts[common] = 0
        new = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= least)]
        embedded = len(new) > _ONE_HOT_LABELS and not has_bodies if is_new else leaf.embedded
        most = (
            MOST_EMBEDDED if embedded else MOST_LABELS_FOR_A_BODY if has_bodies else _MOST_ONE_HOT
        )
        common = [*common, *np.sort(new[: most - len(common)]).tolist()]
        leaf = LabelledDiscrete(leaf.labels, leaf.numeric, common, embedded)
        observation = with_leaf(observation, path, leaf)
    return dataclasses.replace(spaces, observation=observation)


def warn_of_absent_labels(spaces: Spaces, dataset: Dataset) -> None:
    """Of those that the agent has learned, in a `dataset` that is in `spaces`."""
    for path, leaf in leaves(spaces.observation).items():
        # Of very many labels, any log lacks some.
        if isinstance(leaf, LabelledDiscrete) and not leaf.embedded:
            counts = np.bincount(pick(dataset.observations, path), minlength=leaf.n)
            absent = np.flatnonzero((counts == 0) & (leaf.inputs()[:-1] >= 0))
            if names := [repr(leaf.labels[place]) for place in absent]:
                warnings.warn(
                    f"This log lacks {abbreviate(names)} in {written(path)}, so the agent may "
                    "forget what it does for them, and no verdict on this log covers them. To "
                    "prevent that, train on the earlier logs and this one together.",
                    stacklevel=1,
                )
