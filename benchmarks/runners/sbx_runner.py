"""SBX, Stable-Baselines3 in JAX: SAC."""

import jax
import sbx

from benchmarks.runners import protocol, sb3_runner


def run(workload: protocol.Workload) -> protocol.Result:
    model = sb3_runner.build(sbx.SAC, workload, {"relu": jax.nn.relu})
    return sb3_runner.measure(model, workload)


if __name__ == "__main__":
    protocol.main(run)
