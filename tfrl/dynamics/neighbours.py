"""The logged step that is most like a given one, and whether it is near enough to count."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from tfrl.batches.experience import Experience
from tfrl.dynamics.episodes import FOLDS
from tfrl.dynamics.features import StateFeatures
from tfrl.dynamics.regression import Regression
from tfrl.spaces.spaces import Observation, Spaces

# Distances are in standard deviations of the log. Another choice is never near.
_OTHER_CATEGORY, _OTHER_CHOICE = 3.0, 1e4
_ALWAYS_NEAR, _SAME = 0.4, 1e-4
# A step is far if it is further from the log than this share of the log's own steps are.
_USUAL = 0.995
# A query is moved by this much noise, so that many rows can answer it.
_JITTER = 0.2
_RANGE_SLACK = 0.1
# Whitening stretches no direction by more than the root of the inverse of this.
_LEAST_VARIANCE, _MOST_AXES = 0.02, 32
# With the bounds at -1 and 1, amounts this close count as alike even if the logger never varied.
_LEAST_NOISE = 0.02
_MOST_MODELLED_CHOICES, _PROBES = 200, 400
# A neighbour may be this much further than the nearest, which is far quicker in many dimensions.
_TOLERANCE = 1.0
_SIDES = ("above", "below")
COVERED = -1


class Match(NamedTuple):
    """For each query, a logged row. `causes` is COVERED, or an index of `Neighbours.causes`."""

    rows: np.ndarray
    causes: np.ndarray


class Neighbours:
    """Steps are alike if their choices are equal, and their states and amounts are near.

    Amounts are measured from what the logger would do in that state, so a logger with little noise
    covers little.

    Attributes:
        causes: The ways to leave the log, in words.
    """

    def __init__(
        self, spaces: Spaces, steps: Experience, folds: np.ndarray, features: StateFeatures
    ) -> None:
        self._features, self._choices = features, spaces.actions.choices
        states, actions = features(steps.observation), steps.action
        self._fit_logger(np.hstack(states), actions)
        surprises = self._surprises(np.hstack(states), actions)[0]
        self._noise = np.maximum(surprises.std(axis=0), _LEAST_NOISE)
        numbers = np.hstack([states[0], surprises / self._noise])
        variances, axes = np.linalg.eigh(numbers.T @ numbers / len(numbers))
        self._whitening = (axes / np.sqrt(np.abs(variances) + _LEAST_VARIANCE))[:, -_MOST_AXES:]
        points, checked, _ = self._locate(steps.observation, actions)
        self._lowest, self._highest = checked.min(axis=0), checked.max(axis=0)

        # Equal steps are one point of the tree, and any of their rows may answer.
        places = numbered(points)
        self._rows, self._counts = np.argsort(places), np.bincount(places)
        self._starts = np.cumsum(self._counts) - self._counts
        self._tree = KDTree(points[self._rows[self._starts]], balanced_tree=False)
        self._furthest = self._usual_distance(points, places, folds)
        self.causes = self._causes(states[0].shape[1], checked.shape[1])

    def __call__(
        self, seen: Observation, actions: np.ndarray, random: np.random.Generator
    ) -> Match:
        points, checked, is_unusual = self._locate(seen, actions)
        distances, places = self._tree.query(points, eps=_TOLERANCE)
        if (loose := (distances > _SAME) | (self._counts[places] == 1)).any():
            moved, width = points[loose], self._whitening.shape[1]
            moved[:, :width] += random.normal(0, _JITTER, (len(moved), width))
            places[loose] = self._tree.query(moved, eps=_TOLERANCE)[1]
        rows = self._rows[self._starts[places] + random.integers(self._counts[places])]

        is_foreign = is_unusual | (distances > _OTHER_CHOICE / 2)
        flags = [checked > self._highest + _RANGE_SLACK, checked < self._lowest - _RANGE_SLACK]
        sides = np.stack(flags, axis=-1).reshape(len(rows), -1)
        strays = np.column_stack([is_foreign, sides, distances > self._furthest])
        return Match(rows, np.where(strays.any(axis=1), strays.argmax(axis=1), COVERED))

    def _fit_logger(self, states: np.ndarray, actions: np.ndarray) -> None:
        """Learn the logger's mean amounts, and a score that rises with each choice's chance."""
        parts, width = len(self._choices), sum(self._choices)
        self._scored = width if width <= _MOST_MODELLED_CHOICES else 0
        taken = np.zeros((len(actions), self._scored), bool)
        if self._scored:
            np.put_along_axis(taken, self._places(actions), True, axis=1)
        self._logger = Regression(states, np.hstack([taken, actions[:, parts:]], dtype=np.float32))
        # The rule of common support: nearly every step that made a choice scored above its floor.
        scores = self._logger(states)[:, : self._scored]
        pairs = zip(scores.T, taken.T, strict=True)
        floors = np.array([np.quantile(each[at], 0.01) if at.any() else 0 for each, at in pairs])
        self._floors = np.where(floors > 0, 0.8 * floors, -np.inf)

    def _places(self, actions: np.ndarray) -> np.ndarray:
        """Of each part's choice, among all the choices side by side."""
        starts = np.cumsum(self._choices, dtype=np.int64) - self._choices
        return actions[:, : len(starts)].astype(np.int64) + starts

    def _surprises(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The amounts less the logger's, and whether it would never make these choices."""
        scores, amounts = np.split(self._logger(states), [self._scored], axis=1)
        is_unusual = np.zeros(len(actions), bool)
        if self._scored:
            is_unusual |= np.take_along_axis(scores < self._floors, self._places(actions), 1).any(1)
        return actions[:, len(self._choices) :] - amounts, is_unusual

    def _locate(self, seen: Observation, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Points in the tree's space, the numbers whose range is checked, and unusual choices."""
        readings, categories = self._features(seen)
        surprises, is_unusual = self._surprises(np.hstack([readings, categories]), actions)
        numbers = np.hstack([readings, surprises / self._noise])
        white, choices = numbers @ self._whitening, actions[:, : len(self._choices)]
        points = np.hstack([white, _OTHER_CATEGORY * categories, _OTHER_CHOICE * choices])
        return points, np.hstack([numbers, white]), is_unusual

    def _usual_distance(self, points: np.ndarray, places: np.ndarray, folds: np.ndarray) -> float:
        """How far the log's own steps are from those of other episodes, at most."""
        found = [np.zeros(1)]
        for fold in range(FOLDS):
            others, own = np.unique(places[folds != fold]), np.flatnonzero(folds == fold)
            if len(others) and len(own):
                tree = KDTree(self._tree.data[others], balanced_tree=False)
                probes = np.random.default_rng(0).permutation(own)[:_PROBES]
                found.append(tree.query(points[probes], eps=_TOLERANCE)[0])
        distances = np.concatenate(found)
        distances = distances[distances < _OTHER_CHOICE / 2]
        # Where steps recur exactly, the numbers may be names, whose neighbours mean nothing.
        if np.mean(distances <= _SAME) >= 0.98:
            return _SAME
        furthest = max(float(np.quantile(distances, _USUAL)), _ALWAYS_NEAR) + _SAME
        is_one_label = len(self._features.sizes) == 1 and not self._features.names
        return min(furthest, _OTHER_CATEGORY / 2) if is_one_label else furthest

    def _causes(self, readings: int, checked: int) -> list[str]:
        names, amounts = self._features.names, len(self._noise)
        elsewhere = "it reaches states, or acts in them, unlike any logged step"
        sides = [
            *(f"{name!r} goes {side} its logged range" for name in names for side in _SIDES),
            *[elsewhere] * 2 * (readings - len(names)),
            *(
                f"its action{f'[{index}]' * (amounts > 1)} is {side} those logged in such states"
                for index in range(amounts)
                for side in _SIDES
            ),
            *[elsewhere] * 2 * (checked - readings - amounts),
        ]
        return ["it makes a choice that the log lacks in such states", *sides, elsewhere]


def numbered(rows: np.ndarray) -> np.ndarray:
    """Equal rows get equal numbers, counted from zero."""
    whole = np.ascontiguousarray(rows).view(np.dtype((np.void, rows[0].nbytes)))
    return np.unique(whole.ravel(), return_inverse=True)[1]
