"""d3rlpy: BCQ."""

import d3rlpy
import numpy as np
from d3rlpy.models import VectorEncoderFactory

from benchmarks.runners import protocol


def load(path: str) -> d3rlpy.dataset.MDPDataset:
    with np.load(path) as log:
        return d3rlpy.dataset.MDPDataset(
            observations=log["obs"].astype(np.float32),
            actions=log["actions"].astype(np.float32),
            rewards=log["rewards"].astype(np.float32),
            terminals=np.zeros(len(log["rewards"])),  # Pendulum ends only at its time limit.
            timeouts=np.roll(log["episode_starts"], -1),
            action_space=d3rlpy.ActionSpace.CONTINUOUS,
        )


def run(workload: protocol.Workload) -> protocol.Result:
    settings = workload["settings"]
    d3rlpy.seed(workload["seed"])
    dataset = load(workload["dataset"])
    bcq = d3rlpy.algos.BCQConfig(
        actor_encoder_factory=VectorEncoderFactory(settings["hidden_sizes"]),
        critic_encoder_factory=VectorEncoderFactory(settings["hidden_sizes"]),
        imitator_encoder_factory=VectorEncoderFactory(settings["vae_hidden_sizes"]),
        actor_learning_rate=settings["learning_rate"],
        critic_learning_rate=settings["learning_rate"],
        imitator_learning_rate=settings["learning_rate"],
        action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(),
        batch_size=settings["batch_size"],
        gamma=settings["gamma"],
        tau=settings["tau"],
        n_critics=settings["critics"],
        n_action_samples=settings["target_samples"],
    ).create(device="cpu:0")
    d3rlpy.algos.utility.build_scalers_with_transition_picker(bcq, dataset)
    bcq.build_with_dataset(dataset)

    clock, updates = protocol.make_clock(workload, bcq.predict), 0
    while not clock.result:  # The inner loop of `fit`, without its logs and saved models.
        bcq.update(dataset.sample_transition_batch(settings["batch_size"]))
        updates += 1
        clock.keep_going(updates)
    return clock.result


if __name__ == "__main__":
    protocol.main(run)
