"""d3rlpy's IQL and ReBRAC with their defaults, for `benchmarks.defaults.offline`."""

from pathlib import Path

import d3rlpy
import numpy as np
import torch

from benchmarks.runners import protocol


def run(workload: protocol.Workload) -> protocol.Result:
    folder = Path(workload["folder"])
    d3rlpy.seed(workload["seed"])
    with np.load(folder / "log.npz") as log:
        arrays = {name: values.astype(np.float32) for name, values in log.items()}
    dataset = d3rlpy.dataset.MDPDataset(**arrays, action_space=d3rlpy.ActionSpace.CONTINUOUS)
    # Its policies act from -1 to 1, so it must be told the bounds.
    scaler = d3rlpy.preprocessing.MinMaxActionScaler(*map(np.array, workload["bounds"]))
    kind = {"iql": d3rlpy.algos.IQLConfig, "rebrac": d3rlpy.algos.ReBRACConfig}[workload["algo"]]
    learner = kind(action_scaler=scaler).create(device="cpu:0")
    learner.build_with_dataset(dataset)
    for _ in range(workload["updates"]):
        learner.update(dataset.sample_transition_batch(learner.config.batch_size))
    layers = [each for each in learner.impl.policy.modules() if isinstance(each, torch.nn.Linear)]
    weights = [part.detach().numpy().T for layer in layers for part in (layer.weight, layer.bias)]
    np.savez(folder / "actor.npz", *weights)
    return {}


if __name__ == "__main__":
    protocol.main(run)
