"""Knowing an episode again, whatever file it is in and however that file has grown.

An identity is a hash, so it also serves as a fair coin for holding episodes out. Agents store
identities, so the arithmetic here is part of their format.
"""

import dataclasses
import hashlib
from typing import Self

import numpy as np
import pandas as pd

from tfrl.datasets.dataset import Dataset
from tfrl.spaces.labels import key_of, labels_by_part
from tfrl.spaces.leaves import leaves, pick

# An episode goes by its first steps, since the last one in a file may still be going on.
_FIRST_STEPS = 16
# One that repeats an earlier episode goes by this many of those before it too.
_NEIGHBOURS = 256
_NUMBERS_AT_ONCE = 2**22
_ODD = 0x9E3779B97F4A7C15
_MOST_REMEMBERED = 2**18
# Fewer repeats than this can match by chance, at the very start of two logs.
_TELLING_REPEATS = 10


def identify(dataset: Dataset) -> np.ndarray:
    """A uint64 for each episode. It is odd if the episode repeats an earlier one in its log."""
    lengths = dataset.episode_lengths
    if dataset.origin and len(dataset.origin.episode_ids) == len(lengths):
        return dataset.origin.episode_ids
    ages = np.arange(len(dataset)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    rows = np.flatnonzero(ages < _FIRST_STEPS)
    firsts, ages = np.flatnonzero(ages[rows] == 0), ages[rows].astype(np.uint64)
    # Rewards are left out, so that a log keeps its split when it is judged by another measure.
    steps = _mixed(_of_rows(dataset, "observation", rows)) + _of_rows(dataset, "action", rows)
    contents = np.add.reduceat(_mixed(steps + ages), firsts)
    outcomes = _mixed(contents + np.add.reduceat(_of_numbers(dataset.rewards[rows]), firsts))
    ids = contents & ~np.uint64(1)
    for span in (_NEIGHBOURS, len(ids)):
        if (repeats := pd.Index(ids).duplicated()).any():
            ids = np.where(repeats, _with_earlier(outcomes, span) | np.uint64(1), ids)
    return ids


def coins(ids: np.ndarray) -> np.ndarray:
    """Identities as numbers that are uniform from 0 to 1."""
    return ids / 2.0**64


@dataclasses.dataclass(frozen=True, eq=False)
class SeenEpisodes:
    """The episodes that an agent has learned from. Of very many it keeps the lowest identities."""

    ids: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))

    def including(self, ids: np.ndarray) -> Self:
        return type(self)(np.union1d(self.ids, ids)[:_MOST_REMEMBERED])

    def unseen(self, ids: np.ndarray) -> np.ndarray:
        """Which of a log's episodes are known to be new to the agent."""
        matches, repeats = np.isin(ids, self.ids), ids % 2 == 1
        is_full = len(self.ids) == _MOST_REMEMBERED
        known = ids <= self.ids[-1] if is_full else np.ones(len(ids), bool)
        # Where short episodes often repeat, a fresh log holds some of the same ones by chance.
        chance = 3 * max(repeats.mean(), (self.ids % 2).sum() / max(len(self.ids), 1))
        overlaps = (matches & ~repeats).sum() > chance * (known & ~repeats).sum()
        overlaps |= (matches & repeats).sum() >= _TELLING_REPEATS
        return known & ~matches if overlaps else np.ones(len(ids), bool)


def _of_rows(dataset: Dataset, role: str, rows: np.ndarray) -> np.ndarray:
    """It depends on neither the order of the columns nor the numbers that stand for labels."""
    hashes = np.zeros(len(rows), np.uint64)
    for path, leaf in leaves(getattr(dataset, f"{role}_space"), role=role).items():
        values = pick(getattr(dataset, f"{role}s"), path).reshape(len(dataset), -1)
        if labelled := labels_by_part(leaf):
            for column, labels in zip(values[rows].T, labelled, strict=True):
                hashes += np.array(list(map(_of_label, labels)), np.uint64)[column]
            continue
        block = max(_NUMBERS_AT_ONCE // values.shape[1], 1)
        for start in range(0, len(rows), block):
            part = slice(start, start + block)
            hashes[part] += _of_numbers(values[rows[part]]).sum(axis=1)
    return hashes


def _of_label(label: str) -> int:
    return int.from_bytes(hashlib.blake2b(key_of(label).encode(), digest_size=8).digest())


def _of_numbers(values: np.ndarray) -> np.ndarray:
    # Adding zero makes the two zeros one.
    with np.errstate(over="ignore"):
        rounded = np.nan_to_num(values.astype(np.float32), nan=np.inf) + np.float32(0)
    return _mixed(rounded.view(np.uint32).astype(np.uint64))


def _mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's step, in which each bit of the input changes half of the output's."""
    bits = bits + np.uint64(_ODD)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def _with_earlier(hashes: np.ndarray, span: int) -> np.ndarray:
    """A rolling polynomial hash of each one and those before it, `span` in all."""
    powers, inverses = (
        np.cumprod(np.full(len(hashes), base, np.uint64)) for base in (_ODD, pow(_ODD, -1, 2**64))
    )
    sums = np.cumsum(hashes * inverses)
    sums[span:] -= sums[:-span].copy()
    return _mixed(sums * powers)
