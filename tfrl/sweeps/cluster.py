"""What a sweep asks of Ray, and how many trials that lets it run at a time."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Annotated, Self

from tfrl.errors import InputError
from tfrl.runtime import ray_cluster
from tfrl.runtime.compile_cache.enabling import VARIABLE as CACHE_VARIABLE
from tfrl.settings import Config, Option

# A cluster's workers do not inherit the environment of the command.
_PASSED_ON = (CACHE_VARIABLE, "KERAS_BACKEND", "TF_ENABLE_ONEDNN_OPTS", "XLA_FLAGS")


class Resources(Config):
    address: Annotated[
        str | None, Option("A Ray cluster's HOST:PORT, or auto; by default a local Ray starts.")
    ] = None
    workers: Annotated[
        int | None,
        Option("Trials at a time; by default as many as fit.", at_least=1, at_most=10_000),
    ] = None
    cpus: Annotated[int, Option("Cores, and so threads, for each trial.", at_least=1)] = 1
    gpus: Annotated[
        float, Option("A GPU, or a share of one, for each trial.", at_least=0, at_most=1)
    ] = 0.0

    @property
    def device(self) -> str:
        return "gpu" if self.gpus else "cpu"

    def on(self, device: str) -> Self:
        """With a whole GPU for each trial if `device` is "gpu" and `gpus` gives no share."""
        if device == "cpu" and self.gpus:
            raise InputError(f'`device="cpu"` has no use for `gpus={self.gpus:g}`.')
        return dataclasses.replace(self, gpus=self.gpus or 1.0) if device == "gpu" else self


@contextlib.contextmanager
def connected(resources: Resources) -> Iterator[int]:
    """Yield how many trials to run at a time."""
    variables = {
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TF_CPP_MIN_LOG_LEVEL": os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3"),
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
    }
    variables |= {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    if not resources.gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    cores = resources.workers and resources.workers * resources.cpus
    with ray_cluster.joined(resources.address, "sweep", cores, variables) as ray:
        yield concurrency(resources, [node["Resources"] for node in ray.nodes() if node["Alive"]])


def concurrency(resources: Resources, nodes: list[dict[str, float]]) -> int:
    """How many trials fit on `nodes`. If none does, Tune would wait for ever, so refuse."""
    if resources.address and resources.workers:
        # A cluster may grow to meet the demand.
        return resources.workers
    needs = {"CPU": resources.cpus, "GPU": resources.gpus}
    fit = sum(
        int(min(node.get(kind, 0) / amount for kind, amount in needs.items() if amount))
        for node in nodes
    )
    if not fit:
        cores, gpus = (max(node.get(kind, 0) for node in nodes) for kind in needs)
        raise InputError(
            f"No node fits a trial with `cpus={resources.cpus}` and `gpus={resources.gpus:g}`: "
            f"the most that Ray sees on one is {cores:g} cores and {gpus:g} GPUs."
        )
    return fit
