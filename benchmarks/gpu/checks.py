"""Trains an agent briefly, exports it, and compares the export's actions."""

import dataclasses
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import tensorflow as tf

import tfrl
from benchmarks import any_agent
from benchmarks.gpu.agreement import largest_gap
from benchmarks.gpu.placed_export import PlacedExport
from tfrl.agent.registry import AGENTS
from tfrl.runtime import devices

_ROWS = 256
_BRIEF = {"warmup_steps": 64, "replay_capacity": 4096}
_TINY = {"hidden_units": (8,), "longest_episode": 16}


class Countdown(tfrl.TensorEnv):
    """Has an int32 leaf. TensorFlow keeps such variables on the CPU, out of XLA's reach."""

    observation_space = gymnasium.spaces.Box(-10, 10, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    max_episode_steps = 8

    def reset(self, seeds: tf.Tensor) -> dict[str, tf.Tensor]:
        left = tf.ones_like(seeds, tf.int32) * self.max_episode_steps
        return {"position": tfrl.noise.uniform(seeds, 1, -1, 1), "left": left}

    def step(
        self, state: dict[str, tf.Tensor], action: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]:
        position, left = state["position"] + action, state["left"] - 1
        return {"position": position, "left": left}, -tf.abs(position[:, 0]), left <= 0

    def observe(self, state: dict[str, tf.Tensor]) -> tf.Tensor:
        return state["position"]


@dataclasses.dataclass(frozen=True)
class Check:
    algo: str
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    jit_compile: bool = True
    # Continuous actions come first, since they show smaller differences than discrete ones do.
    envs: tuple[Any, ...] = ("Pendulum-v1", "CartPole-v1")
    steps: int = 1024


CHECKS = {algo: Check(algo) for algo in AGENTS} | {
    # Under XLA on a GPU, `tf.reduce_min` over the critics has a NaN gradient at this size.
    "sac, twin critics at batch 8": Check("sac", {"critics": 2, "batch_size": 8}),
    # Without XLA each op of the replay needs a GPU kernel, and a scatter has none for bool.
    "sac, jit_compile=False": Check("sac", jit_compile=False, steps=256),
    "ppo, an int32 leaf in a TensorEnv": Check("ppo", envs=(Countdown(),)),
}


def run(name: str, device: str, tiny: bool) -> dict[str, float]:
    check = CHECKS[name]
    devices.take(device.lower())  # It raises if this process finds no GPU.
    env, _ = any_agent.first_suitable(check.algo, check.envs)
    agent = any_agent.make(check.algo, _BRIEF | (_TINY if tiny else {}), **check.settings)
    if not check.jit_compile:
        agent.compile(jit_compile=False)
    log, started = any_agent.random_log(env, _ROWS), time.perf_counter()
    source = log if any_agent.learns_from_logs(agent) else env
    agent.fit(source, steps=80 if tiny else check.steps, verbose=0)  # It raises if it diverges.
    seconds = time.perf_counter() - started

    # Only now, so that training ran as a user's does.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    with tempfile.TemporaryDirectory() as scratch:
        agent.export(folder := Path(scratch, "1"))
        placed, on_cpu = PlacedExport(folder, device), PlacedExport(folder, "CPU")
    inputs = placed.inputs(log.observations)
    placed.require_placed(inputs)
    actions = placed.act(inputs)
    return {
        "seconds": seconds,
        "devices": largest_gap(actions, on_cpu.act(inputs), "between the devices"),
        "batches": max(
            largest_gap(actions, placed.act_in_batches(inputs, size), f"in batches of {size}")
            for size in (1, 32)
        ),
    }
