"""A small hand-made SavedModel that keeps the export contract, and real servers on loopback."""

import contextlib
import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfrl.runtime.files import staged

ROOT = Path(__file__).parents[2]


class ToyPolicy(tf.Module):
    """Its logits are the observation times `scale`, so a test can work out every answer."""

    def __init__(self, scale):
        self.scale = tf.Variable(scale)

    def greedy(self, observation):
        logits = observation * self.scale
        return {"action": tf.argmax(logits, -1), "probabilities": tf.nn.softmax(logits)}

    def sample(self, observation, seed):
        return {"action": (tf.argmax(observation * self.scale, -1) + seed) % 3}

    def recurrent(self, observation_cell, observation_image, action_mask, state):
        pixels = tf.reduce_sum(tf.cast(observation_image, tf.float32), [1, 2])
        # The lookup fails for a cell past 2, which no check of shapes or dtypes can foresee.
        worth = tf.gather([0.0, 10.0, 20.0], observation_cell)
        return {
            "action": tf.reduce_sum(tf.cast(action_mask, tf.float64), -1, keepdims=True) / 10,
            "state": state + (pixels + worth)[:, None],
        }

    def signatures(self):
        def traced(method, **inputs):
            specs = {name: tf.TensorSpec(*spec, name=name) for name, spec in inputs.items()}
            return tf.function(method, autograph=False).get_concrete_function(**specs)

        observation = ([None, 3], tf.float32)
        return {
            "serving_default": traced(self.greedy, observation=observation),
            "sample": traced(self.sample, observation=observation, seed=([None], tf.int64)),
            "recurrent": traced(
                self.recurrent,
                observation_cell=([None], tf.int64),
                observation_image=([None, 2, 2], tf.uint8),
                action_mask=([None, 2], tf.bool),
                state=([None, 1], tf.float32),
            ),
        }


@dataclasses.dataclass
class RunningServer:
    process: subprocess.Popen
    banner: str
    url: str


@pytest.fixture(scope="session")
def save_toy_policy():
    def save(folder, scale=1.0):
        policy = ToyPolicy(np.float32(scale))
        with staged(folder) as draft:
            tf.saved_model.save(policy, str(draft), policy.signatures())
        return folder

    return save


@pytest.fixture(scope="session")
def toy_versions(tmp_path_factory, save_toy_policy):
    """Version 10 picks the largest observation, and version 9 the smallest."""
    base = tmp_path_factory.mktemp("toy")
    save_toy_policy(base / "9", scale=-1.0)
    save_toy_policy(base / "10")
    return base


@pytest.fixture(scope="session")
def start_server():
    @contextlib.contextmanager
    def start(base, *options):
        command = [sys.executable, "-m", "apps.serve", f"--model_base_path={base}"]
        command += ["--model_name=toy", "--rest_api_port=0", *options]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
            try:
                banner = process.stdout.readline()
                assert banner.startswith("Serving"), "the server did not start"
                yield RunningServer(process, banner, banner.split()[-1])
            finally:
                process.kill()

    return start


@pytest.fixture(scope="session")
def toy_server(start_server, toy_versions):
    limits = ["--max_body_bytes=300000", "--max_batch_size=32", "--max_enqueued_batches=8"]
    with start_server(toy_versions, *limits) as server:
        yield server
