"""An Elo rating for an agent that plays itself, from games against frozen earlier versions."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.envs.players.opening import SeatBridge
from tfrl.envs.players.seats import RANDOM
from tfrl.runtime.buffer import within
from tfrl.training import evaluation
from tfrl.training.learner import Learner, State
from tfrl.training.versions import Version

_RUNGS, _GAMES = 2, 100
# Two greedy policies would repeat one game. Both slip as often, so equal ones still score evenly.
_SLIPS = 0.1
# This lead wins 60% of the points, which is more than chance gives in those games.
_NEW_RUNG = 70.0
_ELO_A_LOGIT = 400 / math.log(10)
_NEWTON_STEPS = 100


class Ladder:
    """Random play is rated 0. A version that passes the top rung is frozen, with its rating."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._rungs = learner, [Version(learner) for _ in range(_RUNGS)]
        # A rung that is still at 0 stands for random play.
        self._ratings = tf.Variable(tf.zeros([_RUNGS], tf.float64), trainable=False)

    @property
    def state(self) -> State:
        state = {"ratings": self._ratings}
        for index, rung in enumerate(self._rungs):
            state |= within(f"rungs/{index}", rung.state)
        return state

    def rate(self, bridge: SeatBridge) -> dict[str, float]:
        table, ratings, points = bridge.table, self._ratings.numpy(), []
        table.own_slips = table.opponent_slips = _SLIPS
        for index, rung in enumerate(self._rungs):
            table.asked = rung if ratings[index] else RANDOM
            seed = evaluation.VALIDATION_SEED + index * _GAMES
            games = evaluation.play(self._learner.policy(), bridge, _GAMES, seed, info_metrics=())
            points.append((games["outcome"].to_numpy() + 1) / 2)
        rating, margin = performance(points, ratings)
        if rating >= ratings.max() + _NEW_RUNG:
            self._rungs[lowest := int(ratings.argmin())].take_present_weights()
            self._ratings.scatter_nd_update([[lowest]], [rating])
        return {"rating": rating, "rating_margin": margin}


def performance(points: Sequence[np.ndarray], ratings: np.ndarray) -> tuple[float, float]:
    """The rating at which these points are expected, and half the width of its 95% interval.

    `points` holds 1, 0.5 or 0 for each game against the opponent of each of `ratings`. A win and
    a loss are added against each, so that a clean sweep has a finite rating.
    """
    played = [np.append(each, [0, 1]) for each in points]
    counts, total = np.array([len(each) for each in played]), sum(map(np.sum, played))
    rating = float(np.mean(ratings))
    for _ in range(_NEWTON_STEPS):
        expected = 1 / (1 + np.exp((ratings - rating) / _ELO_A_LOGIT))
        slope = counts @ (expected * (1 - expected)) / _ELO_A_LOGIT
        rating += float(np.clip((total - counts @ expected) / slope, -_ELO_A_LOGIT, _ELO_A_LOGIT))
    deviation = math.sqrt(sum(len(each) * each.var() for each in played))
    return rating, float(1.96 * deviation / slope)
