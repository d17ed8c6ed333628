"""Digests by which a resumed run knows that it has the same log, and the same agent."""

import hashlib
import json

import numpy as np
import tensorflow as tf

from tfrl.datasets.dataset import Dataset
from tfrl.training.learner import Learner

_PIECE_BYTES = 2**24


def fingerprint(log: Dataset | np.ndarray) -> str:
    """It covers the values as they were read, so a file that is moved or saved again keeps it."""
    digest = hashlib.sha256()
    fields = vars(log).items() if isinstance(log, Dataset) else [("values", log)]
    for name, field in sorted(fields, key=lambda item: item[0]):
        for array in tf.nest.flatten(field):
            if isinstance(array, np.ndarray):
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                for piece in np.array_split(array, array.nbytes // _PIECE_BYTES + 1):
                    digest.update(piece.tobytes())
    return digest.hexdigest()


def of_weights(learner: Learner) -> str:
    return fingerprint(np.concatenate([np.ravel(each) for each in learner.variables], dtype=float))


def of_recipe(learner: Learner) -> str:
    """What a script that is run again repeats, even where training gives other weights."""
    recipe = [type(learner).__name__, learner.config.to_dict(), learner.task.fingerprint()]
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
