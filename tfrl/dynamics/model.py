"""Playing a policy in a model of a log.

Each simulated step takes the outcome of a logged step like it, so noise, rare events and
terminations are the log's own. A regression adds what the gap between the two steps changes, as in
Abadie and Imbens 2011, "Bias-Corrected Matching Estimators for Average Treatment Effects". Without
that, a slow drift would be lost in the gaps.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import Experience, from_logged
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.growth import with_room_for
from tfrl.dynamics.episodes import Episodes
from tfrl.dynamics.features import StateFeatures, coded
from tfrl.dynamics.neighbours import COVERED, Neighbours
from tfrl.dynamics.regression import Regression
from tfrl.serving.signatures import Policy, in_slices
from tfrl.spaces.leaves import is_image, leaves
from tfrl.spaces.spaces import Observation, Spaces

_FEWEST_STEPS, _MOST_STEPS, _STEPS_A_ROW, _FEWEST_EPISODES = 20_000, 60_000, 3, 64
_SMALLEST_DISCOUNT, _LONGEST_EPISODE = 1e-3, 5000
_ROWS_AT_ONCE = 4096
# A reading that spends this share of the log at its highest or lowest value cannot pass it.
_AT_A_BOUND = 0.01


class Visits(NamedTuple):
    """Simulated steps. A sum of anything times `weights` is its mean discounted sum an episode.

    Attributes:
        rows: The logged step that each one followed.
        remaining: The steps left to its episode's horizon, itself included.
        causes: COVERED, or the index of the way in which it has left the log.
    """

    episodes: np.ndarray
    ages: np.ndarray
    remaining: np.ndarray
    rows: np.ndarray
    causes: np.ndarray
    rewards: np.ndarray
    weights: np.ndarray

    @property
    def strays(self) -> np.ndarray:
        return self.causes != COVERED

    @property
    def strayed_share(self) -> float:
        return float(np.average(self.strays, weights=self.weights))

    def mean_return(self) -> float:
        return float(self.weights @ self.rewards)

    def strays_by_step(self, points: int = 50) -> dict[str, list[float]]:
        """The share of episodes that are outside the log, at up to `points` of their steps."""
        width = -(-(self.ages.max() + 1) // points)
        shares = np.bincount(self.ages // width, self.strays) / np.bincount(self.ages // width)
        return {"steps": (1 + width * np.arange(len(shares))).tolist(), "shares": shares.tolist()}


def can_follow(dataset: Dataset) -> bool:
    """Whether a `LogModel` can play policies in this log, whatever the discount."""
    longest, has_images = (
        dataset.episode_lengths.max(),
        any(map(is_image, leaves(dataset.observation_space).values())),
    )
    return longest <= (1 if has_images else _LONGEST_EPISODE)


def spaces_to_judge_in(spaces: Spaces, dataset: Dataset) -> Spaces:
    """A policy takes an unknown label as a rare one, but its mask has a fixed width."""
    grown = with_room_for(spaces, dataset)
    return dataclasses.replace(grown, action=spaces.action) if spaces.masked else grown


def actions_of(policy: Policy, spaces: Spaces, seen: Observation, seeds: np.ndarray) -> np.ndarray:
    """What `policy` does, in a policy's units."""
    outputs = in_slices(policy, {**seen, "seed": seeds}, _ROWS_AT_ONCE)
    return spaces.actions.from_env(spaces.actions.unflatten(outputs)).numpy()


def action_gap(spaces: Spaces, actions: np.ndarray, others: np.ndarray) -> float:
    """The mean over an action's parts: whether a choice differs, or a share of a range."""
    gaps = np.abs(actions - others)
    is_choice = np.arange(gaps.shape[1]) < len(spaces.actions.choices)
    return float(np.mean(np.where(is_choice, gaps > 0, gaps / 2)))


class LogModel:
    """`dataset` is in `spaces` already.

    Attributes:
        steps: The log as NumPy arrays, with its actions in a policy's units.
        obstacle: Why no policy can be played in it, if so.
    """

    def __init__(self, spaces: Spaces, dataset: Dataset, gamma: float) -> None:
        self.spaces, self.episodes = spaces, Episodes(dataset, gamma)
        self.steps: Experience = tf.nest.map_structure(
            np.asarray, from_logged(spaces, vars(dataset))
        )
        self._features = StateFeatures(spaces, self.steps.observation)
        self._length = self.episodes.reach
        if 0 < gamma < 1:
            self._length = min(self._length, 1 + int(math.log(_SMALLEST_DISCOUNT, gamma)))
        self.obstacle = self._obstacle()
        if not self.obstacle:
            self.neighbours = Neighbours(spaces, self.steps, self.episodes.folds, self._features)
            self._fit_outcomes()

    def play(self, policy: Policy) -> Visits:
        """Episodes from the log's first states. Every policy gets the same random numbers."""
        episodes, steps, random = self.episodes, self.steps, np.random.default_rng(0)
        # Many more steps than the log has would only follow the same rows again.
        budget = min(_MOST_STEPS, max(_STEPS_A_ROW * len(steps.reward), _FEWEST_STEPS))
        count = max(budget // self._length, _FEWEST_EPISODES)
        firsts = np.resize(random.permutation(episodes.firsts), count)
        playing, remaining = np.arange(count), episodes.remaining[firsts]
        seen, visits = _take(steps.observation, firsts), []
        for age in range(self._length):
            actions = actions_of(
                policy, self.spaces, seen, random.integers(2**63, size=len(playing))
            )
            rows, causes = self.neighbours(seen, actions, random)
            rewards, reached = self._outcomes(seen, actions, rows, random)
            ages, weights = (np.full(len(rows), x) for x in (age, episodes.gamma**age / count))
            visits.append(Visits(playing, ages, remaining, rows, causes, rewards, weights))
            if not (going := ~steps.terminated[rows] & (remaining > 1)).any():
                break
            playing, remaining, seen = playing[going], remaining[going] - 1, _take(reached, going)
        return Visits(*map(np.concatenate, zip(*visits, strict=True)))

    def _obstacle(self) -> str:
        if self._features.images and self._length > 1:
            return "Where a policy goes cannot be followed in images."
        if self._length > _LONGEST_EPISODE:
            return (
                f"A policy is followed for at most {_LONGEST_EPISODE:,} steps. Give a lower "
                "`gamma`, or cut the episodes with `max_episode_steps`."
            )
        return ""

    def _fit_outcomes(self) -> None:
        steps, features = self.steps, self._features
        inputs = self._inputs(steps.observation, steps.action)
        self._rewards = Regression(inputs, steps.reward[:, None])
        self._fitted_rewards = self._rewards(inputs)[:, 0]
        self._reward_range = steps.reward.min(), steps.reward.max()
        self._changes = None
        if self._length == 1 or not features.names or steps.terminated.all():
            return
        before, after = map(features.readings, (steps.observation, steps.next_observation))
        self._changes = Regression(inputs[~steps.terminated], (after - before)[~steps.terminated])
        self._residuals = after - before - self._changes(inputs)
        self._is_whole = (after == np.round(after)).all(axis=0)
        self._lowest, self._highest = (
            np.where((after == edge).mean(axis=0) >= _AT_A_BOUND, edge, beyond)
            for edge, beyond in ((after.min(axis=0), -1e30), (after.max(axis=0), 1e30))
        )

    def _outcomes(
        self, seen: Observation, actions: np.ndarray, rows: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, Observation]:
        inputs, reached = self._inputs(seen, actions), _take(self.steps.next_observation, rows)
        change = self._rewards(inputs)[:, 0] - self._fitted_rewards[rows]
        rewards = np.clip(self.steps.reward[rows] + change, *self._reward_range)
        if not self._changes:
            return rewards, reached
        readings = self._features.readings(seen) + self._changes(inputs) + self._residuals[rows]
        rounded = np.floor(readings + random.uniform(0.01, 0.99, readings.shape))
        readings = np.clip(np.where(self._is_whole, rounded, readings), self._lowest, self._highest)
        return rewards, self._features.with_readings(reached, readings)

    def _inputs(self, seen: Observation, actions: np.ndarray) -> np.ndarray:
        sizes = self.spaces.actions.choices
        choices, amounts = np.split(actions, [len(sizes)], axis=1)
        readings, categories = self._features(seen)
        # Far outside the log nothing is known anyway, and an unstable model must not overflow.
        return np.hstack([np.clip(readings, -30, 30), categories, coded(choices, sizes), amounts])


def _take(seen: Observation, rows: np.ndarray) -> Observation:
    return {name: leaf[rows] for name, leaf in seen.items()}
