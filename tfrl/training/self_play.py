"""An agent's earlier versions, which it plays against."""

import numpy as np
import tensorflow as tf

from tfrl.ops import noise
from tfrl.runtime import control
from tfrl.runtime.buffer import within
from tfrl.training.learner import Learner, State
from tfrl.training.ratings import Ladder
from tfrl.training.versions import Version

POOL_SIZE = 10
# Playing only the newest version can go in circles, and playing only old ones teaches little.
_NEWEST_SHARE = 0.5
# A random move now and then leads to positions that the agent's own habits would never reach.
OPPONENT_SLIPS = 0.1
_STEPS_AN_OPPONENT = 1024


class SelfPlay:
    """What an agent that plays itself keeps between `fit` calls, and in its checkpoints."""

    def __init__(self, learner: Learner) -> None:
        self.pool, self.ladder = OpponentPool(learner), Ladder(learner)

    @property
    def state(self) -> State:
        return within("pool", self.pool.state) | within("ladder", self.ladder.state)


class OpponentPool:
    """An even sample of all the versions that training has passed through.

    Reservoir sampling keeps it even without knowing how long the run will be.

    Attributes:
        playing: The opponent in every game just now. One for all keeps the moves in one batch.
    """

    def __init__(self, learner: Learner) -> None:
        self.playing, self._learner = Version(learner), learner
        # The last row holds the newest version if the sample has not taken it.
        self._kept = [
            tf.Variable(np.stack([each.numpy()] * (POOL_SIZE + 1)), trainable=False)
            for each in self.playing.variables
        ]
        self._steps, self._versions = (
            tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(2)
        )

    @property
    def state(self) -> State:
        kept = {str(index): each for index, each in enumerate(self._kept)}
        counts = {"steps": self._steps, "versions": self._versions}
        return counts | within("kept", kept) | within("playing", self.playing.state)

    def follow(self, steps: tf.Tensor) -> None:
        """Count an iteration's steps, and change the opponent if that is due."""
        is_due = self._steps.assign_add(tf.cast(steps, tf.int64)) >= _STEPS_AN_OPPONENT
        control.when(is_due, self._change_opponent)

    def _change_opponent(self) -> None:
        self._steps.assign(0)
        count = self._versions.assign_add(1)
        keeping, tossing, drawing = noise.fork(self._learner.seeds.next(), 3)
        place = tf.minimum(noise.integers(keeping, 1, count)[0], POOL_SIZE)
        newest = tf.where(count <= POOL_SIZE, count - 1, place)
        earlier = noise.integers(drawing, 1, tf.minimum(count, POOL_SIZE))[0]
        chosen = tf.where(noise.uniform(tossing, 1)[0] < _NEWEST_SHARE, newest, earlier)
        playing = self.playing
        for kept, weight, held in zip(self._kept, playing.weights, playing.variables, strict=True):
            kept.scatter_nd_update(newest[None, None], weight.value[None])
            held.assign(tf.gather(kept, chosen))
