"""The floor under a SAC update: its large matrix products alone, in TensorFlow under XLA.

Each pass through a network's hidden layer is one product. The target takes 3 (actor, two critics),
the critics' step 6 (each forward, and back to inputs and to weights), and the actor's step 7 (3 of
its own, and each critic forward and back to inputs).
"""

import tensorflow as tf

from benchmarks.runners import protocol

PRODUCTS = 3 + 6 + 7
UPDATES_A_CALL = 32


def run(workload: protocol.Workload) -> protocol.Result:
    settings = workload["settings"]
    # Orthogonal weights keep the values from overflowing, or from sinking to slow denormals.
    weights = [
        tf.Variable(tf.linalg.qr(tf.random.normal(settings["hidden_sizes"])).q)
        for _ in range(PRODUCTS // 2)
    ]

    @tf.function(jit_compile=True)
    def multiply(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        for _ in tf.range(UPDATES_A_CALL):
            for weight in weights:  # Two independent chains, as twin critics are.
                first, second = first @ weight, second @ weight
        return first, second

    chains = tf.unstack(tf.random.normal([2, settings["batch_size"], settings["hidden_sizes"][0]]))
    clock, updates = protocol.Throughput(workload), 0
    while not clock.result:
        chains = multiply(*chains)
        chains[0].numpy()  # Waits for the device.
        updates += UPDATES_A_CALL
        clock.keep_going(updates)
    return clock.result


if __name__ == "__main__":
    protocol.main(run)
